"""`cabinbench run`: its arguments, and what it prints."""

import select
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cabinbench.cli.arguments import (
    Backend,
    Defence,
    Fps,
    Ignore,
    Model,
    Pins,
    Precision,
    Profile,
    Rate,
    Seconds,
    Track,
)
from cabinbench.cli.messages import BAD_INPUT, INCONCLUSIVE, complain
from cabinbench.cli.options import app
from cabinbench.cli.progress import show_progress
from cabinbench.cli.signals import stop_on_signals


@app.command()
def run(
    model: Model,
    sources: Annotated[
        list[str],
        Argument(
            metavar="SOURCE...",
            help="A file, /dev/videoN, csi://N, rtsp://..., udp://HOST:PORT or gst:PIPELINE.",
        ),
    ],
    seconds: Seconds = None,
    summary: Annotated[Path | None, Option(help="Write the totals here, as JSON.")] = None,
    rate: Rate = 5,
    fast: Annotated[
        bool, Option("--fast", help="Read files as fast as possible, and drop nothing.")
    ] = False,
    ignore: Ignore = None,
    defence: Defence = None,
    backend: Backend = None,
    precision: Precision = None,
    profile: Profile = None,
    pins: Pins = None,
    fps: Fps = None,
    track: Track = None,
) -> int:
    """Watch cameras or files in real time, and print verdicts and alarms as JSON lines."""
    with stop_on_signals() as stop:
        from cabinbench import workflows
        from cabinbench.cli.status import printing_events
        from cabinbench.cli.stream_summary import describe_run

        with printing_events() as printer:
            totals = workflows.run(
                model,
                sources,
                on_event=printer,
                seconds=seconds,
                summary=summary,
                rate=rate,
                fast=fast,
                defence=defence,
                ignore=ignore or (),
                backend=backend,
                precision=precision,
                profile=profile,
                pins=pins or (),
                fps=fps,
                track=track,
                stop=stop,
                progress=show_progress,
            )
    errors = [source.error for source in totals.sources if source.error]
    if select.select([], [2], [], 0.1)[1]:  # it may share a pipe whose reader has stalled
        print(describe_run(totals), file=sys.stderr)
        for error in errors:
            complain(error)
    # A signal may come before the first window closes, and that is no fault of the source.
    unseen = any(each.unseen and (each.faults or not stop.is_set()) for each in totals.sources)
    return BAD_INPUT if errors else INCONCLUSIVE if unseen else 0
