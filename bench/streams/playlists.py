"""The SOURCE of `replay` and `round-trip`: a video, a camera, a set of clips or a run."""

import math
import re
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
from cabinbench.bench.streams.logs import at_rate
from cabinbench.bench.streams.scoring import events_of
from cabinbench.bench.streams.source_names import some_shown
from cabinbench.bench.streams.truth import Truth, merged, read_truth
from cabinbench.core.data.clip_sets import load_clip_set
from cabinbench.core.data.frame_times import edges_of, frame_time, seconds_at_least
from cabinbench.core.data.tables import is_spreadsheet
from cabinbench.core.data.times import RELATIVE, Notation, UnclearTimeError, parse_time
from cabinbench.core.errors import InputError, UnreadableVideoError, some_of, suggest
from cabinbench.core.model.description import ModelCard, find_label
from cabinbench.core.text import counted, safe_text
from cabinbench.core.tracks import with_track
from cabinbench.core.video.clips import check_excerpt
from cabinbench.core.video.reader import frame_files
from cabinbench.core.video.timeline import Excerpt
from cabinbench.device_profiles.profiles import Camera
from cabinbench.runtime.replay.playlist import ALWAYS, Part, Span
from cabinbench.runtime.sources import file_source, find_source, is_live

_SPAN_FORM = "give the stream's seconds as START-END, such as 10-25, 1:30-2:00 or 10-"


@dataclass(frozen=True)
class Footage:
    parts: list[Part]
    incidents_known: bool
    files: list[Path] = field(default_factory=list)
    attack: str | None = None
    """The one that is already in its pixels."""
    card: ModelCard | None = None
    cautions: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    """Why each clip that was left out couldn't be read."""


class _Clip(NamedTuple):
    file: Path
    is_incident: bool
    group: str
    excerpt: Excerpt | None = None


