"""The files of a run, and reading them."""

import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import BaseModel, ValidationError

from cabinbench.bench.runs.records import ClipRecord
from cabinbench.bench.runs.results import FORMAT, PLAIN_FORMAT, Condition, Results, of_alarm
from cabinbench.core.errors import InputError
from cabinbench.core.reading import read_stored
from cabinbench.core.writing import (
    holds_mark,
    write_lines,
    write_text,
)

CLAIM, RESULTS, RECORDS, REPORT = "run.json", "results.json", "clips.jsonl", "report.html"
EXAMPLES, STREAMS, TABLE = "examples.json", "streams", "verdicts.csv"
CLIPS, NO_FRAMES = "clips", "no-frames"
TRACES, THUMBNAILS = "drives", "drives/thumbnails"
MARK = "cabinbench report</title>"
FRAME_MARKS = (b"data:image/png", b"data:image/jpeg")
"""What only a page that shows footage holds."""
_SAVED_CLIP = f"*-{'[0-9a-f]' * 10}.mkv"
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Example:
    clean: ClipRecord
    attacked: ClipRecord
    frames: list[int]
    gain: int
    """What the difference is multiplied by, to make it visible."""
    clean_images: list[str]
    attacked_images: list[str]
    difference_images: list[str]
    more: dict[str, str] = field(default_factory=dict)
    """Further pictures, by caption."""

    @property
    def size(self) -> int:
        shown = (
            self.clean_images,
            self.attacked_images,
            self.difference_images,
            self.more.values(),
        )
        return sum(len(picture) for part in shown for picture in part)


Examples = dict[str, list[Example]]
"""By attack."""


@dataclass(frozen=True)
class FinishedRun:
    """All that a run's folder holds, but for its saved clips."""

    results: Results
    records: Sequence[ClipRecord]
    examples: Examples
    stills: dict[str, str] = field(default_factory=dict)
    """A frame of each of the worst clips, by the clip's `key`."""

    def _repr_html_(self) -> str:
        return self.results._repr_html_()

    def records_of(self, condition: Condition) -> list[ClipRecord]:
        key = condition.key
        return [record for record in self.records if record.key == key]

    def without_frames(self) -> "FinishedRun":
        return replace(self, examples={}, stills={})

    def by_alarm(self) -> "dict[str | None, FinishedRun]":
        """As `Results.by_alarm`, with the records and the examples of each alarm."""
        return {
            alarm: self._for_alarm(alarm, results) if alarm else self
            for alarm, results in self.results.by_alarm().items()
        }

    def _for_alarm(self, alarm: str, results: Results) -> "FinishedRun":
        examples = {
            spec: own
            for spec, shown in self.examples.items()
            if (own := [example for example in shown if example.attacked.alarm == alarm])
        }
        return FinishedRun(results, of_alarm(self.records, alarm), examples, self.stills)


class StoredExamples(BaseModel):
    format: int = PLAIN_FORMAT
    examples: Examples = {}
    stills: dict[str, str] = {}


def read_records(folder: Path) -> Iterator[ClipRecord]:
    with (folder / RECORDS).open("rb") as lines:
        for number, line in enumerate(lines, start=1):
            try:
                if line.strip():
                    yield ClipRecord.model_validate_json(line)
            except ValidationError:
                raise InputError(f"{folder / RECORDS}, line {number} is damaged") from None


def write_records(folder: Path, records: Iterable[ClipRecord]) -> None:
    lines = (json.dumps(record.model_dump(), ensure_ascii=False) + "\n" for record in records)
    write_lines(folder / RECORDS, lines)


def keeps_frames(folder: Path) -> bool:
    """False from the moment that any command on this run is given `--no-frames`."""
    if (folder / NO_FRAMES).exists():
        return False
    if not all((folder / name).is_file() for name in (RESULTS, EXAMPLES)):
        return True
    # Format 1 had no marker, but only `--no-frames` left its attacks with no example.
    results = read_stored(folder / RESULTS, Results, newest_format=FORMAT)
    attacked = any(attack.attacked and not attack.defence for attack in results.attacks)
    return results.format > 1 or not attacked or bool(read_pictures(folder).examples)


def remove_footage(folder: Path) -> None:
    """The examples, the thumbnails, the saved clips, and any of our pages that show frames."""
    write_text(folder / NO_FRAMES, "cabinbench keeps no footage here while this file exists.\n")
    write_text(folder / EXAMPLES, StoredExamples().model_dump_json())
    for thumbnails in (folder / THUMBNAILS).glob("*.json"):
        thumbnails.unlink()
    for page in folder.rglob("*.html"):
        if holds_mark(page, MARK) and any(map(page.read_bytes().__contains__, FRAME_MARKS)):
            page.unlink()
    if saved := list((folder / CLIPS).rglob(_SAVED_CLIP)):
        _log.warning("removing the %d saved clips in %s", len(saved), folder / CLIPS)
    for clip in saved:
        clip.unlink()
    for inner in sorted((folder / CLIPS).glob("**"), reverse=True):
        with suppress(OSError):  # it holds something of the user's
            inner.rmdir()


def forget_saved_clips(folder: Path) -> None:
    records = list(read_records(folder))
    if any(record.original for record in records):
        write_records(folder, (record.without_frames() for record in records))


def read_finished(folder: Path) -> tuple[Results, list[ClipRecord]]:
    for name in (RESULTS, RECORDS):
        if not (folder / name).is_file():
            raise InputError(f"{folder} has no {name}; give a finished run")
    results = read_stored(folder / RESULTS, Results, newest_format=FORMAT)
    # Others are of an attack that was being added when its command was stopped.
    finished = {(condition.name, condition.defence) for condition in results.conditions}
    records = [r for r in read_records(folder) if (r.condition, r.defence) in finished]
    if len(records) != (expected := results.data.clips * len(results.conditions)):
        raise InputError(
            f"{folder / RECORDS} has {len(records)} of its {expected} lines; copy it again"
        )
    return results, records


def read_pictures(folder: Path) -> StoredExamples:
    if (folder / NO_FRAMES).exists() or not (folder / EXAMPLES).is_file():
        return StoredExamples()
    return read_stored(folder / EXAMPLES, StoredExamples, newest_format=FORMAT)


def open_run(run: str | Path) -> FinishedRun:
    """Read the folder that `evaluate` wrote. It runs no code, and needs no model or video."""
    folder = Path(run)
    results, records = read_finished(folder)
    pictures = read_pictures(folder)
    return FinishedRun(results, records, pictures.examples, pictures.stills)
