"""A run's figures by slice as tables, and its weakest slice in words."""

from collections.abc import Iterator, Sequence

from cabinbench.bench.report.tables import Cell, ReportTable, accuracy_cell, f1_cell, rate_cell
from cabinbench.bench.runs.results import CLEAN, WORST_CASE, Condition, Results, WeakSlice
from cabinbench.core.text import counted, percent

_EMPTY = "(empty)"


def weakest_slice(results: Results) -> str | None:
    """One or two sentences, or None for a run that isn't sliced."""
    if not results.by:
        return None
    if not results.weak_slices:
        return (
            f"No slice by {' or '.join(results.by)} is worse than the rest by more than chance "
            "explains. A small one may still be weak; see its interval."
        )
    weak = results.weak_slices[0]
    under = {CLEAN: "with no attack", WORST_CASE: "under the worst attack"}.get(
        weak.condition, f"under {weak.condition}"
    )
    where = f", on {weak.setup}" if results.setups[1:] else ""
    others = [
        name for name in dict.fromkeys(map(_name, results.weak_slices)) if name != _name(weak)
    ]
    return (
        f"The weakest slice is {_name(weak)}: {weak.figure} on {weak.rate.count} of its "
        f"{counted(weak.rate.of, 'clip')} ({percent(weak.rate.rate)}) {under}{where}, against "
        f"{percent(weak.rest.rate)} of the rest."
    ) + (f" Also clearly worse than the rest: {', '.join(others)}." if others else "")


def slice_tables(results: Results) -> list[ReportTable]:
    """For each column and setup: clean, and under each clip's worst attack."""
    return [
        table
        for clean in results.setups
        for table in _tables(results, results.clean_and_worst(clean.setup))
    ]


def slice_tables_by_attack(results: Results) -> list[ReportTable]:
    """The same for each attack, where the worst case is over several."""
    return [
        table
        for worst in results.worst_case
        for table in _tables(results, [a for a in results.attacks if a.setup == worst.setup])
    ]


def _tables(results: Results, conditions: Sequence[Condition]) -> Iterator[ReportTable]:
    has_alarm, has_attack = bool(results.model.alarms), conditions[-1].name != CLEAN
    for column in results.by:
        title = f"By {column}" + (f", on {conditions[0].setup}" if results.setups[1:] else "")
        header = [column, "Condition", "Clips", "Accuracy", "Weighted F1"]
        header += ["Fooling rate"] * has_attack + ["Missed alarms", "False alarms"] * has_alarm
        table = ReportTable(title, header)
        for own in (own for c in conditions for own in c.slices if own.column == column):
            is_weak = any(
                (weak.column, weak.value, weak.condition, weak.setup)
                == (column, own.value, own.name, own.setup)
                for weak in results.weak_slices
            )
            unscored = sum(own.unscored.values())
            table.add_row(
                Cell(own.value or _EMPTY, "weak" if is_weak else ""),
                own.name,
                Cell(str(own.clips), f"{unscored} unscored" if unscored else ""),
                accuracy_cell(own),
                f1_cell(own),
                *[rate_cell(own.fooling)] * has_attack,
                *[rate_cell(own.missed_alarms), rate_cell(own.false_alarms)] * has_alarm,
            )
        yield table


def _name(weak: WeakSlice) -> str:
    return f"{weak.column}={weak.value or _EMPTY}"
