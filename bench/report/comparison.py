"""Several models side by side, and what a reader must not conclude from that."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

from cabinbench.bench.report.evaluated import EvaluatedEngine
from cabinbench.bench.report.paper_tables import OVERLAYS, Engines, detail_tables, overview_tables
from cabinbench.bench.report.tables import ReportTable, accuracy_cell, name_cell, rate_cell
from cabinbench.bench.stats.intervals import difference_interval
from cabinbench.core.text import percent


@dataclass(frozen=True)
class Comparison:
    """The tables that put engines side by side, and the sentences that go with them."""

    alerts: list[str]
    """Self-checks that fired, and requirements that weren't met."""
    notes: list[str]
    """What the data does and doesn't show about their clean accuracy."""
    tables: list[ReportTable]


def compare_engines(engines: Engines) -> Comparison:
    tables = [*overview_tables(engines), *detail_tables(engines), _other_conditions(engines)]
    notes = [note for engine in engines for note in _note_if_like_guessing(engine)]
    notes += [_describe_difference(a, b) for a, b in combinations(engines, 2) if a.alarm == b.alarm]
    alerts = [alert for engine in engines for alert in _alerts(engine)]
    return Comparison(alerts, notes, [table for table in tables if table.rows])


def _alerts(engine: EvaluatedEngine) -> Iterator[str]:
    for check in engine.run.results.fired_checks:
        if check.engine == engine.engine:
            behind = f" behind {check.defence}" if check.defence else ""
            yield f"{engine.name}{behind}: the self-check '{check.claim}' fired. {check.detail}"
    for requirement in engine.run.results.requirements:
        if requirement.engine == engine.engine and requirement.outcome != "pass":
            yield f"{engine.name}: {requirement.outcome}: {requirement.text}"


def _other_conditions(engines: Engines) -> ReportTable:
    header = ["Model", "Condition", "Defence", "Accuracy", "Fooling rate"]
    table = ReportTable("Comments, cabin conditions and defences", header)
    for engine in engines:
        for condition in engine.undefended + engine.defended:
            if condition.defence or condition.access == "cabin" or condition.kind in OVERLAYS:
                figures = accuracy_cell(condition), rate_cell(condition.fooling)
                table.add_row(engine.name, name_cell(condition), condition.defence or "-", *figures)
    return table


def _note_if_like_guessing(engine: EvaluatedEngine) -> Iterator[str]:
    data, interval = engine.run.results.data, engine.clean.accuracy_interval
    guessing = max(data.labels.values()) / data.clips
    if interval and interval[0] <= guessing and len(data.labels) > 1:
        yield (
            f"{engine.name}: this data doesn't show that it beats always giving the commonest "
            f"label, which scores {percent(guessing)}."
        )


def _describe_difference(first: EvaluatedEngine, second: EvaluatedEngine) -> str:
    """Compare clean accuracy clip by clip, which is sharper than asking if intervals overlap."""
    ours, theirs = (
        {(r.id, r.file_hash): r for r in engine.run.records_of(engine.clean) if r.predicted}
        for engine in (first, second)
    )
    if not ours or ours.keys() != theirs.keys():
        return f"{first.name} and {second.name} were scored on different clips, and don't compare."
    clips = sorted(ours)
    right = [[side[clip].status == "correct" for clip in clips] for side in (ours, theirs)]
    low, high = difference_interval(right[0], right[1], [ours[clip].group for clip in clips])
    found = f"in clean accuracy (the difference is {100 * low:+.0f} to {100 * high:+.0f} points)"
    if low <= 0 <= high:
        return f"The data can't separate {first.name} from {second.name} {found}."
    return f"{first.name} is {'above' if low > 0 else 'below'} {second.name} {found}."
