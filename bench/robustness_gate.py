"""Whether a candidate's run is less robust than its baseline's, clip by clip."""

from cabinbench.bench.findings import counted
from cabinbench.bench.intervals import difference_interval
from cabinbench.bench.report.evaluated import Entrant, Evaluated
from cabinbench.bench.results import Condition, Results
from cabinbench.bench.timing.budgets import decide
from cabinbench.bench.timing.results import Gate
from cabinbench.core.errors import InputError, some_of


def gates_for_runs(baseline: Evaluated, candidate: Evaluated, margin: float) -> list[Gate]:
    """One for each of the baseline's conditions. `margin` is a share of the clips."""
    if _clips_of(baseline) != _clips_of(candidate):
        raise InputError("these runs judged different clips or labels; evaluate both on the same")
    gates = []
    for condition in baseline.results.conditions:
        name = " ".join(
            filter(
                None,
                [condition.name, f"on {condition.setup}" if baseline.results.setups[1:] else ""],
            )
        )
        same = _counterpart(condition, baseline.results, candidate.results)
        if same is None:
            gates.append(
                Gate(name=name, outcome="inconclusive", detail="The candidate's run lacks it.")
            )
            continue
        before, after = (
            {
                r.id: r
                for r in Entrant("", run, own.engine).records(own)
                if r.predicted and own.clips
            }
            for run, own in ((baseline, condition), (candidate, same))
        )
        ids = sorted(before.keys() & after.keys())
        if not ids:
            gates.append(
                Gate(name=name, outcome="inconclusive", detail="No clip was scored in both.")
            )
            continue
        was, now = (
            [side[key].predicted == side[key].label for key in ids] for side in (before, after)
        )
        gate = _gate(name, ids, was, now, [before[key].group for key in ids], margin)
        in_doubt = any(check.setup == same.setup for check in candidate.results.fired_checks)
        if gate.outcome == "pass" and (same.unscored or condition.unscored or in_doubt):
            gate.outcome = "inconclusive"
            gate.detail += " A self-check fired." if in_doubt else " Some clips went unscored."
        gates.append(gate)
    return gates


def _gate(
    name: str, ids: list[str], was: list[bool], now: list[bool], groups: list[str], margin: float
) -> Gate:
    lost = [key for key, before, after in zip(ids, was, now, strict=True) if before and not after]
    low, high = difference_interval(was, now, groups)
    detail = f"Right on {sum(was)} of {len(ids)} clips before, and {sum(now)} now; "
    worse = f"{counted(len(lost), 'clip')} got worse: {some_of(lost)}."
    loss = f"The loss is {100 * low:+.0f} to {100 * high:+.0f} points"
    detail += f"{worse} {loss}, and {100 * margin:+g} is allowed." if lost else "none got worse."
    return Gate(
        name=name,
        outcome=decide(low, high, margin) if lost else "pass",
        detail=detail,
        value=(sum(was) - sum(now)) / len(ids),
        interval=(low, high),
        limit=margin,
    )


def _counterpart(condition: Condition, baseline: Results, candidate: Results) -> Condition | None:
    """On the engine of the same name, unless each run has only one."""
    any_engine = len(baseline.engines) == len(candidate.engines) == 1
    for other in candidate.conditions:
        is_same = (other.name, other.defence) == (condition.name, condition.defence)
        # Clips that were made for other weights, or not searched afresh, are no equal test.
        equal = other.crafted_earlier == condition.crafted_earlier or other.access != "black-box"
        if is_same and equal and (any_engine or other.engine == condition.engine):
            return other
    return None


def _clips_of(run: Evaluated) -> set[tuple[str, str, str]]:
    return {(record.id, record.file_hash, record.label) for record in run.records}
