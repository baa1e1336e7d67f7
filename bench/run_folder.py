"""The folder that a run is written to."""

import json
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from pydantic import BaseModel, ValidationError

from cabinbench.bench.report.evaluated import Evaluated
from cabinbench.bench.report.gallery import Examples
from cabinbench.bench.report.page import render_report
from cabinbench.bench.results import FORMAT, ClipRecord, Hashes, Results
from cabinbench.bench.streams.results import FORMAT as STREAM_FORMAT
from cabinbench.bench.streams.results import StreamResults
from cabinbench.core.description import ClipShape
from cabinbench.core.encoding import write_lossless
from cabinbench.core.errors import InputError
from cabinbench.core.protocols import Clip
from cabinbench.core.reading import read_stored, read_text
from cabinbench.core.writing import check_free, safe_name, write_text

CLAIM, RESULTS, RECORDS, REPORT = "run.json", "results.json", "clips.jsonl", "report.html"
EXAMPLES, STREAMS = "examples.json", "streams"


class _Claim(BaseModel):
    format: int
    hashes: Hashes


class _Examples(BaseModel):
    format: int
    examples: Examples


def _read_records(folder: Path) -> list[ClipRecord]:
    records = []
    for number, line in enumerate(read_text(folder / RECORDS).split("\n"), start=1):
        try:
            records += [ClipRecord.model_validate_json(line)] if line.strip() else []
        except ValidationError:
            raise InputError(f"{folder / RECORDS}, line {number} is damaged") from None
    return records


def read_finished(folder: Path) -> tuple[Results, list[ClipRecord]]:
    if not (folder / RESULTS).is_file():
        raise InputError(f"{folder} has no {RESULTS}; give a finished run")
    results = read_stored(folder / RESULTS, Results, newest_format=FORMAT)
    records, expected = _read_records(folder), results.data.clips * len(results.conditions)
    if len(records) != expected:
        raise InputError(
            f"{folder / RECORDS} has {len(records)} of its {expected} lines; copy it again"
        )
    return results, records


def read_evaluated(folder: Path) -> Evaluated:
    finished, examples = read_finished(folder), {}
    if (folder / EXAMPLES).is_file():
        examples = read_stored(folder / EXAMPLES, _Examples, newest_format=FORMAT).examples
    return Evaluated(*finished, examples)


def check_takes_streams(folder: Path) -> None:
    if not (folder / STREAMS).is_dir():
        check_free(folder, marker=RESULTS, what="finished cabinbench run")


def add_stream(folder: Path, results: StreamResults) -> None:
    """Beside whatever the folder holds, and into its report. The same result is kept only once."""
    check_takes_streams(folder)
    evaluated = read_evaluated(folder) if (folder / RESULTS).is_file() else None
    name = safe_name(results.title, results.model_dump_json(exclude={"finished"}))
    write_text(folder / STREAMS / f"{name}.json", results.model_dump_json(indent=2) + "\n")
    write_text(folder / REPORT, render_report(evaluated, streams_in(folder)))


def streams_in(folder: Path) -> list[StreamResults]:
    files = sorted((folder / STREAMS).glob("[!.]*.json"))
    return [read_stored(file, StreamResults, newest_format=STREAM_FORMAT) for file in files]


class RunFolder:
    """Writes only to a folder that is new, empty, or holds this same run."""

    def __init__(self, path: Path) -> None:
        check_free(path, marker=CLAIM, what="cabinbench run")
        self.path = path

    def claim(self, hashes: Hashes) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            with (self.path / CLAIM).open("x", encoding="utf-8") as file:
                file.write(_Claim(format=FORMAT, hashes=hashes).model_dump_json(indent=2))
        except FileExistsError:
            held = read_stored(self.path / CLAIM, _Claim, newest_format=FORMAT).hashes
            changed = [name for name, value in hashes if value != getattr(held, name)]
            if changed:
                raise InputError(
                    f"{self.path} holds another run (different {' and '.join(changed)}); "
                    "give --out a new folder"
                ) from None

    def release_if_unused(self) -> None:
        """After a failure, so that the mended command isn't refused as another run."""
        if [item.name for item in self.path.iterdir()] == [CLAIM]:
            (self.path / CLAIM).unlink()

    def save_clip(self, clip: Clip, shape: ClipShape, *, clip_id: str, under: Sequence[str]) -> str:
        """Returns the path from the run folder."""
        name = safe_name(PurePosixPath(clip_id).stem, clip_id)
        relative = PurePosixPath("clips", *(safe_name(part, part) for part in under), name)
        write_lossless(self.path / f"{relative}.mkv", clip, shape)
        return f"{relative}.mkv"

    def finish(self, results: Results, records: Sequence[ClipRecord], examples: Examples) -> None:
        """`results.json` comes last, so a folder that has it is whole."""
        lines = (json.dumps(record.model_dump(), ensure_ascii=False) + "\n" for record in records)
        write_text(self.path / RECORDS, "".join(lines))
        write_text(
            self.path / EXAMPLES, _Examples(format=FORMAT, examples=examples).model_dump_json()
        )
        report = render_report(Evaluated(results, records, examples), streams_in(self.path))
        write_text(self.path / REPORT, report)
        stored = results.model_dump(mode="json", exclude_unset=True)
        write_text(self.path / RESULTS, json.dumps(stored, indent=2, ensure_ascii=False) + "\n")
