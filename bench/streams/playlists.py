"""The SOURCE of `replay` and `round-trip`: a video, a camera, a set of clips or a run."""

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import NamedTuple

from cabinbench.bench.runs.folder import RESULTS
from cabinbench.bench.runs.results import CLEAN
from cabinbench.bench.runs.saved_clips import SavedClips
from cabinbench.bench.streams.logs import frame_timer
from cabinbench.bench.streams.source_names import some_shown
from cabinbench.bench.streams.truth import SourceTruth, read_exported_truth, read_truth, truths_for
from cabinbench.core.bags.files import is_bag
from cabinbench.core.data.clip_sets import load_clip_set
from cabinbench.core.data.drives import merge_spans
from cabinbench.core.data.frame_times import edges_of, frame_time, quick_edges, seconds_at_least
from cabinbench.core.data.tables import is_spreadsheet
from cabinbench.core.data.times import RELATIVE, Notation, UnclearTimeError, parse_time
from cabinbench.core.errors import InputError, UnreadableVideoError, some_of, suggest
from cabinbench.core.model.clip_shape import Fit
from cabinbench.core.model.description import ModelCard, find_label
from cabinbench.core.options import DataOptions
from cabinbench.core.text import counted, safe_text
from cabinbench.core.tracks import with_track
from cabinbench.core.video.clips import check_excerpt
from cabinbench.core.video.frame_folders import frame_files
from cabinbench.core.video.timeline import Excerpt
from cabinbench.device_profiles.profiles import Camera
from cabinbench.runtime.replay.playlist import ALWAYS, PlaylistItem, Span
from cabinbench.runtime.sources import file_source, find_source, scheme_of

_SPAN_FORM = "give the stream's seconds as START-END, such as 10-25, 1:30-2:00 or 10-"


class PlaybackOptions(DataOptions, total=False):
    """The options that `replay` and `round-trip` share."""

    events: str | Path | None
    split: str | None
    condition: str | None
    size: str | None
    crf: int | None


@dataclass
class ReplayInput:
    """The videos to play, and what is known about them."""

    parts: list[PlaylistItem] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    """Empty for a live source."""
    excerpts: list[str] = field(default_factory=list)
    """Which part of each file is played, for a set of clips."""
    incidents_known: bool = True
    grouped: bool = False
    """Whether it is known which of the videos share a source."""
    splits: frozenset[str] = frozenset()
    attack: str | None = None
    """The SPEC of an attack that is already in the pixels."""
    fit: Fit = "crop"
    cautions: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    """Why each clip that was left out couldn't be read."""


class _ListedClip(NamedTuple):
    file: Path
    is_incident: bool
    group: str
    excerpt: Excerpt | None = None


