"""Several models side by side, and what a reader must not conclude from that."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

from cabinbench.bench.report.comment_tables import comment_tables
from cabinbench.bench.report.evaluated import Entrant
from cabinbench.bench.report.in_vehicle_tables import detail_tables, overview_tables
from cabinbench.bench.report.tables import Cell, Table, accuracy_cell, name_cell, share
from cabinbench.bench.stats.intervals import difference_interval
from cabinbench.core.text import percent


@dataclass(frozen=True)
class Comparison:
    alerts: list[str]
    """Self-checks that fired, and requirements that weren't met."""
    notes: list[str]
    tables: list[Table]


def paper_tables(entrants: Sequence[Entrant]) -> list[Table]:
    """Those that say more than a run's own table of conditions."""
    return [table for table in (*detail_tables(entrants), *comment_tables(entrants)) if table.rows]


def compare(entrants: Sequence[Entrant]) -> Comparison:
    tables = [*overview_tables(entrants), *paper_tables(entrants), _others(entrants)]
    notes = [note for entrant in entrants for note in _floor(entrant)]
    notes += [_separation(first, second) for first, second in combinations(entrants, 2)]
    alerts = [alert for entrant in entrants for alert in _alerts(entrant)]
    return Comparison(alerts, notes, [table for table in tables if table.rows])


def _alerts(entrant: Entrant) -> Iterator[str]:
    results = entrant.run.results
    for check in results.fired_checks:
        if check.engine == entrant.engine:
            behind = f" behind {check.defence}" if check.defence else ""
            yield f"{entrant.name}{behind}: the self-check '{check.claim}' fired. {check.detail}"
    for judged in results.requirements:
        if judged.engine == entrant.engine and judged.outcome != "pass":
            yield f"{entrant.name}: {judged.outcome}: {judged.text}"


def _others(entrants: Sequence[Entrant]) -> Table:
    rows = [
        [
            Cell(entrant.name),
            name_cell(c),
            Cell(c.defence or "-"),
            accuracy_cell(c),
            share(c.fooling_rate, c.fooling_interval),
        ]
        for entrant in entrants
        for c in (*entrant.conditions(), *entrant.conditions(defended=True))
        if c.defence or c.access == "cabin" or c.kind in ("bsc", "patch")
    ]
    header = ["Model", "Condition", "Defence", "Accuracy", "Fooling rate"]
    return Table("Comments, cabin conditions and defences", header, rows)


def _floor(entrant: Entrant) -> Iterator[str]:
    data, interval = entrant.run.results.data, entrant.clean.accuracy_interval
    floor = max(data.labels.values()) / data.clips
    if interval and interval[0] <= floor and len(data.labels) > 1:
        yield (
            f"{entrant.name}: this data doesn't show that it beats always giving the commonest "
            f"label, which scores {percent(floor)}."
        )


def _separation(first: Entrant, second: Entrant) -> str:
    """Clip by clip, which is sharper than asking whether two intervals overlap."""
    one, other = (
        {(r.id, r.file_hash): r for r in entrant.records(entrant.clean) if r.predicted}
        for entrant in (first, second)
    )
    if not one or one.keys() != other.keys():
        return f"{first.name} and {second.name} were scored on different clips, and don't compare."
    keys = sorted(one)
    ours, theirs = ([side[key].status == "correct" for key in keys] for side in (one, other))
    low, high = difference_interval(ours, theirs, [one[key].group for key in keys])
    found = f"in clean accuracy (the difference is {100 * low:+.0f} to {100 * high:+.0f} points)"
    if low <= 0 <= high:
        return f"The data can't separate {first.name} from {second.name} {found}."
    return f"{first.name} is {'above' if low > 0 else 'below'} {second.name} {found}."
