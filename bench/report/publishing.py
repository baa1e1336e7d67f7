"""Writing the report and the table of verdicts into a run's folder."""

from pathlib import Path

from cabinbench.bench.report.clip_table import write_clip_table
from cabinbench.bench.report.page import render_report
from cabinbench.bench.runs.folder import REPORT, RESULTS, STREAMS, TABLE, FinishedRun, open_run
from cabinbench.bench.streams.results import FORMAT as STREAM_FORMAT
from cabinbench.bench.streams.results import StreamResults
from cabinbench.core.reading import read_stored
from cabinbench.core.writing import check_free, only_writer, safe_name, write_text


def write_pages(folder: Path, evaluated: FinishedRun) -> None:
    write_clip_table(folder / TABLE, evaluated.records)
    write_text(folder / REPORT, render_report(evaluated, streams_in(folder)))


def check_takes_streams(folder: Path) -> None:
    if not (folder / STREAMS).is_dir():
        check_free(folder, marker=RESULTS, what="finished cabinbench run")


def add_stream(folder: Path, results: StreamResults) -> None:
    """Beside whatever the folder holds, and into its report. The same result is kept only once."""
    check_takes_streams(folder)
    with only_writer(folder):
        evaluated = open_run(folder) if (folder / RESULTS).is_file() else None
        name = safe_name(results.title, results.model_dump_json(exclude={"finished"}))
        write_text(folder / STREAMS / f"{name}.json", results.model_dump_json(indent=2) + "\n")
        write_text(folder / REPORT, render_report(evaluated, streams_in(folder)))


def streams_in(folder: Path) -> list[StreamResults]:
    files = sorted((folder / STREAMS).glob("[!.]*.json"))
    return [read_stored(file, StreamResults, newest_format=STREAM_FORMAT) for file in files]