@dataclass(frozen=True)
class ReplayInputReader:
    """Finds out which kind of source an address names, and reads it."""

    address: str
    options: PlaybackOptions
    alarm: str | None = None
    card: ModelCard | None = None
    seconds: float | None = None
    """Clips whose turn comes after this long aren't opened."""
    stop: threading.Event = field(default_factory=threading.Event)

    def read(self, camera: Camera) -> ReplayInput:
        path, live = Path(self.address), scheme_of(self.address) is not None
        is_run = not live and (path / RESULTS).is_file()
        is_list = path.suffix.lower() in (".csv", ".tsv", ".txt") or is_spreadsheet(path)
        is_of_classes = path.is_dir() and not frame_files(path) and not is_bag(path)
        is_set = not live and not is_run and (is_list or is_of_classes)
        for key, suits, what in (
            ("condition", is_run, "a run"),
            ("split", is_set, "a set of clips"),
            ("skip_missing", is_set or not self.options.get("skip_missing"), "a set of clips"),
            ("track", not (live or is_run), "video files"),
            ("events", not (is_run or is_set), "one video"),
        ):
            if self.options.get(key) is not None and not suits:
                raise InputError(f"--{key.replace('_', '-')} goes with {what} only")
        if is_run:
            return self._read_run(path)
        return self._read_clip_set(path) if is_set else self._read_video(camera)

    def _read_video(self, camera: Camera) -> ReplayInput:
        source = find_source(self.address, camera, self.options)
        files = [] if source.live else [with_track(Path(self.address), self.options.get("track"))]
        events, fps = self.options.get("events"), self.options.get("fps")
        if not events:
            return ReplayInput([PlaylistItem(source)], files, incidents_known=False)
        edges = cache(lambda: quick_edges(files[0], fps))
        time_of = (lambda frame: frame_time(edges(), frame)) if files else frame_timer(fps)
        listed, alarms = Path(events), tuple(self.card.alarms) if self.card else ()
        known = read_exported_truth(listed, self.alarm, self.options, Path(self.address), alarms)
        known = known or read_truth(listed, self.alarm, time_of, in_video=True, alarms=alarms)
        if RELATIVE not in known.truths:
            raise InputError(f"{events}: time the events in {RELATIVE} of the video")
        truths = known.truths[RELATIVE]
        own = list(truths_for(str(files[0]) if files else self.address, truths).values())
        if len(own) != 1:
            raise InputError(f"{events} names {some_shown(truths)}, and not {source.name} once")
        truth, cautions = own[0], list(known.cautions)
        if files and truth.incidents and truth.incidents[-1][1] >= seconds_at_least(files[0]):
            cautions += self._check_in_video(truth, float(edges()[-1] - edges()[0]), source.name)
        joins = [start for start, _ in truth.parts[1:]]
        return ReplayInput(
            [PlaylistItem(source, truth.incidents, truth.attacked, joins)],
            files,
            incidents_known=known.incidents_known,
            attack=known.attack,
            cautions=cautions,
            unreadable=known.unreadable,
        )

    def _check_in_video(self, truth: SourceTruth, length: float, name: str) -> list[str]:
        """Refuse events after the video's end. They are in its own time, even if it is looped."""
        cautions, events = [], self.options.get("events")
        for index, (start, end) in enumerate(truth.incidents):
            event = f"{truth.places.get(start, events)}: the event at {start:g}-{end:g} s"
            if start >= length:
                later = len(truth.incidents) - index - 1
                raise InputError(
                    f"{event} is past the end of {name}, which lasts {length:.2f} s"
                    f"{f', as are {later} more' if later else ''}; mend its times or remove it"
                )
            if end > length + 0.5:
                cautions.append(f"{event} is cut short by the video's end, at {length:.2f} s.")
        return cautions

    def _read_clip_set(self, data: Path) -> ReplayInput:
        if self.alarm is None:
            raise InputError(f"name the label of the incidents in {data} with --alarm")
        missing: list[str] = []
        entries = load_clip_set(
            data,
            self.card.labels if self.card else None,
            self.options,
            split=self.options.get("split"),
            on_missing=missing.extend,
            multi_label=True,
        )
        alarm = self._alarm_among(tuple(name for entry in entries for name in entry.labels))
        clips = [_ListedClip(e.file, alarm in e.labels, e.group, e.excerpt) for e in entries]
        left_out = f"Left out {counted(len(missing), 'missing video')}: {some_of(missing)}."
        return replace(
            self._join(clips),
            cautions=[left_out] if missing else [],
            grouped=all(entry.grouped for entry in entries),
            splits=frozenset(entry.split for entry in entries),
        )

    def _read_run(self, folder: Path) -> ReplayInput:
        run, chosen = SavedClips(folder), self.options.get("condition")
        names, card = [CLEAN, *run.attacks], run.results.model
        if chosen is None and len(names) > 2:
            raise InputError(f"{folder} holds {some_of(names, 12)}; pick one with --condition")
        chosen = chosen or names[-1]
        if chosen not in names:
            raise InputError(f"{folder} has no condition '{chosen}'; {suggest(chosen, names)}")
        if card.has_several_alarms and not self.alarm:
            raise InputError(
                f"{folder} has the alarms {some_of(card.alarms)}; pick one with --alarm"
            )
        alarm = self._alarm_among(card.labels) if self.alarm else next(iter(card.alarms), None)
        if not (saved := run.saved_under(chosen, alarm if card.has_several_alarms else None)):
            raise InputError(f"{folder} has no clip saved for {chosen}")
        clips = [_ListedClip(file, record.label == alarm, record.group) for record, file in saved]
        joined = self._join(clips, attack=None if chosen == CLEAN else chosen)
        return replace(
            joined,
            incidents_known=alarm is not None,
            fit=card.clip.fit,
            grouped=all(record.grouped for record, _ in saved),
            splits=frozenset(record.split for record, _ in saved),
        )

    def _alarm_among(self, names: tuple[str, ...]) -> str:
        """The alarm's label, as the model or the clips spell it."""
        alarm = self.alarm or ""
        labels = self.card.labels if self.card else tuple(dict.fromkeys(names))
        if (index := find_label(alarm, labels)) is None:
            raise InputError(f"no clip is labelled '{alarm}'; {suggest(alarm, labels)}")
        return labels[index]

    def _join(self, clips: list[_ListedClip], attack: str | None = None) -> ReplayInput:
        """Each clip is decoded first, since frames that were sent can't be taken back."""
        joined, total, fps = ReplayInput(attack=attack), Fraction(0), self.options.get("fps")
        for file, is_incident, group, excerpt in clips:
            if joined.parts and (self.stop.is_set() or total > (self.seconds or math.inf)):
                break
            try:
                total += _length_of(file, excerpt, fps)
                source = file_source(str(file), fps, excerpt)
            except UnreadableVideoError as error:
                joined.unreadable.append(safe_text(str(error)))
                continue
            incidents, attacked = ALWAYS if is_incident else (), ALWAYS if attack else ()
            joined.parts.append(PlaylistItem(source, incidents, attacked, group=group))
            joined.files.append(file)
            joined.excerpts.append(str(excerpt or ""))
        if not joined.parts:
            raise InputError(f"no clip of {self.address} can be read: {joined.unreadable[0]}")
        return joined


def _length_of(file: Path, excerpt: Excerpt | None, fps: float | None) -> Fraction:
    edges = edges_of(file, fps)
    length = Fraction(edges[-1] - edges[0])
    if excerpt is None:
        return length
    check_excerpt(file, excerpt, length)
    return min(excerpt.end or length, length) - excerpt.start


def parse_spans(texts: Sequence[str]) -> Sequence[Span]:
    """The times that `--during` gives, or all time if it gives none."""
    spans = []
    for text in texts:
        first, dash, last = text.partition("-")
        start, end = _seconds(first, text), _seconds(last, text) if last.strip() else math.inf
        if not dash or end <= start:
            raise InputError(f"--during {text}: {_SPAN_FORM}")
        spans.append((start, end))
    return merge_spans(spans) or ALWAYS


def _seconds(written: str, span: str) -> float:
    try:
        time = parse_time(written, Notation(minutes_first=True))
    except UnclearTimeError as error:
        cause = f"'{written}' isn't clear: {error}" if "," in written else _SPAN_FORM
        raise InputError(f"--during {span}: {cause}") from None
    if time.base != RELATIVE:
        raise InputError(f"--during {span}: {_SPAN_FORM}")
    return float(time.value)


def check_crf(crf: int | None) -> None:
    if crf is not None and not 1 <= crf <= 51:
        raise InputError(f"--crf must be from 1 to 51, not {crf}")
