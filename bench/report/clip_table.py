"""Each clip's verdicts, for a spreadsheet."""

import csv
from collections.abc import Iterable
from pathlib import Path

from cabinbench.bench.runs.results import ClipRecord
from cabinbench.core.text import safe_text
from cabinbench.core.writing import whole_file

COLUMNS = (
    *("id", "path", "label", "group", "split", "condition", "defence", "engine", "status"),
    *("predicted", "alarm_probability", "queries", "queries_spent", "occluded_area"),
    *("largest_change", "l2_change", "smallest_eps", "saved", "reason", "seconds", "start"),
)


def write_clip_table(path: Path, records: Iterable[ClipRecord]) -> None:
    """With a byte-order mark, without which Excel misreads accents."""
    with whole_file(path) as draft, draft.open("w", encoding="utf-8-sig", newline="") as file:
        table = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        table.writerow(COLUMNS)
        table.writerows([_cell(getattr(record, name)) for name in COLUMNS] for record in records)


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    is_formula = value.lstrip().startswith(("=", "+", "-", "@"))
    return "'" * is_formula + safe_text(value)
