"""`cabinbench score` and `cabinbench round-trip`."""

from pathlib import Path

from typing_extensions import Unpack

from cabinbench.bench.report.publishing import add_stream, check_takes_streams
from cabinbench.bench.streams.results import StreamResults
from cabinbench.bench.streams.round_trip import RoundTrip, RoundTripOptions
from cabinbench.bench.streams.scoring import ScoreOptions, score_files
from cabinbench.engines.in_memory import ModelLike
from cabinbench.engines.loader import EngineLoader
from cabinbench.workflows.options import workflow


@workflow
def score(
    alarms: str | Path,
    events: str | Path,
    *,
    out: str | Path | None = None,
    **options: Unpack[ScoreOptions],
) -> StreamResults:
    """Score any pipeline's alarm log. With `out`, add the result to that run and its report."""
    if out is not None:
        check_takes_streams(Path(out))
    results = score_files(Path(alarms), Path(events), options)
    if out is not None:
        add_stream(Path(out), results)
    return results


@workflow
def round_trip(
    model: ModelLike, source: str | Path, *, out: str | Path, **options: Unpack[RoundTripOptions]
) -> StreamResults:
    """Score our own loop on the source: clean and under each attack, lossless and after H.264.

    The scores are added to the run `out` and its report.
    """
    loader = EngineLoader.from_options(model, options)
    check_takes_streams(Path(out))
    trip = RoundTrip(str(source), loader.model.card, options)
    with loader.open() as engine:
        results = trip.score(engine)
    add_stream(Path(out), results)
    return results
