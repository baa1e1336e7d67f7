"""TimedRows logs from any program, in CSV, a spreadsheet or JSON lines."""

from collections import defaultdict
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Literal

from cabinbench.core.data import tables
from cabinbench.core.data.columns import (
    STREAM_WORDS,
    looks_like_a_source,
    source_word,
    word_set,
    words_of,
)
from cabinbench.core.data.frame_times import FrameTime, in_seconds
from cabinbench.core.data.tables import Table
from cabinbench.core.data.time_columns import (
    TimeColumns,
    find_timing,
    how_to_rename,
    is_surely_a_time,
    read_intervals,
    role_hinted_by,
    time_column,
)
from cabinbench.core.data.times import CLOCK, RELATIVE, UNZONED, Base, is_date_alone, is_time_of_day
from cabinbench.core.errors import InputError
from cabinbench.core.reading import read_text
from cabinbench.core.text import folded, letters_of
from cabinbench.runtime.replay.playlist import Span

Rows = tables.Objects
PossibleSources = dict[str, set[tuple[str, str]]]
"""For each column, its values, each paired with the source that its row was taken to have."""

_WRONG_LOG = {
    "start": "is the log of a run; give a list of events, or replay's log",
    "replay": "is replay's log; give the alarms first, and it second",
}
_DESCRIPTIONS = word_set("notes note comment description severity score confidence speed id index")
"""Columns that describe or number their row, and so name no source."""


@dataclass(frozen=True)
class TimedRows:
    """When each of a table's rows happened, and at which source."""

    spans: dict[Base, list[Span]]
    """A span for each row, in each kind of time that the table has. With no end, it is a moment."""
    sources: list[str]
    has_ends: bool
    unread: list[str]
    """The columns that give neither a time nor a source, and that the caller doesn't read."""
    possible_sources: PossibleSources
    """The unread columns that may name a camera or a drive, whatever they are called."""
    cautions: list[str]


def read_log(file: Path, ours: Literal["start", "replay"], newest_format: int) -> Table | Rows:
    """Read a table. A log that cabinbench wrote is left as JSON objects instead.

    `ours` is the first event of the log that is wanted: `run`'s, or `replay`'s.
    """
    text = None if tables.is_spreadsheet(file) else read_text(file)
    if text is not None and (rows := tables.read_json_lines(file, text)) is not None:
        place, heading = rows[0] if rows else ("", {})
        if heading.get("event") not in ("start", "replay") or "format" not in heading:
            return tables.table_of(file, rows)
        if heading["event"] != ours:
            raise InputError(f"{file} {_WRONG_LOG[heading['event']]}")
        if heading["format"] not in range(1, newest_format + 1):
            raise InputError(f"{place}: format {heading['format']} is too new; upgrade cabinbench")
        return rows
    table = tables.read_table(file, _names_a_time, text=text) or tables.read_table(
        file, lambda names: any(map(role_hinted_by, names)), text=text
    )
    if table is None:
        raise InputError(f"{file} has no header with 'time' or 'start'; start it with: start,end")
    return table


def frame_timer(fps: float | None) -> FrameTime:
    """A function from frame numbers to seconds, for when there is no video to time them by."""

    def time_of(frame: int) -> Fraction:
        if fps is None:
            raise InputError("the times are frame numbers; give the frame rate with --fps")
        return frame / Fraction(str(fps))

    return time_of


def read_timed(
    table: Table,
    time_of: FrameTime,
    *,
    exclude: list[str | None],
    of_verdicts: bool = False,
    in_video: bool = False,
) -> TimedRows:
    """Find the table's times and sources, in any columns other than `but`.

    `of_verdicts` says that each row is a verdict, and `in_video` that they are one video's events.
    """
    days = [name for name in table.columns if _holds_days(table, name)]
    timing = _columns_to_read(
        table, find_timing(table, exclude=[*exclude, *days]), of_verdicts=of_verdicts
    )
    used = {column.name for column in (*timing.columns.values(), *timing.spare)}
    source, cautions = _source_column(table, exclude=[*exclude, *used, *timing.unknown])
    sources = _spelt_alike([row[source] if source else "" for _, row in table.rows])
    cautions += [f"{how_to_rename(table, name)}." for name in timing.unknown]

    readings: list[tuple[TimeColumns, str | None]] = [(timing, None)]
    first = timing.columns.get("start") or timing.columns.get("time")
    day = days[0] if days and not in_video else None
    several_days = day and not _decides(sources, [row[day] for _, row in table.rows])
    if first and day and all(map(is_time_of_day, table.values(first.name))):
        # On one day they may as well count from the drive's start; the other file decides.
        readings = [(timing, day)] if several_days else [(timing, day), *readings]
    for column in timing.spare:  # as in a table of what `run` printed
        if words_of(column.name) == ("clock",) and all(row[column.name] for _, row in table.rows):
            readings.append((TimeColumns({"time": column}), None))
    spans: dict[Base, list[Span]] = {}
    for each, dated_by in readings:
        found = _spans(table, each, time_of, in_video=in_video, day=dated_by)
        spans |= {base: own for base, own in found.items() if base not in spans}
    if several_days and list(spans) == [RELATIVE]:
        raise InputError(
            f"{table.file}: the seconds may start again with each '{day}'; if so, rename that "
            "column to 'source', and otherwise to 'notes'"
        )
    has_ends = bool({"end", "duration"} & timing.columns.keys())
    known = {*exclude, *used, *days, *timing.unknown, source, ""}
    unread = [name for name in table.columns if name not in known]
    possible = {
        name: set(zip(sources, (folded(row[name]) for _, row in table.rows), strict=True))
        for name in unread
        if letters_of(name) not in _DESCRIPTIONS
    }
    return TimedRows(spans, sources, has_ends, unread, possible, cautions)


