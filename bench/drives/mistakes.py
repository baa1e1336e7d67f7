"""Each miss and false alarm as a thumbnail, and as a clip to label or to train on."""

import csv
import io
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import chain, islice, zip_longest
from pathlib import Path
from statistics import median_high
from typing import NamedTuple

import numpy as np
from PIL import Image as Pillow

from cabinbench.bench.drives.fleet import Fleet, Recording
from cabinbench.bench.drives.plan import DrivePlan
from cabinbench.bench.drives.seeking import Seeker
from cabinbench.bench.evaluation.pictures import data_url
from cabinbench.bench.streams.matching import SLACK
from cabinbench.bench.streams.results import StreamResults, Thumbnail
from cabinbench.core.errors import InputError, UnreadableVideoError
from cabinbench.core.model.description import ModelCard
from cabinbench.core.progress import Progress
from cabinbench.core.protocols import Image
from cabinbench.core.text import spreadsheet_cell
from cabinbench.core.video.encoding import write_h264
from cabinbench.core.writing import check_free, safe_name, whole_folder

MOST_THUMBNAILS = 600
CLIP_LIST = "clips.csv"
_SIDE, _QUALITY = 144, 60
_COLUMNS = "path", "label", "group", "mistake", "alarm", "condition", "notes"


class Mistake(NamedTuple):
    score: str
    condition: str
    alarm: str
    source: str
    time: float
    """When the incident or the false alarm began."""
    is_miss: bool
    span: tuple[float, float]
    """The seconds that show it."""


def check_takes_mistakes(folder: Path, run: Path) -> None:
    if run.resolve().is_relative_to(folder.resolve()):
        raise InputError("--export-mistakes needs a folder of its own, apart from --out")
    with _naming_our_flag():
        check_free(folder, marker=CLIP_LIST, what="list of mistakes")


@contextmanager
def _naming_our_flag() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(str(error).replace("--out", "--export-mistakes")) from None


