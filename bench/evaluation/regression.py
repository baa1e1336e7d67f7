"""Whether a candidate's run is less robust than its baseline's, clip by clip."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cabinbench.bench.runs.folder import FinishedRun
from cabinbench.bench.runs.results import ClipRecord, Condition, Results
from cabinbench.bench.stats.intervals import difference_interval
from cabinbench.bench.timing.budgets import decide
from cabinbench.bench.timing.results import Gate
from cabinbench.core.errors import InputError, some_of
from cabinbench.core.text import counted


class _Pair(NamedTuple):
    """One clip's record in each run."""

    before: ClipRecord
    after: ClipRecord


def gates_for_runs(baseline: FinishedRun, candidate: FinishedRun, margin: float) -> list[Gate]:
    """For each of the baseline's conditions. `margin` is a share of a gate's clips."""
    _check_comparable(baseline, candidate)
    gates = []
    for condition in baseline.results.conditions:
        name = condition.name + (f" on {condition.setup}" if baseline.results.setups[1:] else "")
        same = _counterpart(condition, baseline.results, candidate.results)
        pairs = _pairs(baseline, condition, candidate, same) if same else []
        if not (same and pairs):
            detail = "No clip was scored in both." if same else "The candidate's run lacks it."
            gates.append(Gate(name=name, outcome="inconclusive", detail=detail))
            continue
        doubt = "Some clips went unscored." if same.unscored or condition.unscored else None
        if any(check.setup == same.setup for check in candidate.results.fired_checks):
            doubt = "A self-check fired."
        independent = baseline.results.independent or candidate.results.independent
        for gate in _gates(name, pairs, baseline.results.model.alarm, margin, independent):
            if gate.outcome == "pass" and doubt:
                gate.outcome, gate.detail = "inconclusive", f"{gate.detail} {doubt}"
            gates.append(gate)
    return gates


def _gates(
    name: str, pairs: Sequence[_Pair], alarm: str | None, margin: float, independent: bool
) -> Iterator[Gate]:
    """Accuracy would hide the loss of a rare class, so the classes are gated apart too."""

    def gate(title: str, own: Sequence[_Pair], *, alarm_only: bool = False) -> Gate:
        was, now = (
            [r.predicted != alarm if alarm_only else r.predicted == r.label for r in side]
            for side in zip(*own, strict=True)
        )
        return _gate(title, own, was, now, margin, independent)

    yield gate(name, pairs)
    for label in sorted({pair.before.label for pair in pairs}):
        own = [pair for pair in pairs if pair.before.label == label]
        if label == alarm:
            yield gate(f"{name}: missed alarms", own)
        elif (
            not alarm and ((recall := gate(f"{name}: recall of {label}", own)).value or 0) > margin
        ):
            yield recall
    if alarm and (quiet := [pair for pair in pairs if pair.before.label != alarm]):
        yield gate(f"{name}: false alarms", quiet, alarm_only=True)


def _gate(
    name: str,
    pairs: Sequence[_Pair],
    was: Sequence[bool],
    now: Sequence[bool],
    margin: float,
    independent: bool,
) -> Gate:
    lost = [p.after.id for p, old, new in zip(pairs, was, now, strict=True) if old and not new]
    low, high = difference_interval(was, now, [pair.after.group for pair in pairs])
    outcome = decide(low, high, margin) if lost else "pass"
    if lost[1:] and len(lost) == len(pairs) and margin < 1:  # however few, it has lost them all
        outcome = "fail"
    detail = f"Right on {sum(was)} of {len(pairs)} clips before, and {sum(now)} now; "
    worse = f"{counted(len(lost), 'clip')} got worse: {some_of(lost)}."
    loss = f"The loss is {100 * low:+.0f} to {100 * high:+.0f} points"
    detail += f"{worse} {loss}, and {100 * margin:+g} is allowed." if lost else "none got worse."
    if lost and outcome == "pass" and not (independent or all(p.after.grouped for p in pairs)):
        outcome = "inconclusive"
        detail += " But the data names no groups, so that range may be too narrow."
    return Gate(
        name=name,
        outcome=outcome,
        detail=detail,
        value=(sum(was) - sum(now)) / len(pairs),
        interval=(low, high),
        limit=margin,
    )


def _pairs(
    baseline: FinishedRun, old: Condition, candidate: FinishedRun, new: Condition
) -> list[_Pair]:
    before, after = (
        {r.id: r for r in run.records_of(own) if r.predicted and own.clips}
        for run, own in ((baseline, old), (candidate, new))
    )
    return [_Pair(before[key], after[key]) for key in sorted(before.keys() & after.keys())]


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


def _check_comparable(*runs: FinishedRun) -> None:
    first, second = ({(r.id, r.file_hash, r.label) for r in run.records} for run in runs)
    if first != second:
        raise InputError("these runs judged different clips or labels; evaluate both on the same")
    if any(run.results.format == 1 and run.results.model.output == "sigmoid" for run in runs):
        raise InputError(
            "one of these runs is from an earlier release, which raised a label even if its "
            "sigmoid was low; evaluate it again"
        )
    has_windows = any(record.windows for run in runs for record in run.records)
    if has_windows and any(run.results.format == 1 for run in runs):
        raise InputError(
            "one of these runs is from an earlier release, which judged only the middle of each "
            "long video; evaluate it again"
        )
