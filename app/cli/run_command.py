"""`cabinbench run`: its arguments, and what it prints."""

import select
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from cabinbench.cli import options as shared
from cabinbench.cli.messages import BAD_INPUT, INCONCLUSIVE, complain
from cabinbench.cli.options import Model, command, option
from cabinbench.cli.progress import show_progress
from cabinbench.cli.signals import stop_on_signals

_SOURCES = (
    "A file, a bag, ros2:/TOPIC, /dev/videoN, csi://N, rtsp://..., udp://HOST:PORT or gst:PIPELINE."
)


@command(
    seconds=shared.SECONDS,
    summary=option(Path, "Write the totals here, as JSON."),
    publish=option(
        list[str],
        "Also send the events to ros2:/TOPIC or mqtt://HOST/TOPIC. May be repeated.",
        metavar="ADDRESS",
    ),
    mcap=option(Path, "Also write the events to this new bag, to view in Foxglove."),
    rate=shared.RATE,
    fast=option(bool, "Read files as fast as possible, and drop nothing.", "--fast"),
    ignore=shared.IGNORE,
    defence=shared.DEFENCE,
    **shared.ENGINE,
    **shared.VIDEO,
)
def run(
    model: Model,
    sources: Annotated[list[str], Argument(metavar="SOURCE...", help=_SOURCES)],
    **options: Any,
) -> int:
    """Watch cameras or files in real time, and print verdicts and alarms as JSON lines."""
    with stop_on_signals() as stop:
        from cabinbench import workflows
        from cabinbench.cli.status import printing_events
        from cabinbench.cli.stream_summary import describe_run

        with printing_events() as printer:
            totals = workflows.run(
                model, sources, on_event=printer, stop=stop, progress=show_progress, **options
            )
    errors = [source.error for source in totals.sources if source.error]
    if select.select([], [2], [], 0.1)[1]:  # it may share a pipe whose reader has stalled
        print(describe_run(totals), file=sys.stderr)
        for error in errors:
            complain(error)
    # A signal may come before the first window closes, and that is no fault of the source.
    unseen = any(each.unseen and (each.faults or not stop.is_set()) for each in totals.sources)
    return BAD_INPUT if errors else INCONCLUSIVE if unseen else 0