@dataclass(frozen=True)
class Mistakes:
    fleet: Fleet
    plan: DrivePlan
    results: StreamResults
    seeker: Seeker
    progress: Progress

    def thumbnails(self) -> list[Thumbnail]:
        """If there are too many, every condition gets its earliest before any gets more."""
        in_turn = filter(None, chain.from_iterable(zip_longest(*self._by_score())))
        found, drawn = [], dict[object, str]()
        chosen = sorted(islice(in_turn, MOST_THUMBNAILS), key=lambda mistake: mistake.source)
        for mistake in self.progress(chosen, "Taking thumbnails"):
            key, middle = (mistake.condition, mistake.source, mistake.span), sum(mistake.span) / 2
            if key not in drawn:
                with suppress(UnreadableVideoError, StopIteration):  # the figures stand without it
                    drawn[key] = small_jpeg(next(self._pictures(mistake, middle, middle + 1))[0])
            if image := drawn.get(key):
                at = {"score": mistake.score, "source": mistake.source, "time": mistake.time}
                found.append(Thumbnail(**at, image=image))
        return found

    def export(self, folder: Path, card: ModelCard | None) -> int:
        """Write a clip of each mistake, and their list. Gives how many there are."""
        calm = [label for label in card.labels if label not in card.alarms] if card else []
        quiet = calm[0] if len(calm) == 1 else ""  # otherwise only a person can say what it is
        rows = []
        with _naming_our_flag(), whole_folder(folder, what="list of mistakes") as draft:
            for mistake in self.progress(self._distinct(), "Cutting the mistakes"):
                kind = "missed" if mistake.is_miss else "false alarm"
                name = f"{Path(mistake.source).stem} {mistake.time:.0f}s"
                path = f"{kind.replace(' ', '-')}/{safe_name(name, repr(mistake[1:]))}.mp4"
                start, end = mistake.span
                pictures = self._pictures(mistake, start, end + SLACK * (not mistake.is_miss))
                if first := list(islice(pictures, 5)):
                    frames = (picture for picture, _ in chain(first, pictures))
                    usual = median_high(length for _, length in first)
                    write_h264(draft / path, frames, fps=min(1000, float(1 / usual)))
                    parts = self._drives[mistake.source].parts
                    group = parts[self._part_at(mistake) if parts[1:] else 0].group
                    label = mistake.alarm if mistake.is_miss else self._also(mistake) or quiet
                    where = f"{mistake.source} at {mistake.time:.1f} s"
                    cells = label, group or mistake.source, kind, mistake.alarm, mistake.condition
                    rows.append([path, *map(spreadsheet_cell, (*cells, where))])
            with (draft / CLIP_LIST).open("w", encoding="utf-8-sig", newline="") as file:
                csv.writer(file).writerows([_COLUMNS, *rows])
        return len(rows)

    def _by_score(self) -> Iterator[list[Mistake]]:
        window = self.results.window_seconds
        for score, played in zip(self.results.scores, self.results.conditions, strict=True):
            kind = score.name, played.condition, played.alarm
            own = [
                Mistake(*kind, at.source, at.time, False, (at.time - window, at.time))
                for at in score.false_at
            ]
            for each in (incident for incident in played.incidents if incident.delay is None):
                short = max(0, window - (each.end - each.start)) / 2
                span = each.start - short, each.end + short
                own.append(Mistake(*kind, each.source, each.start, True, span))
            yield sorted((self._inside(mistake) for mistake in own), key=lambda m: not m.is_miss)

    def _distinct(self) -> list[Mistake]:
        """Engines and codecs often share a mistake, and an attack shares those of clean footage."""
        kept: dict[tuple[str, str, str, bool], list[Mistake]] = {}
        for mistake in chain.from_iterable(self._by_score()):
            key = mistake.source, mistake.alarm, mistake.is_miss
            own = kept.setdefault((mistake.condition, *key), [])
            others = own + kept.get((self.plan.conditions[0].name, *key), [])
            reach = 0 if mistake.is_miss else self.results.window_seconds
            if all(abs(other.time - mistake.time) > reach for other in others):
                own.append(mistake)
        return list(chain.from_iterable(kept.values()))

    def _also(self, mistake: Mistake) -> str:
        """The other alarms whose incidents go on during a false alarm."""
        return ";".join(
            dict.fromkeys(
                played.alarm
                for played in self.results.conditions
                for each in played.incidents
                if played.alarm != mistake.alarm and each.source == mistake.source
                if each.start < mistake.span[1] and each.end > mistake.span[0]
            )
        )

    @cached_property
    def _drives(self) -> dict[str, Recording]:
        return {drive.name: drive for drive in self.fleet.drives}

    @cached_property
    def _edges(self) -> dict[str, list[float]]:
        """For each drive: where each of its videos begins, and then its end."""
        return {
            each.name: [each.span[0], *each.joins, each.span[1]] for each in self.results.drives
        }

    def _part_at(self, mistake: Mistake) -> int:
        time = mistake.time + (1e-3 if mistake.is_miss else -self.results.window_seconds / 2)
        return bisect_right(self._edges[mistake.source][1:-1], time)

    def _inside(self, mistake: Mistake) -> Mistake:
        """The mistake, with its span kept inside its own video."""
        start, end = self._edges[mistake.source][self._part_at(mistake) :][:2]
        return mistake._replace(span=(max(start, mistake.span[0]), min(end, mistake.span[1])))

    def _pictures(
        self, mistake: Mistake, start: float, end: float
    ) -> Iterator[tuple[Image, Fraction]]:
        """Frames under the mistake's condition, with square pixels and even sides."""
        drive = self._drives[mistake.source]
        attack = next((c for c in self.plan.conditions if c.name == mistake.condition), None)
        alter, size = attack.alteration(drive) if attack else None, None
        for frame in self.seeker.frames_between(drive, self._edges[drive.name], start, end):
            picture = frame.picture()
            if alter:
                picture = alter(picture, max(0, float(frame.time) - drive.start), frame.aspect)
            height = len(picture) + len(picture) % 2
            size = size or (2 * max(1, round(height * frame.aspect / 2)), height)
            yield np.asarray(Pillow.fromarray(picture).resize(size)), frame.length


def small_jpeg(picture: Image) -> str:
    small, file = Pillow.fromarray(picture), io.BytesIO()
    small.thumbnail((_SIDE, _SIDE))
    small.save(file, "jpeg", quality=_QUALITY, optimize=True)
    return data_url("jpeg", file.getvalue())
