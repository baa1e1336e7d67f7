"""The part of a video that a row of a clip list names."""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import TypeVar

from cabinbench.core.data.columns import note_once, words_of
from cabinbench.core.data.frame_times import edges_of, frame_time, in_seconds, seconds_at_least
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
    Time,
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


def read_clip_times(table: Table, *, but: list[str | None]) -> list[Interval]:
    """One for each row. A date, and a duration with no start or end, only describe the file."""
    dates = [name for name in table.columns if "date" in words_of(name)]
    timing = find_timing(table, but=[*but, *dates])
    unread = [*timing.unknown, *(c.name for c in timing.spare if c.role == "time")]
    if moment := timing.columns.pop("time", None):
        if set(words_of(moment.name)) <= UNITS.keys():
            timing.columns.setdefault("duration", replace(moment, role="duration"))
        else:
            unread.append(moment.name)
    has_start, has_end = ("start" in timing.columns), ("end" in timing.columns)
    if not (has_start or has_end):
        timing = timing.without("duration")
    is_complete = has_start and (has_end or "duration" in timing.columns)
    for name in unread:
        is_length = role_hinted_by(name) == "duration"
        if (is_length and not has_start) or not _may_be_in_video(table.values(name)[:100]):
            continue
        if not is_complete and (is_length or is_surely_a_time(name)):
            raise InputError(how_to_rename(table, name))
        note_once(how_to_rename(table, name))
    if not timing.columns:
        return [WHOLE] * len(table.rows)
    intervals = read_intervals(table, timing, in_video=True)
    for (place, _), interval in zip(table.rows, intervals, strict=True):
        if any(time and time.base not in (RELATIVE, FRAMES) for time in interval):
            raise InputError(
                f"{place}: a clip's start and end are counted from its video's first frame, not by "
                "the clock; if they only say when it was recorded, rename their columns"
            )
    return intervals


class Excerpts:
    """A video is opened only for frame numbers, or to tell what a duration is of."""

    def __init__(self, fps: float | None) -> None:
        self._edges = _once_a_file(lambda file: edges_of(file, fps))
        self._at_least = _once_a_file(seconds_at_least)

    def find(self, place: str, file: Path, interval: Interval) -> Excerpt | None:
        """None for the whole video."""
        if interval == WHOLE:
            return None

        def time_of(frame: int) -> Fraction:
            edges = self._edges(file)  # a clip that can't be read is reported in its turn
            return frame_time(edges, frame) if edges else Fraction(frame)

        start, end = (time and time.value for time in in_seconds(interval, time_of))
        if interval.duration:
            length = in_seconds(Interval(interval.duration, None, None), time_of)[0]
            assert length
            if interval.end is None and start and self._is_whole(file, length.value):
                end = None
            elif start is None and end and not self._is_whole(file, length.value):
                start = max(end - length.value, Fraction(0))
        excerpt = Excerpt(start or Fraction(0), end)
        if end is not None and end <= excerpt.start:
            written = (interval.end or Time(end, RELATIVE)).value
            raise InputError(f"{place}: the end, {float(written):g}, isn't after the start")
        return excerpt if any(excerpt) else None

    def _is_whole(self, file: Path, seconds: Fraction) -> bool:
        if seconds < (self._at_least(file) or 0) - _ROUNDING:
            return False
        edges = self._edges(file)
        return bool(edges and abs(edges[-1] - edges[0] - seconds) <= _ROUNDING)


def _once_a_file(read: Callable[[Path], Found]) -> Callable[[Path], Found | None]:
    """None for a video that is missing or unreadable."""

    @cache
    def once(file: Path) -> Found | None:
        try:
            return read(file) if video_exists(file) else None
        except UnreadableVideoError:
            return None

    return once


def _may_be_in_video(texts: list[str]) -> bool:
    for text in (text for text in texts if any(map(str.isdigit, text))):
        try:
            time = parse_time(text, Notation(minutes_first=True, day_first=True, midnight=True))
        except UnclearTimeError:
            return True
        if time.base == RELATIVE and time.value < _LONGEST_VIDEO:
            return True
    return False
