"""`cabinbench history`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from cabinbench.bench.history.judging import HistoryMargins, judge_history
from cabinbench.bench.history.measurements import read_measurements
from cabinbench.bench.history.results import History
from cabinbench.bench.report.history_page import MARK, render_history
from cabinbench.core.errors import InputError
from cabinbench.core.settings import validate
from cabinbench.core.writing import holds_mark, write_text
from cabinbench.workflows.options import workflow


@workflow
def history(
    results: Sequence[str | Path],
    *,
    out: str | Path,
    margins: Mapping[str, float | str] | None = None,
    since: str | None = None,
) -> History:
    """Plot bench results and runs over time, and find where each figure changed.

    Give their paths, or folders of them. `out` is the page, which replaces an earlier history.
    """
    allowed, page = validate(HistoryMargins, margins or {}, where="--margin"), Path(out)
    if not results:
        raise InputError("give at least one bench result or run")
    if page.exists() and not holds_mark(page, MARK):
        raise InputError(f"{page} holds something else; give --out a new file")
    found = judge_history(read_measurements(list(map(Path, results))), allowed, since)
    write_text(page, render_history(found))
    return found
