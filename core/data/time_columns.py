"""Which columns of a table hold its times, and each row's start and end.

A column is read only if every word of its name is understood. One that merely looks like a time,
by its name or by its values, is handed back to the caller, who stops or warns.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Literal, NamedTuple

from cabinbench.core.data.columns import source_word, word_set, words_of
from cabinbench.core.data.tables import Cells, Table, is_spreadsheet
from cabinbench.core.data.times import (
    DAY,
    FRAMES,
    RELATIVE,
    UNITS,
    Notation,
    Time,
    UnclearTimeError,
    is_bare_number,
    is_time_of_day,
    may_be_serial_date,
    parse_time,
    starts_like_a_time,
)
from cabinbench.core.errors import InputError

Role = Literal["start", "end", "duration", "time"]
"""`time` is a moment, such as a verdict's."""

_ROLE_WORDS: dict[Role, str] = {
    "start": "start starts started starting begin begins beginning onset from first in",
    "end": "end ends ended ending stop finish until to last out",
    "duration": "duration dur length len",
}
_ROLES = {word: role for role, words in _ROLE_WORDS.items() for word in words.split()}
_EVERYDAY_WORDS = {"in", "out", "to", "from", "first", "last"}  # as in `in_vehicle`
_MOMENT_WORDS = {"time", "t", "ts", "timestamp", "stamp", "clock", "timecode", "tc", "frame"}
_MOMENT_WORDS |= {"date", "elapsed", "unix", "epoch"}
# Beside `frame` these change nothing. Alone, as in `start_idx` or `stop_id`, they give no unit.
_NUMBERING = {"id", "n", "no", "nr", "num", "number", "count"}
_INDEXING = {"idx", "index", "pts"}
_FILLERS = word_set(
    "alarm alert at clip event excerpt hh hms incident iso local mm of point pos position segment "
    "serial ss sss utc window action frames"
)
_UNDERSTOOD = {*_ROLES, *_MOMENT_WORDS, *UNITS, *_NUMBERING, *_INDEXING, *_FILLERS}
# With one of these, as in `start_lat` or `inference_ms`, a column measures something else.
_OTHER_THINGS = word_set(
    "age created day delay engine focal inference latency modified per processing rate "
    "recorded size total updated upload uploaded width height zone lat latitude lon lng longitude "
    "odometer speed x y"
)
_HINTS = {*_MOMENT_WORDS, *UNITS, "offset", "interval", "range", "span", "when", "ss"}
_HINTS -= {"h", "m", "s", "us", "min", "date"}
# Where a name that isn't understood is cut further: `trimstart`, `endidx`, `stime`, `tmax`, `t1`.
_STEMS = re.compile(r"(start|begin|^end|time|stamp|frame(?!s)|offset|^t(?=min$|max$)|\d+)")
_SPAN = re.compile(
    r"[\[(]?(\d[\d:]*(?:\.\d+)?) ?(?:-|\u2013|to|,(?=.*[\])])) ?(\d[\d:]*(?:\.\d+)?)[\])]?"
)


@dataclass(frozen=True)
class TimeColumn:
    """A column whose name is understood. `unit` is as in `Notation`."""

    name: str
    role: Role
    unit: str | None = None


class Interval(NamedTuple):
    """A row's times. Any may be missing, and the duration is left out beside a start and an end."""

    start: Time | None
    end: Time | None
    duration: Time | None


@dataclass(frozen=True)
class TimeColumns:
    """The columns of a table that hold times, with one chosen for each role."""

    columns: dict[Role, TimeColumn]
    spare: list[TimeColumn] = field(default_factory=list)
    """Those that another column stands in for, as seconds do for frame numbers."""
    unknown: list[str] = field(default_factory=list)
    """Those that look like times, but aren't understood."""


def time_column(name: str, *, has_onset: bool = False) -> TimeColumn | None:
    """What the name means, or None if it isn't understood. `offset` is an end beside `onset`."""
    words = ["end" if has_onset and word == "offset" else word for word in words_of(name)]
    if "in" in words[:-1] and words[words.index("in") + 1] in {*UNITS, "frames"}:
        words.remove("in")  # as in `start in seconds`
    if "mm" in words:  # the h and s of h:mm:ss are no unit
        words = [word for word in words if word not in UNITS]
    roles = {_ROLES[word] for word in words if word in _ROLES}
    units = {word for word in words if word in UNITS}
    units |= {"frames"} if {"frame", "frames"} & set(words) else set()
    is_moment = _MOMENT_WORDS.intersection(words) or words in (["seconds"], ["sec"], ["ms"])
    lacks_unit = (_NUMBERING | _INDEXING).intersection(words) and not (units or is_moment)
    if len(roles) > 1 or len(units) > 1 or lacks_unit or not _UNDERSTOOD.issuperset(words):
        return None
    unit = next(iter(units), "date" if {"date", "serial"} & set(words) else None)
    if roles:
        return TimeColumn(name, roles.pop(), unit)
    if "frames" in words or {"frame", "count"} <= set(words):
        return TimeColumn(name, "duration", unit)
    return TimeColumn(name, "time", unit) if is_moment else None


