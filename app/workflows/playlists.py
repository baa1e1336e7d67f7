"""The SOURCE of `replay` and `round-trip`: a video, a camera, a set of clips or a run."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cabinbench.bench.results import CLEAN
from cabinbench.bench.run_folder import RESULTS
from cabinbench.bench.stored_run import StoredRun
from cabinbench.bench.streams.logs import RELATIVE
from cabinbench.bench.streams.scoring import events_of
from cabinbench.bench.streams.truth import merged, read_truth
from cabinbench.core.clip_sets import load_clip_set
from cabinbench.core.description import ModelCard, find_label
from cabinbench.core.errors import InputError, some_of, suggest
from cabinbench.core.timeline import Excerpt
from cabinbench.core.video import frame_files
from cabinbench.device_profiles.profiles import Camera
from cabinbench.runtime.replay.playlist import ALWAYS, Part, Span
from cabinbench.runtime.sources import file_source, find_source, is_live


@dataclass(frozen=True)
class Footage:
    parts: list[Part]
    incidents_known: bool
    files: list[Path] = field(default_factory=list)
    attack: str | None = None
    """The one that is already in its pixels."""
    card: ModelCard | None = None
    cautions: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class FootageChoice:
    address: str
    events: Path | None = None
    split: str | None = None
    condition: str | None = None
    alarm: str | None = None
    labels: tuple[str, ...] | None = None
    fps: float | None = None

    def load(self, camera: Camera) -> Footage:
        path, live = Path(self.address), is_live(self.address)
        is_run = not live and (path / RESULTS).is_file()
        is_list = path.suffix.lower() in (".csv", ".tsv", ".txt")
        is_set = not live and not is_run and (is_list or (path.is_dir() and not frame_files(path)))
        for option, value, suits, what in (
            ("--condition", self.condition, is_run, "a run"),
            ("--split", self.split, is_set, "a set of clips"),
            ("--events", self.events, not (is_run or is_set), "one video"),
        ):
            if value is not None and not suits:
                raise InputError(f"{option} goes with {what} only")
        return self._run(path) if is_run else self._clips(path) if is_set else self._one(camera)

    def _one(self, camera: Camera) -> Footage:
        source = find_source(self.address, camera, fps=self.fps)
        files = [] if source.live else [Path(self.address)]
        if self.events is None:
            return Footage([Part(source)], False, files)
        happened = read_truth(self.events, self.alarm)
        if RELATIVE not in happened.truths:
            raise InputError(f"{self.events}: time the events in {RELATIVE} of the video")
        truths = happened.truths[RELATIVE]
        own = list(events_of(source.name, truths).values())
        if len(own) != 1:
            raise InputError(f"{self.events} names {some_of(truths)}, and not {source.name} once")
        joins = [start for start, _ in own[0].parts[1:]]
        part = Part(source, own[0].incidents, own[0].attacked, joins)
        return Footage(
            [part], happened.incidents_known, files, happened.attack, cautions=happened.cautions
        )

    def _clips(self, data: Path) -> Footage:
        if self.alarm is None:
            raise InputError(f"name the label of the incidents in {data} with --alarm")
        entries = load_clip_set(data, self.labels, split=self.split)
        alarm = self._alarm_among(tuple(entry.label_name for entry in entries))
        parts = [
            self._part(e.file, e.label_name == alarm, e.group, excerpt=e.excerpt) for e in entries
        ]
        return Footage(parts, True, [entry.file for entry in entries])

    def _run(self, folder: Path) -> Footage:
        run = StoredRun(folder)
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
        parts = [self._part(file, r.label == alarm, r.group, attack) for r, file in saved]
        return Footage(parts, alarm is not None, [file for _, file in saved], attack, card)

    def _alarm_among(self, names: tuple[str, ...]) -> str:
        labels = self.labels or tuple(dict.fromkeys(names))
        if (index := find_label(self.alarm or "", labels)) is None:
            raise InputError(
                f"no clip is labelled '{self.alarm}'; {suggest(self.alarm or '', labels)}"
            )
        return labels[index]

    def _part(
        self,
        file: Path,
        is_incident: bool,
        group: str,
        attack: str | None = None,
        excerpt: Excerpt | None = None,
    ) -> Part:
        source = file_source(str(file), self.fps, excerpt)
        return Part(source, ALWAYS if is_incident else (), ALWAYS if attack else (), group=group)


def parse_spans(texts: Sequence[str]) -> Sequence[Span]:
    spans = []
    for text in texts:
        match = re.fullmatch(r"(\d+(?:\.\d+)?)-(\d+(?:\.\d+)?)?", text.replace(" ", ""))
        if not match or float(match[2] or math.inf) <= float(match[1]):
            raise InputError(f"--during {text}: give seconds as START-END, such as 10-25 or 10-")
        spans.append((float(match[1]), float(match[2] or math.inf)))
    return merged(spans) or ALWAYS


def check_crf(crf: int | None) -> None:
    if crf is not None and not 1 <= crf <= 51:
        raise InputError(f"--crf must be from 1 to 51, not {crf}")
