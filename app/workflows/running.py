"""`cabinbench run`."""

import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from typing_extensions import Unpack

from cabinbench.core.errors import InputError
from cabinbench.core.extras import require
from cabinbench.core.loader import check_loader
from cabinbench.core.options import EngineAndVideoOptions
from cabinbench.core.writing import write_text
from cabinbench.engines.in_memory import ModelLike
from cabinbench.engines.loader import EngineLoader
from cabinbench.runtime.links.publishing import publishing, recording
from cabinbench.runtime.live.loop import LiveLoop
from cabinbench.runtime.live.queues import Event
from cabinbench.runtime.live.settings import LoopOptions, LoopSettings
from cabinbench.runtime.live.statistics import RunSummary, check_summary_path
from cabinbench.runtime.sources import find_sources
from cabinbench.runtime.threads import opencv_on_one_thread
from cabinbench.workflows.options import workflow


class RunOptions(EngineAndVideoOptions, LoopOptions, total=False):
    seconds: float | None
    fast: bool
    defence: str | None
    publish: Sequence[str]
    mcap: str | Path | None


@workflow
def run(
    model: ModelLike,
    sources: Sequence[str | Path],
    *,
    on_event: Callable[[Event], None],
    summary: str | Path | None = None,
    stop: threading.Event | None = None,
    **options: Unpack[RunOptions],
) -> RunSummary:
    """Watch the sources until they end, `seconds` have passed or `stop` is set.

    `on_event` is called with each event, as a dict, on another thread.
    """
    loader = EngineLoader.from_options(model, options)
    settings = LoopSettings.from_options(
        loader.model.card,
        options,
        real_time=not options.get("fast"),
        seconds=options.get("seconds"),
        budget_ms=loader.profile.budgets.latency_ms,
    )
    require("cv2", "scaling video")
    found = find_sources([str(source) for source in sources], loader.profile.camera, options)
    if options.get("fast") and any(source.live for source in found):
        raise InputError("--fast is for files only")
    if files := [source.file for source in found if source.file]:
        check_loader(loader.model.card, files, {"fps": options.get("fps")})
    if summary is not None:
        check_summary_path(Path(summary))
        if (bag := options.get("mcap")) and Path(bag).resolve() == Path(summary).resolve():
            raise InputError("--summary and --mcap are the same file")

    # An engine's thread that shares a core with a decoder holds up all its others.
    open_engine = partial(loader.open, defence=options.get("defence"), spare_cores=len(found))

    def write(totals: RunSummary) -> None:
        if summary is not None:
            write_text(Path(summary), totals.model_dump_json(indent=2) + "\n")

    with ExitStack() as opened:
        tap = opened.enter_context(publishing(options.get("publish", ())))
        if bag := options.get("mcap"):
            on_event = opened.enter_context(recording(Path(bag), found, on_event))
        opened.enter_context(opencv_on_one_thread())
        loop = LiveLoop(open_engine, found, settings, on_event, tap)
        return loop.run(stop or threading.Event(), write)
