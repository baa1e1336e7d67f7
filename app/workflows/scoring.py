"""`cabinbench score` and `cabinbench round-trip`."""

import logging
from pathlib import Path

from typing_extensions import Unpack

from cabinbench.bench.drives.mistakes import CLIP_LIST, Mistakes, check_takes_mistakes
from cabinbench.bench.drives.round_trip import OwnLoopOptions, RoundTrip
from cabinbench.bench.report.publishing import add_stream, check_takes_streams, playing_into
from cabinbench.bench.runs.folder import keeps_frames
from cabinbench.bench.streams.results import StreamResults
from cabinbench.bench.streams.scoring import ScoreOptions, score_files
from cabinbench.core.loader import check_loader
from cabinbench.core.progress import no_progress
from cabinbench.core.text import counted
from cabinbench.engines.in_memory import Model, ModelLike
from cabinbench.engines.loader import EngineLoader
from cabinbench.workflows.options import workflow

_log = logging.getLogger(__name__)


class RoundTripOptions(OwnLoopOptions, total=False):
    generated: bool
    """Makes the report say that the drives aren't real footage."""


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
    model: ModelLike,
    source: str | Path | None = None,
    *,
    out: str | Path,
    frames: bool = True,
    export_mistakes: str | Path | None = None,
    **options: Unpack[RoundTripOptions],
) -> StreamResults:
    """Score our own loop on the drives that `events` lists, or on `source`: clean and attacked.

    The results are added to the run `out` and its report. What it holds isn't played again.
    """
    loader, run = EngineLoader.from_options(model, options), Path(out)
    card = loader.model.card
    check_takes_streams(run)
    if export_mistakes is not None:
        check_takes_mistakes(Path(export_mistakes), run)
    trip = RoundTrip(None if source is None else str(source), card, options)
    check_loader(card, [file for drive in trip.fleet.drives for file in drive.files], options)
    loader.model.set_up_export(options, None, loader.profile.tensorrt)
    code_hash = model.hash_code() if isinstance(model, Model) and loader.runs_pytorch else None
    with loader.open_all() as engines, playing_into(run, frames=frames):
        results = trip.play(loader, engines, run, code_hash).results()
    if options.get("generated"):
        results.cautions.append("The drive is generated, and says nothing of real footage.")
    progress = options.get("progress", no_progress)
    mistakes = Mistakes(trip.fleet, trip.plan, results, options.get("fps"), progress)
    results.thumbnails = mistakes.thumbnails() if keeps_frames(run) else []
    add_stream(run, results)
    if export_mistakes is not None:
        count = mistakes.export(Path(export_mistakes), card)
        _log.info("%s lists %s", Path(export_mistakes, CLIP_LIST), counted(count, "clip"))
    return results