def _names_a_time(names: list[str]) -> bool:
    return any(column and column.role != "duration" for column in map(time_column, names))


def _holds_days(table: Table, name: str) -> bool:
    values = table.values(name) if {"date", "day"}.intersection(words_of(name)) else []
    return bool(values) and all(map(is_date_alone, values))


def _columns_to_read(table: Table, timing: TimeColumns, *, of_verdicts: bool) -> TimeColumns:
    """Keep the time columns that will be read. Raise if an unknown one may hold a needed time."""
    columns = dict(timing.columns)
    unknown = list(timing.unknown)
    if "start" in columns and (moment := columns.pop("time", None)):
        unknown.append(moment.name)
    if "time" in columns and of_verdicts:  # beside a verdict's time, it may be the engine's
        unknown += [columns.pop("duration").name] if "duration" in columns else []
    if of_verdicts and columns.keys() == {"end"}:
        columns = {"time": replace(columns["end"], role="time")}
    has_start = bool({"start", "time"} & columns.keys())
    has_end = bool({"end", "duration"} & columns.keys()) or (of_verdicts and "time" in columns)
    for name in timing.unknown:
        role = role_hinted_by(name)
        if not has_start or (not has_end and (role == "duration" or is_surely_a_time(name))):
            raise InputError(how_to_rename(table, name))
    if table.rows and not has_start:
        raise InputError(f"{table.file} has no times in a column 'time' or 'start'; add one")
    return TimeColumns(columns, timing.spare, unknown)


def _spans(
    table: Table, timing: TimeColumns, time_of: FrameTime, *, in_video: bool, day: str | None
) -> dict[Base, list[Span]]:
    """Each row's span, under its kind of time. A table with no rows suits every kind."""
    spans, bases = [], set()
    intervals = read_intervals(table, timing, in_video=in_video, date_column=day)
    for (place, _), interval in zip(table.rows, intervals, strict=True):
        start, end = in_seconds(interval, time_of)
        if start is None:
            raise InputError(f"{place}: a time is missing")
        if end and (end.value < start.value or end.base != start.base):
            raise InputError(f"{place}: it ends before it starts, or its times are of two kinds")
        spans.append((float(start.value), float((end or start).value)))
        bases.add(start.base)
    if len(bases) > 1:
        raise InputError(f"{table.file} mixes {' and '.join(sorted(bases))}; use one")
    return dict.fromkeys(bases or (RELATIVE, CLOCK, UNZONED), spans)


def _source_column(table: Table, *, exclude: list[str | None]) -> tuple[str | None, list[str]]:
    """The column that tells most sources apart, and a caution for each that may tell more."""
    values = {
        name: _spelt_alike([row[name] for _, row in table.rows])
        for name in table.columns
        if name not in exclude and (source_word(name) or looks_like_a_source(name))
        if table.values(name)
    }
    order = {word: index for index, word in enumerate(STREAM_WORDS)}
    named = sorted(filter(source_word, values), key=lambda n: order.get(source_word(n) or "", 99))
    rivals = (
        [name for name in named if letters_of(name) == "source"]
        or [name for name in named if source_word(name) in order]
        or named
    )
    finest = [n for n in rivals if all(_decides(values[n], values[other]) for other in rivals)]
    if rivals and not finest:
        raise InputError(
            f"{table.file}: '{rivals[0]}' and '{rivals[1]}' each tell some sources apart; add a "
            "column 'source' that tells them all apart"
        )
    source = finest[0] if finest else None
    if source:
        table.check_once(source)
    chosen = values[source] if source else [""] * len(table.rows)
    return source, [
        f"{table.file}: rows count as one source whatever their '{name}'; if it tells drives or "
        "cameras apart, rename it to 'source'."
        for name in values
        if not _decides(chosen, values[name])
    ]


def _spelt_alike(names: list[str]) -> list[str]:
    """`Front` and `front` are one camera, which goes by its first spelling."""
    firsts: dict[str, str] = {}
    spelling = {name: firsts.setdefault(folded(name), name) for name in dict.fromkeys(names)}
    return [spelling[name] for name in names]


def _decides(keys: list[str], values: list[str]) -> bool:
    """Whether each key goes with one value only."""
    found = defaultdict(set)
    for key, value in zip(keys, values, strict=True):
        found[key].add(value)
    return all(len(each) == 1 for each in found.values())
