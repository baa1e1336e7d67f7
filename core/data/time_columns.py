"""Which columns of a table hold its times, and each row's start and end."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Literal, NamedTuple

from cabinbench.core.data.columns import word_set, words_of
from cabinbench.core.data.tables import Cells, Table
from cabinbench.core.data.times import (
    DAY,
    FRAMES,
    RELATIVE,
    UNITS,
    Notation,
    Time,
    UnclearTimeError,
    is_time_of_day,
    may_be_serial_date,
    parse_time,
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
_FILLERS = word_set(
    "alarm alert at clip event excerpt hh hms id idx incident index iso local mm n no nr num "
    "number count of point pos position pts segment serial ss sss utc window action"
)
# With one of these, as in `video_duration` or `inference_ms`, a column times something else.
_OTHER_THINGS = word_set(
    "age created day delay engine file focal inference latency modified per processing rate "
    "recorded size total updated upload uploaded width height zone lat latitude lon lng longitude "
    "odometer speed x y"
)
_HINTS = {*_MOMENT_WORDS, *UNITS, "offset", "t0", "t1", "t2", "interval", "range", "span", "when"}
_HINTS -= {"h", "m", "s", "us", "min", "date"}
_PLAINLY_TIMES = {"start", "end", "time", "timestamp"}
_RANGE = re.compile(r"[\d:.]+ ?(-|\u2013|to) ?[\d:.]+|[\[(][\d:.]+, ?[\d:.]+[\])]")


@dataclass(frozen=True)
class TimeColumn:
    name: str
    role: Role
    unit: str | None = None


class Interval(NamedTuple):
    """A row's times. Any may be missing, and the duration is left out beside a start and an end."""

    start: Time | None
    end: Time | None
    duration: Time | None


@dataclass(frozen=True)
class Timing:
    """A column for each role that the table has."""

    columns: dict[Role, TimeColumn]
    spare: list[TimeColumn] = field(default_factory=list)
    """Those that another column stands in for, as seconds do for frame numbers."""
    unknown: list[str] = field(default_factory=list)
    """Those that look like times, but aren't understood."""

    def without(self, role: Role) -> "Timing":
        return replace(self, columns={r: c for r, c in self.columns.items() if r != role})


def time_column(name: str, *, has_onset: bool = False) -> TimeColumn | None:
    """An `offset` is an end only beside an `onset`."""
    words = ["end" if has_onset and word == "offset" else word for word in words_of(name)]
    if "in" in words[:-1] and words[words.index("in") + 1] in {*UNITS, "frames"}:
        words.remove("in")  # as in `start in seconds`
    if "mm" in words:  # the h and s of h:mm:ss are no unit
        words = [word for word in words if word not in UNITS]
    roles = {_ROLES[word] for word in words if word in _ROLES}
    units = {word for word in words if word in UNITS}
    units |= {"frames"} if {"frame", "frames"} & set(words) else set()
    known = {*_ROLES, *_MOMENT_WORDS, *_FILLERS, *UNITS, "frames"}
    if len(roles) > 1 or len(units) > 1 or not known.issuperset(words):
        return None
    unit = next(iter(units), "date" if {"date", "serial"} & set(words) else None)
    if roles:
        return TimeColumn(name, roles.pop(), unit)
    if "frames" in words or {"frame", "count"} <= set(words):
        return TimeColumn(name, "duration", unit)
    is_moment = _MOMENT_WORDS.intersection(words) or words in (["seconds"], ["sec"], ["ms"])
    return TimeColumn(name, "time", unit) if is_moment else None


def role_hinted_by(name: str) -> Role | None:
    """The role that a column which isn't understood seems to have, if it looks like a time."""
    words = set(words_of(name))
    roles = [_ROLES[word] for word in words_of(name) if word in _ROLES.keys() - _EVERYDAY_WORDS]
    if words & _OTHER_THINGS or (roles == ["duration"] and "video" in words):
        return None
    return roles[0] if roles else "time" if words & _HINTS else None


def is_surely_a_time(name: str) -> bool:
    """`t1` and `fight_start` are times in the footage, where `exposure_time` may not be."""
    words = set(words_of(name))
    return role_hinted_by(name) in ("start", "end") or words <= {*_HINTS, *_FILLERS, "frames"}