@dataclass(frozen=True)
class FootageChoice:
    address: str
    events: Path | None = None
    split: str | None = None
    condition: str | None = None
    alarm: str | None = None
    labels: tuple[str, ...] | None = None
    fps: float | None = None
    track: int | None = None
    skip_missing: bool = False
    seconds: float | None = None
    """Clips whose turn comes after this long aren't opened."""
    stop: threading.Event = field(default_factory=threading.Event)

    def load(self, camera: Camera) -> Footage:
        path, live = Path(self.address), is_live(self.address)
        is_run = not live and (path / RESULTS).is_file()
        is_list = path.suffix.lower() in (".csv", ".tsv", ".txt") or is_spreadsheet(path)
        is_set = not live and not is_run and (is_list or (path.is_dir() and not frame_files(path)))
        for option, value, suits, what in (
            ("--condition", self.condition, is_run, "a run"),
            ("--split", self.split, is_set, "a set of clips"),
            ("--skip-missing", self.skip_missing or None, is_set, "a set of clips"),
            ("--track", self.track, not (live or is_run), "video files"),
            ("--events", self.events, not (is_run or is_set), "one video"),
        ):
            if value is not None and not suits:
                raise InputError(f"{option} goes with {what} only")
        return self._run(path) if is_run else self._clips(path) if is_set else self._one(camera)

    def _one(self, camera: Camera) -> Footage:
        source = find_source(self.address, camera, fps=self.fps, track=self.track)
        files = [] if source.live else [with_track(Path(self.address), self.track)]
        if self.events is None:
            return Footage([Part(source)], False, files)
        edges = cache(lambda: edges_of(files[0], self.fps))
        time_of = (lambda frame: frame_time(edges(), frame)) if files else at_rate(self.fps)
        happened = read_truth(self.events, self.alarm, time_of, in_video=True)
        if RELATIVE not in happened.truths:
            raise InputError(f"{self.events}: time the events in {RELATIVE} of the video")
        truths = happened.truths[RELATIVE]
        own = list(events_of(str(files[0]) if files else self.address, truths).values())
        if len(own) != 1:
            raise InputError(
                f"{self.events} names {some_shown(truths)}, and not {source.name} once"
            )
        truth, cautions = own[0], list(happened.cautions)
        if files and truth.incidents and truth.incidents[-1][1] >= seconds_at_least(files[0]):
            cautions += self._check_in_video(truth, float(edges()[-1] - edges()[0]), source.name)
        joins = [start for start, _ in truth.parts[1:]]
        return Footage(
            [Part(source, truth.incidents, truth.attacked, joins)],
            happened.incidents_known,
            files,
            happened.attack,
            cautions=cautions,
            unreadable=happened.unreadable,
        )

    def _check_in_video(self, truth: Truth, length: float, name: str) -> list[str]:
        """Events are in the video's own time, however long it is played or looped."""
        cautions = []
        for index, (start, end) in enumerate(truth.incidents):
            event = f"{truth.places.get(start, self.events)}: the event at {start:g}-{end:g} s"
            if start >= length:
                later = len(truth.incidents) - index - 1
                raise InputError(
                    f"{event} is past the end of {name}, which lasts {length:.2f} s"
                    f"{f', as are {later} more' if later else ''}; mend its times or remove it"
                )
            if end > length + 0.5:
                cautions.append(f"{event} is cut short by the video's end, at {length:.2f} s.")
        return cautions

    def _clips(self, data: Path) -> Footage:
        if self.alarm is None:
            raise InputError(f"name the label of the incidents in {data} with --alarm")
        missing: list[str] = []
        entries = load_clip_set(
            data,
            self.labels,
            {"fps": self.fps, "track": self.track, "skip_missing": self.skip_missing},
            split=self.split,
            on_missing=missing.extend,
        )
        alarm = self._alarm_among(tuple(entry.label_name for entry in entries))
        clips = [_Clip(e.file, e.label_name == alarm, e.group, e.excerpt) for e in entries]
        left_out = f"Left out {counted(len(missing), 'missing video')}: {some_of(missing)}."
        return replace(self._joined(clips), cautions=[left_out] if missing else [])

    def _run(self, folder: Path) -> Footage:
        run = SavedClips(folder)
        names, card = [CLEAN, *run.attacks], run.results.model
        if self.condition is None and names[2:]:
            raise InputError(f"{folder} holds {some_of(names, 12)}; pick one with --condition")
        condition = self.condition or names[-1]
        if condition not in names:
            raise InputError(
                f"{folder} has no condition '{condition}'; {suggest(condition, names)}"
            )
        if not (saved := run.saved_under(condition)):
            raise InputError(f"{folder} has no clip saved for {condition}")
        alarm = self._alarm_among(card.labels) if self.alarm else card.alarm
        attack = None if condition == CLEAN else condition
        clips = [_Clip(file, record.label == alarm, record.group) for record, file in saved]
        return replace(self._joined(clips, attack), incidents_known=alarm is not None, card=card)

    def _alarm_among(self, names: tuple[str, ...]) -> str:
        labels = self.labels or tuple(dict.fromkeys(names))
        if (index := find_label(self.alarm or "", labels)) is None:
            raise InputError(
                f"no clip is labelled '{self.alarm}'; {suggest(self.alarm or '', labels)}"
            )
        return labels[index]

    def _joined(self, clips: list[_Clip], attack: str | None = None) -> Footage:
        """Each is decoded first, since frames that were sent can't be taken back."""
        parts: list[Part] = []
        files, unreadable, total = [], [], Fraction(0)
        for file, is_incident, group, excerpt in clips:
            if parts and (self.stop.is_set() or total > (self.seconds or math.inf)):
                break
            try:
                total += _length_of(file, excerpt, self.fps)
                source = file_source(str(file), self.fps, excerpt)
            except UnreadableVideoError as error:
                unreadable.append(safe_text(str(error)))
                continue
            incidents, attacked = ALWAYS if is_incident else (), ALWAYS if attack else ()
            parts.append(Part(source, incidents, attacked, group=group))
            files.append(file)
        if not parts:
            raise InputError(f"no clip of {self.address} can be read: {unreadable[0]}")
        return Footage(parts, True, files, attack, unreadable=unreadable)


def _length_of(file: Path, excerpt: Excerpt | None, fps: float | None) -> Fraction:
    edges = edges_of(file, fps)
    length = Fraction(edges[-1] - edges[0])
    if excerpt is None:
        return length
    check_excerpt(file, excerpt, length)
    return min(excerpt.end or length, length) - excerpt.start


def parse_spans(texts: Sequence[str]) -> Sequence[Span]:
    spans = []
    for text in texts:
        first, dash, last = text.partition("-")
        start, end = _seconds(first, text), _seconds(last, text) if last.strip() else math.inf
        if not dash or end <= start:
            raise InputError(f"--during {text}: {_SPAN_FORM}")
        spans.append((start, end))
    return merged(spans) or ALWAYS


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


def parse_size(text: str | None) -> tuple[int, int] | None:
    match = re.fullmatch(r"(\d{1,4})x(\d{1,4})", (text or "").strip().lower())
    if text is not None and not (match and all(2 <= int(side) <= 8192 for side in match.groups())):
        raise InputError(f"--size {text}: give WIDTHxHEIGHT up to 8192, such as 1280x720")
    return match and (int(match[1]), int(match[2]))
