"""Tables with a header, as people save them: CSV, spreadsheets and JSON lines."""

import csv
import io
import json
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

from cabinbench.core.errors import InputError, cause_of, some_of
from cabinbench.core.reading import check_file, read_text
from cabinbench.core.text import letters_of

SPREADSHEETS = frozenset({".ods", ".xls", ".xlsb", ".xlsm", ".xlsx"})
_DELIMITERS = ",;\t|"
_TITLE_LINES = 20

Cells = dict[str, str]
IsHeader = Callable[[list[str]], bool]
Objects = list[tuple[str, dict[str, Any]]]
"""JSON lines, each with where it was read."""


@dataclass(frozen=True)
class Table:
    """A header and its rows, with every cell as text."""

    file: Path
    columns: list[str]
    """The names as the header spells them."""
    rows: list[tuple[str, Cells]]
    """Each with where it was read, for messages. Every row has every column."""

    def values(self, column: str) -> list[str]:
        """The column's cells that aren't empty."""
        return [row[column] for _, row in self.rows if row[column]]

    def check_once(self, column: str) -> None:
        if sum(letters_of(name) == letters_of(column) for name in self.columns) > 1:
            raise InputError(f"{self.file}: the column '{column}' stands twice; keep one")


def is_spreadsheet(file: Path) -> bool:
    return file.suffix.lower() in SPREADSHEETS


def read_table(file: Path, is_header: IsHeader, *, text: str | None = None) -> Table | None:
    """The table under the first line that `is_header` accepts, or None if there is no such line.

    A title may stand above the header. Give `text` if the file has been read already.
    """
    if is_spreadsheet(file):
        return _read_spreadsheet(file, is_header)
    lines = io.StringIO(read_text(file) if text is None else text).readlines()
    for number, line in enumerate(lines[:_TITLE_LINES]):
        for delimiter in sorted(_DELIMITERS, key=lambda mark: -len(_split(line, mark))):
            if _is_header(_split(line, delimiter), is_header):
                return _table(file, _csv_rows(file, lines, number, delimiter))
    return None


def _split(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))


def read_json_lines(file: Path, text: str) -> Objects | None:
    """The object on each line, or None if the text isn't JSON."""
    if not text.lstrip().startswith(("{", "[")):
        return None
    objects, lines = [], text.split("\n")
    for number, line in enumerate(lines, start=1):
        try:
            row = json.loads(line) if line.strip() else {}
        except (ValueError, RecursionError):
            if number == len(lines) > 1:  # its writer was cut off
                break
            row = None
        if not isinstance(row, dict):
            raise InputError(f"{file}, line {number}: it isn't one JSON object")
        if row:
            objects.append((f"{file}, line {number}", row))
    return objects


def table_of(file: Path, objects: Objects) -> Table:
    """JSON objects as a table, with a column for each key that any of them has."""
    keys = dict.fromkeys(key for _, row in objects for key in row)
    rows = [(place, {key: _text(row.get(key)) for key in keys}) for place, row in objects]
    return Table(file, list(keys), rows)


def _is_header(cells: Sequence[str], is_header: IsHeader) -> bool:
    """A line such as `Start time:,10:00` belongs to the title."""
    names = [cell.strip() for cell in cells]
    has_a_value = any(name[:1].isdigit() and not name.isalnum() for name in names[1:2])
    return not has_a_value and is_header(names)


def _table(file: Path, lines: Iterable[tuple[str, list[str]]]) -> Table:
    """The first line is the header. Its repeats, as in files that were joined, are left out."""
    lines, rows = iter(lines), []
    header = [name.strip() for name in next(lines)[1]]
    repeat = [name.casefold() for name in header]
    for place, raw in lines:
        cells = [cell.strip() for cell in raw]
        if any(cells[len(header) :]):
            raise InputError(f"{place}: more cells than the header has; quote any with a comma")
        if any(cells) and [cell.lstrip("\ufeff").casefold() for cell in cells] != repeat:
            rows.append((place, dict(zip_longest(header, cells[: len(header)], fillvalue=""))))
    return Table(file, header, rows)


def _csv_rows(
    file: Path, lines: list[str], skipped: int, delimiter: str
) -> Iterator[tuple[str, list[str]]]:
    reader = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            yield f"{file}, line {skipped + reader.line_num}", cells
    except csv.Error as error:
        line = skipped + reader.line_num
        raise InputError(f"{file}, line {line}: {error}; check the quotation marks") from None


def _read_spreadsheet(file: Path, is_header: IsHeader) -> Table | None:
    tables = {}
    for name, cells in _visible_sheets(file).items():
        lines = ((f"{file}, row {n}", [*map(_text, row)]) for n, row in enumerate(cells, start=1))
        for line in islice(lines, _TITLE_LINES):
            if _is_header(line[1], is_header):
                tables[name] = _table(file, chain([line], lines))
                break
    filled = [name for name, table in tables.items() if table.rows] or list(tables)[:1]
    if filled[1:]:
        raise InputError(
            f"{file} has such a table on each of the sheets {some_of(filled)}; join them, or hide "
            "all but one"
        )
    return tables[filled[0]] if filled else None


def _visible_sheets(file: Path) -> dict[str, list[list[Any]]]:
    import openpyxl

    check_file(file)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of styles and the like, which it would not save again
            book = openpyxl.load_workbook(io.BytesIO(file.read_bytes()), data_only=True)
    except Exception as error:  # a broken file gives errors of zipfile, of XML, and of any kind
        raise InputError(
            f"{file} isn't a readable .xlsx file ({cause_of(error)}); save it again as .xlsx or "
            "as CSV"
        ) from None
    visible = (sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
    return {sheet.title: _cells_of(sheet) for sheet in visible}


def _cells_of(sheet: Any) -> list[list[Any]]:
    """A cell that is merged down a column, such as a camera's name, holds for each of its rows."""
    cells = [list(row) for row in sheet.values]
    for left, top, _, bottom in (merged.bounds for merged in sheet.merged_cells.ranges):
        for row in cells[top:bottom]:
            row[left - 1] = cells[top - 1][left - 1]
    return cells


def _text(value: object) -> str:
    """A spreadsheet's cell or a JSON value, as a CSV file would have it."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, timedelta):
        return f"{value.total_seconds()} s"
    return "" if value is None else str(value).strip()
