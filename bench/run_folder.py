"""The files of a run, and reading them."""

import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from cabinbench.bench.report.clip_table import write_clip_table
from cabinbench.bench.report.evaluated import Evaluated
from cabinbench.bench.report.gallery import Examples
from cabinbench.bench.report.page import FRAME_MARK, MARK, render_report
from cabinbench.bench.results import FORMAT, ClipRecord, Results
from cabinbench.bench.streams.results import FORMAT as STREAM_FORMAT
from cabinbench.bench.streams.results import StreamResults
from cabinbench.core.errors import InputError
from cabinbench.core.reading import read_stored
from cabinbench.core.writing import (
    check_free,
    holds_mark,
    only_writer,
    safe_name,
    write_lines,
    write_text,
)

CLAIM, RESULTS, RECORDS, REPORT = "run.json", "results.json", "clips.jsonl", "report.html"
EXAMPLES, STREAMS, TABLE = "examples.json", "streams", "verdicts.csv"
CLIPS, NO_FRAMES = "clips", "no-frames"
_SAVED_CLIP = f"*-{'[0-9a-f]' * 10}.mkv"
_log = logging.getLogger(__name__)


class StoredExamples(BaseModel):
    format: int
    examples: Examples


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
    return results.format > 1 or not attacked or bool(read_examples(folder))


def remove_footage(folder: Path) -> None:
    """The examples, the saved clips, and any of our pages that show frames."""
    write_text(folder / NO_FRAMES, "cabinbench keeps no footage here while this file exists.\n")
    write_text(folder / EXAMPLES, StoredExamples(format=FORMAT, examples={}).model_dump_json())
    for page in folder.rglob("*.html"):
        if holds_mark(page, MARK) and FRAME_MARK.encode() in page.read_bytes():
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
        for record in records:
            record.forget_frames()
        write_records(folder, records)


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


def read_examples(folder: Path) -> Examples:
    if (folder / NO_FRAMES).exists() or not (folder / EXAMPLES).is_file():
        return {}
    return read_stored(folder / EXAMPLES, StoredExamples, newest_format=FORMAT).examples


def read_evaluated(folder: Path) -> Evaluated:
    return Evaluated(*read_finished(folder), read_examples(folder))


def write_pages(folder: Path, evaluated: Evaluated) -> None:
    write_clip_table(folder / TABLE, evaluated.records)
    write_text(folder / REPORT, render_report(evaluated, streams_in(folder)))


def check_takes_streams(folder: Path) -> None:
    if not (folder / STREAMS).is_dir():
        check_free(folder, marker=RESULTS, what="finished cabinbench run")


def add_stream(folder: Path, results: StreamResults) -> None:
    """Beside whatever the folder holds, and into its report. The same result is kept only once."""
    check_takes_streams(folder)
    with only_writer(folder):
        evaluated = read_evaluated(folder) if (folder / RESULTS).is_file() else None
        name = safe_name(results.title, results.model_dump_json(exclude={"finished"}))
        write_text(folder / STREAMS / f"{name}.json", results.model_dump_json(indent=2) + "\n")
        write_text(folder / REPORT, render_report(evaluated, streams_in(folder)))


def streams_in(folder: Path) -> list[StreamResults]:
    files = sorted((folder / STREAMS).glob("[!.]*.json"))
    return [read_stored(file, StreamResults, newest_format=STREAM_FORMAT) for file in files]
