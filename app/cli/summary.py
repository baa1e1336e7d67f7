"""Printing a run's results, a comparison of runs, and tables."""

from collections.abc import Sequence
from pathlib import Path

from rich.cells import cell_len

from cabinbench.bench.report.comparison import Comparison
from cabinbench.bench.report.findings import cautions_of, conclusion_of
from cabinbench.bench.report.flips import flips_in_words
from cabinbench.bench.report.slices import slice_tables, weakest_slice
from cabinbench.bench.report.tables import ReportTable
from cabinbench.bench.runs.folder import REPORT
from cabinbench.bench.runs.results import Results
from cabinbench.cli.messages import printable
from cabinbench.core.text import percent, span


def print_results(results: Results, out: Path) -> None:
    devices = {engine.name: engine.device for engine in results.engines}
    for clean in results.setups:
        print(printable(f"{results.model.name}: {clean.setup} on {devices[clean.engine]}"))
        print_table(results.summary_rows(clean.setup))
        print()
    print_tables(slice_tables(results))
    for line in filter(None, [weakest_slice(results), *flips_in_words(results)]):
        print(printable(line))
    for check in results.fired_checks:
        print(printable(f"Self-check fired on {check.setup}: {check.claim}. {check.detail}"))
    for judged in results.requirements:
        found = f"{percent(judged.value)} ({span(judged.interval)}) on {judged.setup}"
        print(printable(f"{judged.outcome.upper()}: {judged.text}: {found}. {judged.reason}"))
    conclusion = conclusion_of(results)
    print(printable(" ".join([conclusion.headline, *conclusion.details])))
    _print_footer(cautions_of(results), out / REPORT)


def print_comparison(comparison: Comparison, page: Path) -> None:
    for alert in comparison.alerts:
        print(printable(alert))
    print_tables(comparison.tables)
    _print_footer(comparison.notes, page)


def print_tables(tables: Sequence[ReportTable]) -> None:
    for table in tables:
        print(printable(table.title))
        print_table([table.header, *table.rows])
        print()


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """Print a header and its rows, without the columns that are empty.

    The first column is aligned left and the others right. No row is wrapped or cut, whatever the
    width of the terminal or the log.
    """
    columns = [[printable(cell) for cell in column] for column in zip(*rows, strict=True)]
    columns = [column for column in columns if any(column[1:])]
    widths = [max(map(cell_len, column)) for column in columns]
    for row in zip(*columns, strict=True):
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        others = (gap + cell for gap, cell in zip(gaps[1:], row[1:], strict=True))
        print("  ".join([row[0] + gaps[0], *others]).rstrip())


def _print_footer(notes: list[str], page: Path) -> None:
    for note in notes:
        print(printable(f"Note: {note}"))
    print(printable(f"Report: {page}"))