def role_hinted_by(name: str) -> Role | None:
    """The role that a name which isn't understood seems to have, if it looks like a time's."""
    words = _stems_of(name)
    is_numbering = _NUMBERING.intersection(words) and not {"start", "end", *_HINTS} & set(words)
    if is_numbering or _OTHER_THINGS.intersection(words):
        return None
    everyday = set() if _UNDERSTOOD.issuperset(words) else _EVERYDAY_WORDS
    roles = [_ROLES[word] for word in words if word in _ROLES and word not in everyday]
    role = roles[0] if roles else "time" if _HINTS.intersection(words) else None
    if role in ("duration", "time") and "file" in words:
        return None
    return None if role == "duration" and "video" in words else role


def is_surely_a_time(name: str) -> bool:
    """Whether an unknown column is a time in the footage: `t1` is, `exposure_time` may not be.

    One whose name gives no hint was found by its values, which leave little doubt.
    """
    words = {word for word in _stems_of(name) if len(word) > 1 and not word.isdigit()}
    is_about_time = words <= {*_HINTS, *_FILLERS, *_NUMBERING, *_INDEXING, "min", "max"}
    return is_about_time or role_hinted_by(name) in ("start", "end", None)


def _stems_of(name: str) -> list[str]:
    stems = [[word] if word in _UNDERSTOOD else _STEMS.split(word) for word in words_of(name)]
    return [stem for of_word in stems for stem in of_word if stem]


def find_timing(table: Table, *, exclude: Sequence[str | None] = ()) -> TimeColumns:
    """The time columns among all `but` these. One that holds words, as `from` may, is none."""
    has_onset = any("onset" in words_of(name) for name in table.columns)
    timing, understood = TimeColumns({}), []
    for name in dict.fromkeys(name for name in table.columns if name not in exclude):
        column, values = time_column(name, has_onset=has_onset), table.values(name)
        is_plain = {"start", "end", "time", "timestamp"}.intersection(words_of(name))
        may_hold_times = is_plain or not values or any(re.search(r"\d", text) for text in values)
        if column and may_hold_times and (is_plain or not _are_spans(values)):
            understood.append(column)
        elif _looks_like_times(name, values, table.columns):
            timing.unknown.append(name)
    for column in sorted(understood, key=lambda column: _rank(table, column)):
        if timing.columns.setdefault(column.role, column) is not column:
            timing.spare.append(column)
    return timing


def _looks_like_times(name: str, values: list[str], columns: list[str]) -> bool:
    has_twin = name[:1] == "s" and f"e{name[1:]}" in columns  # as in `st` and `et`
    if role_hinted_by(name) or has_twin:
        return any(map(starts_like_a_time, values))
    if not values or source_word(name) or _OTHER_THINGS.intersection(_stems_of(name)):
        return False
    return _are_spans(values) or all(map(is_time_of_day, values))


def _are_spans(values: list[str]) -> bool:
    """Whether each is a rising pair, as `0-2` or `[0, 2]`. Pairs all below 1 are probabilities."""
    latest = 0.0
    for text in values:
        if not (span := _SPAN.fullmatch(text)):
            return False
        start, end = (float(time.replace(":", "")) for time in span.groups())
        if end <= start:
            return False
        latest = max(latest, end)
    return latest >= 1


def how_to_rename(table: Table, name: str) -> str:
    return (
        f"{table.file}: the column '{name}' looks like a time, but isn't read as one; rename it to "
        "'start', 'end' or 'duration' if it is one of these, with its unit unless that is seconds "
        "(start_ms, start_frame), and otherwise to 'notes'"
    )