def find_timing(table: Table, *, but: Sequence[str | None] = ()) -> Timing:
    """A column of words, as `from` and `to` may be, holds no times."""
    has_onset = any("onset" in words_of(name) for name in table.columns)
    by_role: dict[Role, list[TimeColumn]] = {}
    timing = Timing({})
    for name in dict.fromkeys(name for name in table.columns if name not in but):
        column, words = time_column(name, has_onset=has_onset), words_of(name)
        may_span = bool({"segment", "excerpt", "window", "frames", "seconds"}.intersection(words))
        if not (column or may_span or role_hinted_by(name)):
            continue
        values = table.values(name)
        has_digits = any(re.search(r"\d", value) for value in values)
        if may_span and values and all(map(_RANGE.fullmatch, values)):
            timing.unknown.append(name)
        elif column and (has_digits or not values or _PLAINLY_TIMES.intersection(words)):
            by_role.setdefault(column.role, []).append(column)
        elif has_digits and role_hinted_by(name):
            timing.unknown.append(name)
    for role, columns in by_role.items():
        first, *others = sorted(columns, key=lambda column: _rank(table, column))
        timing.columns[role] = first
        timing.spare.extend(others)
    return timing


def how_to_rename(table: Table, name: str) -> str:
    return (
        f"{table.file}: the column '{name}' looks like a time, but isn't read as one; rename it to "
        "'start', 'end' or 'duration' if it is one of these, and otherwise to 'notes'"
    )


def read_intervals(
    table: Table, timing: Timing, *, in_video: bool, date_column: str | None = None
) -> list[Interval]:
    """One for each row. A moment counts as a start. Times of day are on `date_column`'s day."""
    by_role = timing.columns
    first = by_role.get("start") or by_role.get("time")
    columns = first, by_role.get("end"), by_role.get("duration")
    for column in filter(None, columns):
        _check_no_rival(table, column, timing.spare)
    names = [column.name for column in columns if column] + ([date_column] if date_column else [])
    shown = Notation.shown_by(text for name in names for text in table.values(name))
    notations = [column and _notation(column, shown, in_video=in_video) for column in columns]

    def read(place: str, row: Cells, index: int) -> Time | None:
        column, notation = columns[index], notations[index]
        if not (column and notation and (text := row[column.name])):
            return None
        if date_column and column.role != "duration" and is_time_of_day(text):
            text = f"{row[date_column].removesuffix(' 00:00:00')} {text}"
        try:
            return parse_time(text, notation)
        except UnclearTimeError as error:
            raise InputError(
                f"{place}: the time '{text[:40]}' isn't clear, under '{column.name}': {error}"
            ) from None

    intervals = []
    for place, row in table.rows:
        start, end = read(place, row, 0), read(place, row, 1)
        duration = None if start and end else read(place, row, 2)
        if duration and duration.base not in (RELATIVE, FRAMES):
            raise InputError(f"{place}: the duration is a date; give it in seconds")
        intervals.append(Interval(start, end, duration))
    if columns[0] and columns[0].unit is None and not date_column:
        _check_not_days(table, columns[0].name, intervals)
    return intervals


def _check_no_rival(table: Table, column: TimeColumn, spare: list[TimeColumn]) -> None:
    table.check_once(column.name)
    for other in spare:
        is_rival = other.role == column.role and _rank(table, other) == _rank(table, column)
        if is_rival and table.values(other.name) != table.values(column.name):
            raise InputError(
                f"{table.file}: '{column.name}' and '{other.name}' mean the same; keep one"
            )


def _rank(table: Table, column: TimeColumn) -> tuple[bool, ...]:
    """The column that is read has the lowest."""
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


def _check_not_days(table: Table, name: str, intervals: list[Interval]) -> None:
    """A spreadsheet counts dates and times in days, and saves that if a cell has no format."""
    starts = [each.start.value for each in intervals if each.start and each.start.base == RELATIVE]
    lengths = [each.end.value - each.start.value for each in intervals if each.start and each.end]
    if not starts or not all(text[-1].isdigit() and ":" not in text for text in table.values(name)):
        return
    longest = max(lengths, default=Fraction(0))
    as_dates = all(map(may_be_serial_date, starts)) and any(s.denominator > 1 for s in starts)
    if (as_dates and longest < 1) or (max(starts) < 1 and 0 < longest < Fraction(600, DAY)):
        place, text = next((place, row[name]) for place, row in table.rows if row[name])
        raise InputError(
            f"{place}: the time '{text[:40]}' isn't clear, under '{name}': it may be seconds, or a "
            "spreadsheet's date or time counted in days; format the cells as dates or times, or "
            "add (s) to the column's name if they are seconds"
        )
