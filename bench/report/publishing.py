"""Writing the report and the table of verdicts into a run's folder."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel

from cabinbench.bench.report.page import render_report
from cabinbench.bench.runs.folder import (
    CLAIM,
    REPORT,
    RESULTS,
    STREAMS,
    TABLE,
    THUMBNAILS,
    TRACES,
    FinishedRun,
    forget_saved_clips,
    keeps_frames,
    open_run,
    remove_footage,
)
from cabinbench.bench.streams.results import FORMAT as STREAM_FORMAT
from cabinbench.bench.streams.results import StreamResults, Thumbnail
from cabinbench.core.reading import read_stored
from cabinbench.core.text import spreadsheet_cell
from cabinbench.core.writing import check_free, only_writer, safe_name, whole_file, write_text

_VERDICT_COLUMNS = (
    *("id", "path", "label", "group", "split", "condition", "defence", "engine", "status"),
    *("predicted", "alarm_probability", "queries", "queries_spent", "occluded_area"),
    *("largest_change", "l2_change", "smallest_eps", "saved", "reason", "seconds", "start"),
)
_TRACES_MARK = "README.txt"


class _StoredThumbnails(BaseModel):
    format: int
    thumbnails: list[Thumbnail]


def write_pages(folder: Path, run: FinishedRun) -> None:
    """Write a run's `verdicts.csv` and `report.html` into its folder."""
    # Without the byte-order mark of utf-8-sig, Excel misreads accents.
    with (
        whole_file(folder / TABLE) as draft,
        draft.open("w", encoding="utf-8-sig", newline="") as file,
    ):
        table = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        ours = (*_VERDICT_COLUMNS, *["alarm"] * run.results.model.has_several_alarms)
        theirs = list(dict.fromkeys(name for record in run.records for name in record.columns))
        names = (f"{name} (listed)" if name in ours else name for name in theirs)
        table.writerow(map(spreadsheet_cell, (*ours, *names)))
        for record in run.records:
            cells = [getattr(record, key) for key in ours] + [*map(record.columns.get, theirs)]
            table.writerow(map(spreadsheet_cell, cells))
    write_text(folder / REPORT, render_report(run, read_streams(folder)))


def check_takes_streams(folder: Path) -> None:
    """Refuse a folder unless it is new, a finished run, or holds other streams' results."""
    if not ((folder / STREAMS).is_dir() or (folder / TRACES / _TRACES_MARK).is_file()):
        check_free(folder, marker=RESULTS, what="finished cabinbench run")


@contextmanager
def playing_into(folder: Path, *, frames: bool) -> Iterator[None]:
    """Take the folder for a round trip, in such a way that a later one can carry on there."""
    with only_writer(folder):
        write_text(
            folder / TRACES / _TRACES_MARK, "cabinbench round-trip keeps its verdicts here.\n"
        )
        if not frames and keeps_frames(folder):
            remove_footage(folder)
            if (folder / RESULTS).is_file():
                forget_saved_clips(folder)
        yield


def add_stream(folder: Path, results: StreamResults) -> None:
    """Store a stream's results in the folder, and add them to its report.

    The file's name comes from its content, so the same result is kept only once.
    """
    check_takes_streams(folder)
    with only_writer(folder):
        name = safe_name(results.title, results.model_dump_json(exclude={"finished"})) + ".json"
        if results.thumbnails and keeps_frames(folder):
            stored = _StoredThumbnails(format=STREAM_FORMAT, thumbnails=results.thumbnails)
            write_text(folder / THUMBNAILS / name, stored.model_dump_json())
        write_text(folder / STREAMS / name, results.model_dump_json(indent=2) + "\n")
        run = open_run(folder) if (folder / RESULTS).is_file() else None
        write_text(folder / REPORT, render_report(run, read_streams(folder)))


def read_streams(folder: Path, *, frames: bool = True) -> list[StreamResults]:
    """From the oldest to the newest."""
    found = []
    for file in sorted((folder / STREAMS).glob("[!.]*.json"), key=lambda f: f.stat().st_mtime_ns):
        found.append(read_stored(file, StreamResults, newest_format=STREAM_FORMAT))
        if frames and (folder / THUMBNAILS / file.name).is_file() and keeps_frames(folder):
            pictures = folder / THUMBNAILS / file.name
            stored = read_stored(pictures, _StoredThumbnails, newest_format=STREAM_FORMAT)
            found[-1].thumbnails = stored.thumbnails
    return sorted(found, key=lambda results: datetime.fromisoformat(results.finished))


def newest_round_trip(folder: Path) -> StreamResults | None:
    trips = [results for results in read_streams(folder, frames=False) if results.conditions]
    return trips[-1] if trips else None


def holds_streams_alone(folder: Path) -> bool:
    return (folder / STREAMS).is_dir() and not (folder / CLAIM).exists()


def write_stream_report(folder: Path, page: Path, *, frames: bool) -> None:
    """For a folder with no evaluation. Its own page without `frames` removes them for good."""
    with only_writer(folder):
        if not frames and page.resolve() == (folder / REPORT).resolve():
            remove_footage(folder)
        write_text(page, render_report(None, read_streams(folder, frames=frames)))