def read_intervals(
    table: Table, timing: TimeColumns, *, in_video: bool, date_column: str | None = None
) -> list[Interval]:
    """Each row's times. A moment counts as a start, and times of day are on `date_column`'s day."""
    first = timing.columns.get("start") or timing.columns.get("time")
    last, length = timing.columns.get("end"), timing.columns.get("duration")
    columns = [column for column in (first, last, length) if column]
    for column in columns:
        _check_no_rival(table, column, timing.spare)
    _check_not_formulas(table, columns)
    names = [column.name for column in columns] + ([date_column] if date_column else [])
    shown = Notation.shown_by(text for name in names for text in table.values(name))
    notations = {column.name: _notation(column, shown, in_video=in_video) for column in columns}
    not_in_seconds = [c.name for c in (first, last) if c and _has_other_unit(c)]

    def read(place: str, row: Cells, column: TimeColumn | None) -> Time | None:
        if not (column and (text := row[column.name])):
            return None
        if date_column and column.role != "duration" and is_time_of_day(text):
            text = f"{row[date_column].removesuffix(' 00:00:00')} {text}"
        try:
            time = parse_time(text, notations[column.name])
        except UnclearTimeError as error:
            raise _unclear(place, text, column, str(error)) from None
        if not_in_seconds and not column.unit and time.base == RELATIVE and is_bare_number(text):
            doubt = f"it may be seconds, or in the unit of '{not_in_seconds[0]}'"
            raise _unclear(place, text, column, f"{doubt}; add (s) or that unit to its name")
        return time

    intervals = []
    for place, row in table.rows:
        start, end = read(place, row, first), read(place, row, last)
        duration = None if start and end else read(place, row, length)
        if duration and duration.base not in (RELATIVE, FRAMES):
            raise InputError(f"{place}: the duration is a date; give it in seconds")
        intervals.append(Interval(start, end, duration))
    if first and first.unit is None and not date_column:
        _check_not_days(table, first, intervals)
    return intervals


def _has_other_unit(column: TimeColumn) -> bool:
    return column.unit == "frames" or UNITS.get(column.unit or "s", 1) != 1


def _unclear(place: str, text: str, column: TimeColumn, why: str) -> InputError:
    return InputError(f"{place}: the time '{text[:40]}' isn't clear, under '{column.name}': {why}")


def _check_not_formulas(table: Table, columns: list[TimeColumn]) -> None:
    """A formula that a script wrote has no value until a spreadsheet program has saved it."""
    empty = [column.name for column in columns if not table.values(column.name)]
    if is_spreadsheet(table.file) and table.rows and empty and len(columns) - len(empty) < 2:
        raise InputError(
            f"{table.file}: the column '{empty[0]}' is empty in every row; if it holds formulas, "
            "open the file in a spreadsheet program and save it, and otherwise remove the column"
        )


def _check_no_rival(table: Table, column: TimeColumn, spare: list[TimeColumn]) -> None:
    table.check_once(column.name)
    for other in spare:
        is_rival = other.role == column.role and _rank(table, other) == _rank(table, column)
        if is_rival and table.values(other.name) != table.values(column.name):
            raise InputError(
                f"{table.file}: '{column.name}' and '{other.name}' mean the same; keep one"
            )


def _rank(table: Table, column: TimeColumn) -> tuple[bool, ...]:
    """Of the columns with one role, the lowest in rank is read."""
    words = words_of(column.name)
    return (
        not table.values(column.name),
        column.unit == "frames",
        words == ("clock",) or words[-1] == "date",
        words not in (("start",), ("end",), ("duration",)),
    )


def _notation(column: TimeColumn, shown: Notation, *, in_video: bool) -> Notation:
    words = set(words_of(column.name))
    return replace(
        shown,
        unit=column.unit,
        minutes_first={"mm", "ss"} <= words
        or ("mm" not in words and (in_video or column.role == "duration")),
        utc="utc" in words,
    )


def _check_not_days(table: Table, column: TimeColumn, intervals: list[Interval]) -> None:
    """A spreadsheet counts dates and times in days, and saves that if a cell has no format."""
    starts = [each.start.value for each in intervals if each.start and each.start.base == RELATIVE]
    lengths = [each.end.value - each.start.value for each in intervals if each.start and each.end]
    if not starts or not all(map(is_bare_number, table.values(column.name))):
        return
    longest = max(lengths, default=Fraction(0))
    as_dates = all(map(may_be_serial_date, starts)) and any(s.denominator > 1 for s in starts)
    if (as_dates and longest < 1) or (max(starts) < 1 and 0 < longest < Fraction(600, DAY)):
        place, row = next((place, row) for place, row in table.rows if row[column.name])
        why = (
            "it may be seconds, or a spreadsheet's date or time counted in days; format the cells "
            "as dates or times, or add (s) to the column's name if they are seconds"
        )
        raise _unclear(place, row[column.name], column, why)
