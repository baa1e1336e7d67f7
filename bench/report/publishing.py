"""Writing the report and the table of verdicts into a run's folder."""

import csv
from pathlib import Path

from cabinbench.bench.report.page import render_report
from cabinbench.bench.runs.folder import REPORT, RESULTS, STREAMS, TABLE, FinishedRun, open_run
from cabinbench.bench.streams.results import FORMAT as STREAM_FORMAT
from cabinbench.bench.streams.results import StreamResults
from cabinbench.core.reading import read_stored
from cabinbench.core.text import safe_text
from cabinbench.core.writing import check_free, only_writer, safe_name, whole_file, write_text

_VERDICT_COLUMNS = (
    *("id", "path", "label", "group", "split", "condition", "defence", "engine", "status"),
    *("predicted", "alarm_probability", "queries", "queries_spent", "occluded_area"),
    *("largest_change", "l2_change", "smallest_eps", "saved", "reason", "seconds", "start"),
)


def write_pages(folder: Path, run: FinishedRun) -> None:
    """Write a run's `verdicts.csv` and `report.html` into its folder."""
    # Without the byte-order mark of utf-8-sig, Excel misreads accents.
    with (
        whole_file(folder / TABLE) as draft,
        draft.open("w", encoding="utf-8-sig", newline="") as file,
    ):
        table = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        table.writerow(_VERDICT_COLUMNS)
        for record in run.records:
            table.writerow(_spreadsheet_cell(getattr(record, key)) for key in _VERDICT_COLUMNS)
    write_text(folder / REPORT, render_report(run, read_streams(folder)))


def check_takes_streams(folder: Path) -> None:
    """Refuse a folder unless it is new, a finished run, or holds other streams' results."""
    if not (folder / STREAMS).is_dir():
        check_free(folder, marker=RESULTS, what="finished cabinbench run")


def add_stream(folder: Path, results: StreamResults) -> None:
    """Store a stream's results in the folder, and add them to its report.

    The file's name comes from its content, so the same result is kept only once.
    """
    check_takes_streams(folder)
    with only_writer(folder):
        run = open_run(folder) if (folder / RESULTS).is_file() else None
        name = safe_name(results.title, results.model_dump_json(exclude={"finished"}))
        write_text(folder / STREAMS / f"{name}.json", results.model_dump_json(indent=2) + "\n")
        write_text(folder / REPORT, render_report(run, read_streams(folder)))


def read_streams(folder: Path) -> list[StreamResults]:
    files = sorted((folder / STREAMS).glob("[!.]*.json"))
    return [read_stored(file, StreamResults, newest_format=STREAM_FORMAT) for file in files]


def _spreadsheet_cell(value: object) -> object:
    """Text that a spreadsheet would run as a formula gets a quote in front."""
    if not isinstance(value, str):
        return value
    is_formula = value.lstrip().startswith(("=", "+", "-", "@"))
    return ("'" if is_formula else "") + safe_text(value)
