"""Cutting a list of drives into clips: one for each incident, and others that fill quiet time."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction

from cabinbench.core.data.annotations import Annotations, seconds_between
from cabinbench.core.data.clip_lists import MAX_LINES, ClipList, ListFile, Row, read_table_list
from cabinbench.core.data.columns import LABEL, has_column, note_once
from cabinbench.core.data.drive_lists import drives_of, exported_annotations, path_from
from cabinbench.core.data.drive_tables import drive_table, is_no_clip_list, read_drive_table
from cabinbench.core.data.drives import Drive, Span, merge_spans
from cabinbench.core.data.excerpts import WHOLE
from cabinbench.core.data.frame_times import quick_edges
from cabinbench.core.errors import InputError, UnreadableVideoError, some_of
from cabinbench.core.model.description import ModelCard, find_label
from cabinbench.core.options import DataOptions
from cabinbench.core.text import counted, letters_of

CLEARANCE = 1.0
"""Seconds between an incident and any quiet clip, since marked times are rough."""
USUAL_SECONDS = 2.0
"""The length of a quiet clip, for a model whose clips have none."""
_QUIET_NAMES = {"quiet", "calm", "normal", "background", "none", "nothing", "other", "idle", "safe"}

Labels = tuple[str, ...]


def annotations_in(file: ListFile, card: ModelCard | None = None) -> Annotations | None:
    """None unless the file lists drives. A table that can be a clip list is one."""
    if not file.path.is_file():
        return None
    if exported := exported_annotations(file):
        return exported
    if (table := drive_table(file)) is None or not is_no_clip_list(table):
        return None
    has_ticks = not has_column(table.columns, LABEL) and file.labels and read_table_list(file)
    return None if has_ticks else read_drive_table(table, card)


def clips_from_drives(
    file: ListFile,
    card: ModelCard | None,
    options: DataOptions,
    split: str | None,
    on_missing: Callable[[list[str]], None] | None,
) -> ClipList | None:
    """The clips of one split's drives, or None if the file isn't a list of drives."""
    if (annotations := annotations_in(file, card)) is None:
        return None
    drives = drives_of(annotations, file.path, card, options, split=split, on_missing=on_missing)
    written = {mark.label for video in annotations.videos for mark in video.marks}
    cutter = _Cutter(file, card, _quiet_labels(file, card, written))
    rows = []
    for drive in drives:
        path, own_split = path_from(file.path.parent, drive.file), (split or drive.split).casefold()
        for span, labels in cutter.cut(drive).items():
            times = seconds_between(*span, drive.place) if span else WHOLE
            source = drive.group, times, drive.group_in_doubt
            rows.append(Row(drive.place, path, "", own_split, *source, labels, drive.columns))
        if len(rows) > MAX_LINES:
            raise InputError(f"{file.path} gives over {MAX_LINES:,} clips; divide it")
    cutter.note_what_is_left_out(drives)
    return ClipList(file.path.parent, rows)


def _quiet_labels(file: ListFile, card: ModelCard | None, written: set[str]) -> Labels | None:
    """What the model should say of quiet time. None if that can't be told."""
    if not file.labels:
        return ("quiet",)
    others = [label for label in file.labels if not (card and label in card.alarms)]
    used = {file.labels[i] for name in written if (i := find_label(name, file.labels)) is not None}
    candidates = [[label for label in others if letters_of(label) in _QUIET_NAMES]]
    if not (card and card.has_sigmoids) and (file.alarms or len(file.labels) == 2):
        candidates += [others, [label for label in others if label not in used]]
    named = next((tuple(found) for found in candidates if len(found) == 1), None)
    return named or (() if file.multi_label else None)


