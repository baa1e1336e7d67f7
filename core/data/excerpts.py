"""The part of a video that a row of a clip list names."""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import TypeVar

from cabinbench.core.data.columns import note_once, words_of
from cabinbench.core.data.frame_times import (
    edges_of,
    frame_time,
    frames_as_seconds,
    in_seconds,
    seconds_at_least,
)
from cabinbench.core.data.tables import Table
from cabinbench.core.data.time_columns import (
    Interval,
    find_timing,
    how_to_rename,
    is_surely_a_time,
    read_intervals,
    role_hinted_by,
)
from cabinbench.core.data.times import (
    FRAMES,
    RELATIVE,
    UNITS,
    Notation,
    UnclearTimeError,
    parse_time,
)
from cabinbench.core.errors import InputError, UnreadableVideoError
from cabinbench.core.tracks import video_exists
from cabinbench.core.video.timeline import Excerpt

Found = TypeVar("Found")
WHOLE = Interval(None, None, None)
_ROUNDING = Fraction(1, 2)
_LONGEST_VIDEO = 10_000_000  # seconds or frames; 20260301 is a date


def read_clip_times(table: Table, *, exclude: list[str | None]) -> list[Interval]:
    """Each row's start and end. A date, or a duration alone, only describes the file."""
    dates = [name for name in table.columns if "date" in words_of(name)]
    timing = find_timing(table, exclude=[*exclude, *dates])
    columns = timing.columns
    unread = [*timing.unknown, *(column.name for column in timing.spare if column.role == "time")]
    if moment := columns.pop("time", None):
        if set(words_of(moment.name)) <= UNITS.keys():  # `seconds` is a length here
            columns.setdefault("duration", replace(moment, role="duration"))
        else:
            unread.append(moment.name)
    if columns.keys() == {"duration"}:
        columns.clear()
    is_complete = "start" in columns and len(columns) > 1
    for name in unread:
        is_files_length = role_hinted_by(name) == "duration" and "start" not in columns
        if is_files_length or not _may_be_in_video(table.values(name)[:100]):
            continue
        if not is_complete and (columns or is_surely_a_time(name)):
            raise InputError(how_to_rename(table, name))
        note_once(how_to_rename(table, name))
    intervals = read_intervals(table, timing, in_video=True)
    for (place, _), interval in zip(table.rows, intervals, strict=True):
        if any(time and time.base not in (RELATIVE, FRAMES) for time in interval):
            raise InputError(
                f"{place}: a clip's start and end are counted from its video's first frame, not by "
                "the clock; if they only say when it was recorded, rename their columns"
            )
    return intervals


class ExcerptFinder:
    """Turns rows' times into seconds of their videos.

    A video is opened only to time frame numbers, or to tell whether a duration is the whole file's.
    """

    def __init__(self, fps: float | None) -> None:
        self._edges = _once_a_file(lambda file: edges_of(file, fps))
        self._at_least = _once_a_file(seconds_at_least)

    def find(self, place: str, file: Path, interval: Interval) -> Excerpt | None:
        """The part of `file` that the row at `place` names, or None for the whole video."""
        if interval == WHOLE:
            return None

        def time_of(frame: int) -> Fraction:
            edges = self._edges(file)  # a clip that can't be read is reported in its turn
            return frame_time(edges, frame) if edges else Fraction(frame)

        start, end = (time and time.value for time in in_seconds(interval, time_of))
        if interval.duration:
            length = frames_as_seconds(interval.duration, time_of).value
            if interval.end is None and start and self._is_whole(file, length):
                end = None
            elif start is None and end and not self._is_whole(file, length):
                start = max(end - length, Fraction(0))
        excerpt = Excerpt(start or Fraction(0), end)
        if end is not None and end <= excerpt.start:
            written = interval.end.value if interval.end else end
            raise InputError(f"{place}: the end, {float(written):g}, isn't after the start")
        return excerpt if any(excerpt) else None

    def _is_whole(self, file: Path, seconds: Fraction) -> bool:
        if seconds < (self._at_least(file) or 0) - _ROUNDING:
            return False
        edges = self._edges(file)
        return bool(edges and abs(edges[-1] - edges[0] - seconds) <= _ROUNDING)


def _once_a_file(read: Callable[[Path], Found]) -> Callable[[Path], Found | None]:
    """`read` with a cache. It gives None for a video that is missing or unreadable."""

    @cache
    def once(file: Path) -> Found | None:
        try:
            return read(file) if video_exists(file) else None
        except UnreadableVideoError:
            return None

    return once


def _may_be_in_video(texts: list[str]) -> bool:
    """False if the values are all words, dates or Unix times, which say when it was recorded."""
    for text in (text for text in texts if any(map(str.isdigit, text))):
        try:
            time = parse_time(text, Notation(minutes_first=True, day_first=True, midnight=True))
        except UnclearTimeError:
            return True
        if time.base == RELATIVE and time.value < _LONGEST_VIDEO:
            return True
    return False
