"""`cabinbench report`."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cabinbench.bench.report.comparison import Comparison, compare_engines
from cabinbench.bench.report.evaluated import engines_of
from cabinbench.bench.report.page import render_comparison, render_report
from cabinbench.bench.report.publishing import (
    holds_streams_alone,
    read_streams,
    write_pages,
    write_stream_report,
)
from cabinbench.bench.runs.folder import (
    CLAIM,
    MARK,
    REPORT,
    forget_saved_clips,
    open_run,
    remove_footage,
)
from cabinbench.core.errors import InputError
from cabinbench.core.writing import holds_mark, only_writer, write_text
from cabinbench.workflows.options import workflow


class Reported(NamedTuple):
    """The tables and notes that `report` made, and the page that it wrote."""

    comparison: Comparison
    page: Path


@workflow
def report(
    runs: Sequence[str | Path], *, out: str | Path | None = None, frames: bool = True
) -> Reported:
    """Write one run's report again, or several runs side by side.

    `frames=False` leaves footage out of the page. With one run and no `out`, it also removes
    all footage from the run's folder, for good.
    """
    folders = list({Path(run).resolve(): Path(run) for run in runs}.values())
    if not folders:
        raise InputError("give at least one run")
    page = Path(out or ("comparison.html" if folders[1:] else folders[0] / REPORT))
    _check_replaceable(page, folders)
    if not folders[1:] and holds_streams_alone(folders[0]):
        write_stream_report(folders[0], page, frames=frames)
        return Reported(Comparison([], [], []), page)
    opened = [(str(folder), open_run(folder)) for folder in folders]
    opened = [(name, run if frames else run.without_frames()) for name, run in opened]
    engines = engines_of(opened)
    comparison = compare_engines(engines)
    if folders[1:]:
        write_text(page, render_comparison(engines, comparison))
    elif out:
        write_text(page, render_report(opened[0][1], read_streams(folders[0], frames=frames)))
    else:
        with only_writer(folders[0]):
            if not frames:
                remove_footage(folders[0])
                forget_saved_clips(folders[0])
            write_pages(folders[0], open_run(folders[0]))
    return Reported(comparison, page)


def _check_replaceable(page: Path, folders: Sequence[Path]) -> None:
    """Only a report of ours may be overwritten, and a run's own report only by that run."""
    if not page.exists():
        return
    if page.is_dir():
        raise InputError(f"{page} is a folder; give --out a file, such as report.html")
    is_own = [page.parent.resolve()] == [folder.resolve() for folder in folders]
    is_another_runs = page.name == REPORT and (page.parent / CLAIM).exists() and not is_own
    if is_another_runs or not holds_mark(page, MARK):
        raise InputError(f"{page} holds something else; give --out a new file")