@dataclass(frozen=True)
class _Cutter:
    file: ListFile
    card: ModelCard | None
    quiet: Labels | None

    def cut(self, drive: Drive) -> dict[Span | None, Labels]:
        """Each clip's times, in order, and its labels."""
        watched, window = self._measure(drive)
        known = sorted({each.label for each in drive.incidents if self._is_known(each.label)})
        alarms = [label for label in known if label in self.file.alarms or not self.file.alarms]
        clips: dict[Span | None, Labels] = {}
        for label in alarms:
            for span in drive.spans_of(label):
                is_brief = self.file.alarms or span[0] == span[1]
                clip = _at_least(window, span, watched) if is_brief else span
                also = [other for other in known if _overlap(clip, drive.spans_of(other))]
                labels = [label, *also] if self.file.multi_label else [label]
                clips.setdefault(clip, tuple(dict.fromkeys(each or "incident" for each in labels)))
        if math.isinf(watched[1]):  # it is unreadable, and one clip is enough to say so
            return clips or {None: self.quiet or (self.file.labels or ("quiet",))[:1]}
        harmless = [label for label in known if label not in alarms]
        harmful = [each[:2] for each in drive.incidents if each.label not in harmless]
        for label in harmless:
            for span in drive.spans_of(label):
                for part in _clear_of(harmful, _at_least(window, span, watched)):
                    clips |= {clip: (label,) for clip in _tiles(part, window) if clip not in clips}
        for part in _clear_of((each[:2] for each in drive.incidents), watched):
            if self.quiet is not None:
                clips |= {clip: self.quiet for clip in _tiles(part, window) if clip not in clips}
        return dict(sorted(clips.items(), key=lambda clip: clip[0] or ()))

    def note_what_is_left_out(self, drives: list[Drive]) -> None:
        unknown = [i.label for d in drives for i in d.incidents if not self._is_known(i.label)]
        if unknown:
            note_once(
                f"{self.file.path}: left out {counted(len(unknown), 'incident')} whose label the "
                f"model lacks ({some_of(sorted(set(unknown)))})"
            )
        if self.quiet is None:
            note_once(
                f"{self.file.path}: no quiet clips are cut, since it isn't clear which of the "
                "model's labels they would have; mark quiet time with its label"
            )

    def _is_known(self, label: str) -> bool:
        return not self.file.labels or find_label(label or "incident", self.file.labels) is not None

    def _measure(self, drive: Drive) -> tuple[Span, float]:
        """The time that was watched for incidents, and the length of one of the model's clips."""
        length, seconds = math.inf, None
        with suppress(UnreadableVideoError):
            edges = quick_edges(drive.file, drive.fps)
            length = float(edges[-1] - edges[0])
            rate = (len(edges) - 1) / Fraction(edges[-1] - edges[0])
            seconds = self.card.clip.seconds_at(rate) if self.card else None
        start, end = drive.excerpt or (0, None)
        return (float(start), float(end or length)), float(seconds or USUAL_SECONDS)


def _at_least(window: float, span: Span, within: Span) -> Span:
    """A brief incident is judged as the live loop sees it: in a whole window, at its true speed."""
    if span[1] - span[0] >= window:
        return _rounded(*span)
    start = max(within[0], min((span[0] + span[1] - window) / 2, within[1] - window))
    return _rounded(start, min(start + window, within[1]))


def _clear_of(incidents: Iterable[Span], within: Span) -> Iterator[Span]:
    start = within[0]
    for first, last in merge_spans((s - CLEARANCE, e + CLEARANCE) for s, e in incidents):
        yield start, min(first, within[1])
        start = max(start, last)
    yield start, within[1]


def _tiles(span: Span, window: float) -> list[Span]:
    """As many windows as fit, end to end."""
    count = math.floor((span[1] - span[0]) / window + 1e-4)
    return [_rounded(span[0] + n * window, span[0] + (n + 1) * window) for n in range(count)]


def _overlap(span: Span, others: Iterable[Span]) -> bool:
    return any(start < span[1] and span[0] < end for start, end in others)


def _rounded(start: float, end: float) -> Span:
    """Inwards to the microsecond, so that a clip takes in no part of a frame outside it."""
    return math.ceil(round(start * 1e6, 3)) / 1e6, math.floor(round(end * 1e6, 3)) / 1e6
