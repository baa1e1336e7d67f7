"""`cabinbench report`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cabinbench.bench.report.comparison import Comparison, compare
from cabinbench.bench.report.evaluated import entrants_of
from cabinbench.bench.report.page import render_comparison, render_report
from cabinbench.bench.report.publishing import streams_in, write_pages
from cabinbench.bench.runs.folder import (
    CLAIM,
    MARK,
    REPORT,
    forget_saved_clips,
    open_run,
    remove_footage,
)
from cabinbench.core.errors import InputError
from cabinbench.core.secrets import keeps_secrets
from cabinbench.core.writing import holds_mark, only_writer, write_text


class Reported(NamedTuple):
    comparison: Comparison
    page: Path


@keeps_secrets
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
    read = [(str(folder), open_run(folder)) for folder in folders]
    read = [(name, run if frames else replace(run, examples={})) for name, run in read]
    entrants = entrants_of(read)
    comparison = compare(entrants)
    if folders[1:]:
        write_text(page, render_comparison(entrants, comparison))
    elif out:
        write_text(page, render_report(read[0][1], streams_in(folders[0])))
    else:
        with only_writer(folders[0]):
            if not frames:
                remove_footage(folders[0])
                forget_saved_clips(folders[0])
            write_pages(folders[0], open_run(folders[0]))
    return Reported(comparison, page)


def _check_replaceable(page: Path, folders: Sequence[Path]) -> None:
    if not page.exists():
        return
    if page.is_dir():
        raise InputError(f"{page} is a folder; give --out a file, such as report.html")
    is_own = [page.parent.resolve()] == [folder.resolve() for folder in folders]
    if not holds_mark(page, MARK) or (
        page.name == REPORT and (page.parent / CLAIM).exists() and not is_own
    ):
        raise InputError(f"{page} holds something else; give --out a new file")
