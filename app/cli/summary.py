"""Results as text."""

from collections.abc import Sequence
from pathlib import Path

from rich.cells import cell_len

from cabinbench.bench.report.comparison import Comparison
from cabinbench.bench.report.findings import fraction, verdict_of
from cabinbench.bench.report.tables import Table
from cabinbench.bench.runs.folder import REPORT
from cabinbench.bench.runs.results import Condition, Latency, Results, setup_name
from cabinbench.cli.messages import printable
from cabinbench.core.text import percent, span


def print_results(results: Results, out: Path) -> None:
    header = ["condition", "accuracy", "95% interval", "drop", "F1", "fooled"]
    header += ["missed", "false", "transfer", "replayed", "queries", "p50 ms", "p99 ms"]
    for engine in results.engines:
        timed = {None: engine.latency_ms} | {d.name: d.latency_ms for d in engine.defences}
        for defence, latency in timed.items():
            setup = setup_name(engine.name, defence)
            print(printable(f"{results.model.name}: {setup} on {engine.device}"))
            print_table([header, *(_row(condition, latency) for condition in results.under(setup))])
            print()
    for check in results.fired_checks:
        print(printable(f"Self-check fired on {check.setup}: {check.claim}. {check.detail}"))
    for judged in results.requirements:
        found = f"{percent(judged.value)} ({span(judged.interval)}) on {judged.setup}"
        print(printable(f"{judged.outcome.upper()}: {judged.text}: {found}. {judged.reason}"))
    verdict = verdict_of(results)
    print(printable(" ".join([verdict.headline, *verdict.details])))
    for caution in verdict.cautions:
        print(printable(f"Note: {caution}"))
    print(printable(f"Report: {out / REPORT}"))


def print_comparison(comparison: Comparison, page: Path) -> None:
    for alert in comparison.alerts:
        print(printable(alert))
    print_tables(comparison.tables)
    for note in comparison.notes:
        print(printable(f"Note: {note}"))
    print(printable(f"Report: {page}"))


def print_tables(tables: Sequence[Table]) -> None:
    for table in tables:
        print(table.title)
        print_table([table.header, *([str(cell) for cell in row] for row in table.rows)])
        print()


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Never wrapped or cut, whatever the width of the terminal or the log."""
    columns = [[printable(cell) for cell in column] for column in zip(*rows, strict=True)]
    columns = [column for column in columns if any(column[1:])]
    widths = [max(map(cell_len, column)) for column in columns]
    for first, *others in zip(*columns, strict=True):
        gaps = (
            " " * (w - cell_len(cell)) + cell for cell, w in zip(others, widths[1:], strict=True)
        )
        print("  ".join([first + " " * (widths[0] - cell_len(first)), *gaps]).rstrip())


def _row(condition: Condition, latency: Latency) -> list[str]:
    is_clean = condition.attacked is None
    drop = condition.accuracy_drop
    return [
        condition.name,
        percent(condition.accuracy),
        span(condition.accuracy_interval),
        "" if drop is None else f"{100 * drop:.0f} pt",
        number(condition.f1_weighted, ".2f"),
        "" if is_clean else f"{condition.fooled}/{condition.attacked}",
        fraction(condition.missed_alarms),
        fraction(condition.false_alarms),
        fraction(condition.transfer),
        fraction(condition.replayed),
        number(condition.mean_queries, ".0f"),
        number(latency.p50 if is_clean else None, ".2f"),
        number(latency.p99 if is_clean else None, ".2f"),
    ]


def number(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)
