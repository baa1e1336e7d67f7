"""`cabinbench score` and `cabinbench round-trip`."""

import logging
from pathlib import Path

from typing_extensions import Unpack

from cabinbench.bench.drives.fleet import read_fleet
from cabinbench.bench.drives.mistakes import CLIP_LIST, Mistakes, check_takes_mistakes
from cabinbench.bench.drives.pipeline import PipelineOptions, listen_to_pipeline
from cabinbench.bench.drives.pipeline_bag import check_mcap, write_verdicts
from cabinbench.bench.drives.plan import PlanOptions, plan_drives
from cabinbench.bench.drives.round_trip import OwnLoopOptions, RoundTrip
from cabinbench.bench.drives.seeking import Seeker
from cabinbench.bench.report.publishing import (
    add_stream,
    check_takes_streams,
    playing_into,
    read_streams,
)
from cabinbench.bench.runs.folder import keeps_frames
from cabinbench.bench.streams.results import StreamResults
from cabinbench.bench.streams.scoring import ScoreOptions, score_files
from cabinbench.core.errors import InputError
from cabinbench.core.loader import check_loader
from cabinbench.core.progress import no_progress
from cabinbench.core.text import counted
from cabinbench.engines.in_memory import Model, ModelLike
from cabinbench.engines.loader import EngineLoader
from cabinbench.workflows.options import workflow

_log = logging.getLogger(__name__)


class RoundTripOptions(OwnLoopOptions, PipelineOptions, total=False):
    generated: bool
    """Makes the report say that the drives aren't real footage."""


_FOR_BOTH = {*PlanOptions.__annotations__, "progress", "mcap", "stop"} - {"alarm", "defences"}
_FOR_A_MODEL = OwnLoopOptions.__annotations__.keys() - _FOR_BOTH - {"alarm"}
_FOR_A_PIPELINE = PipelineOptions.__annotations__.keys() - _FOR_BOTH - {"defences"}
_FLAGS = {"defences": "defence", "fields": "field", "pins": "pin"}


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
    model: ModelLike | None = None,
    source: str | Path | None = None,
    *,
    out: str | Path,
    frames: bool = True,
    export_mistakes: str | Path | None = None,
    **options: Unpack[RoundTripOptions],
) -> StreamResults:
    """Score the alarms on the drives that `events` lists, or on `source`: clean and attacked.

    They come from our own loop on `model`, or from the pipeline behind `to`. The results are added
    to the run `out` and its report, and what that holds of our own loop isn't played again.
    """
    run, named = Path(out), None if source is None else str(source)
    _check_whose_alarms(model, options)
    check_takes_streams(run)
    if export_mistakes is not None:
        check_takes_mistakes(Path(export_mistakes), run)
    if mcap := options.get("mcap"):
        check_mcap(Path(mcap))
    if model is None:
        card, fleet = None, read_fleet(named, options)
        plan = plan_drives(fleet, options)
        with playing_into(run, frames=frames):
            results = listen_to_pipeline(fleet, plan, options)
    else:
        loader = EngineLoader.from_options(model, options)
        trip = RoundTrip(named, loader.model.card, options)
        card, fleet, plan = loader.model.card, trip.fleet, trip.plan
        check_loader(card, [file for drive in fleet.drives for file in drive.files], options)
        loader.model.set_up_export(options, None, loader.profile.tensorrt)
        code_hash = model.hash_code() if isinstance(model, Model) and loader.runs_pytorch else None
        with trip.open_engines(loader) as engines, playing_into(run, frames=frames):
            summary = trip.play(loader, engines, run, code_hash)
            results = summary.results(read_streams(run, frames=False))
            if mcap:
                write_verdicts(Path(mcap), summary.all_watched())
    if options.get("generated"):
        results.cautions.append("The drive is generated, and says nothing of real footage.")
    progress = options.get("progress", no_progress)
    with Seeker(options.get("fps")) as seeker:
        mistakes = Mistakes(fleet, plan, results, seeker, progress)
        results.thumbnails = mistakes.thumbnails() if keeps_frames(run) else []
        add_stream(run, results)
        if export_mistakes is not None:
            count = mistakes.export(Path(export_mistakes), card)
            _log.info("%s lists %s", Path(export_mistakes, CLIP_LIST), counted(count, "clip"))
    return results


def _check_whose_alarms(model: ModelLike | None, options: RoundTripOptions) -> None:
    given = {key for key, value in options.items() if value not in (None, (), [])}
    if (model is None) == given.isdisjoint({"to", "alarms"}):
        raise InputError("give either a MODEL, or --to and --alarms for a pipeline of your own")
    if misplaced := sorted(given & (_FOR_A_MODEL if model is None else _FOR_A_PIPELINE)):
        flag = _FLAGS.get(misplaced[0], misplaced[0]).replace("_", "-")
        raise InputError(f"--{flag} goes with {'a MODEL' if model is None else '--to'} only")
