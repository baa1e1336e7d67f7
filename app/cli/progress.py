"""Progress on standard error: a bar on a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Iterator, Sequence
from datetime import timedelta

from cabinbench.core.progress import Item

_SECONDS_BETWEEN_DRAWS = 0.2
_SECONDS_BETWEEN_LINES = 15


def show_progress(items: Sequence[Item], title: str) -> Iterator[Item]:
    """Yield the items, and show how many are done and how long the rest should take."""
    return _with_bar(items, title) if sys.stderr.isatty() else _with_log_lines(items, title)


def _with_bar(items: Sequence[Item], title: str) -> Iterator[Item]:
    from rich import progress
    from rich.console import Console

    columns: list[progress.ProgressColumn] = [progress.TextColumn(title, markup=False)]
    if len(items) > 1:
        columns += [progress.BarColumn(), progress.MofNCompleteColumn()]
        columns += [progress.TimeRemainingColumn(), progress.TextColumn("left")]
    # Drawn between items, not from a thread, which would disturb what is being timed.
    with progress.Progress(
        *columns,
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        speed_estimate_period=3600,
    ) as bar:
        task = bar.add_task(title, total=len(items))
        drawn = time.monotonic()
        for item in items:
            yield item
            bar.advance(task)
            if time.monotonic() - drawn > _SECONDS_BETWEEN_DRAWS:
                bar.refresh()
                drawn = time.monotonic()


def _with_log_lines(items: Sequence[Item], title: str) -> Iterator[Item]:
    began = shown = time.monotonic()
    for done, item in enumerate(items, start=1):
        yield item
        now = time.monotonic()
        if now - shown > _SECONDS_BETWEEN_LINES and done < len(items):
            left = timedelta(seconds=round((now - began) / done * (len(items) - done)))
            print(f"{title}: {done}/{len(items)}, {left} left", file=sys.stderr, flush=True)
            shown = now
