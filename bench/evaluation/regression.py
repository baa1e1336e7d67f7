"""Whether a candidate's run is less robust than its baseline's, clip by clip."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cabinbench.bench.runs.folder import FinishedRun
from cabinbench.bench.runs.records import ClipRecord
from cabinbench.bench.runs.results import Condition, Results
from cabinbench.bench.stats.intervals import difference_interval
from cabinbench.bench.timing.budgets import decide
from cabinbench.bench.timing.results import Gate
from cabinbench.core.errors import InputError, some_of
from cabinbench.core.text import counted


class _ClipChange(NamedTuple):
    """One clip's record in each run, and whether each run got it right."""

    before: ClipRecord
    after: ClipRecord
    was_right: bool
    is_right: bool


def gates_for_runs(baseline: FinishedRun, candidate: FinishedRun, margin: float) -> list[Gate]:
    """The gates for each of the baseline's conditions.

    `margin` is the share of a gate's clips that the candidate may lose.
    """
    _check_comparable(baseline, candidate)
    theirs, gates = candidate.by_alarm(), list[Gate]()
    for alarm, ours in baseline.by_alarm().items():
        if alarm in theirs:
            gates += _gates_for_alarm(ours, theirs[alarm], margin, f" for {alarm}" if alarm else "")
        else:
            detail = "The candidate has no such alarm."
            gates.append(Gate(name=str(alarm), outcome="inconclusive", detail=detail))
    return gates


def _gates_for_alarm(
    baseline: FinishedRun, candidate: FinishedRun, margin: float, suffix: str
) -> Iterator[Gate]:
    """For two runs that have one alarm, or none."""
    independent = baseline.results.independent or candidate.results.independent
    for old in baseline.results.conditions:
        name = old.name + (f" on {old.setup}" if baseline.results.setups[1:] else "") + suffix
        new = _find_counterpart(old, baseline.results, candidate.results)
        clips = _pair_records(baseline, old, candidate, new) if new else []
        if not (new and clips):
            detail = "No clip was scored in both." if new else "The candidate's run lacks it."
            yield Gate(name=name, outcome="inconclusive", detail=detail)
            continue
        doubt = _reason_to_doubt(old, new, baseline.results, candidate.results)
        subsets = _split_by_class(name, clips, baseline.results.model.alarm, margin)
        yield from _gate_subsets(subsets, margin, independent, doubt)


def _reason_to_doubt(
    old: Condition, new: Condition, baseline: Results, candidate: Results
) -> str | None:
    """Why none of this condition's gates may pass, if there is a reason."""
    if any(check.setup == new.setup for check in candidate.fired_checks):
        return "A self-check fired."
    needs_more = candidate.model.longest_row > baseline.model.longest_row
    if needs_more and any(clean.unconfirmed for clean in candidate.setups):
        return "The candidate needs more windows in a row, which some clips are too short to show."
    return "Some clips went unscored." if old.unscored or new.unscored else new.too_weak


def _split_by_class(
    name: str, clips: list[_ClipChange], alarm: object, margin: float
) -> dict[str, list[_ClipChange]]:
    """The clips that each gate counts, by the gate's name.

    Accuracy would hide the loss of a rare class, so the classes are gated apart too. With no alarm
    class there may be hundreds, so a class gets a gate only if it lost more than the margin, or if
    a targeted attack skipped clips and the gate of all clips therefore can't pass.
    """
    subsets = {name: clips}
    for label in sorted({clip.before.label for clip in clips}):
        own = [clip for clip in clips if clip.before.label == label]
        if label == alarm:
            subsets[f"{name}: missed alarms"] = own
        elif not alarm and (_loss(own) > margin or _count_skipped(clips)):
            subsets[f"{name}: recall of {label}"] = own
    if alarm and (quiet := [clip for clip in clips if clip.before.label != alarm]):
        subsets[f"{name}: false alarms"] = [
            _ClipChange(before, after, before.predicted != alarm, after.predicted != alarm)
            for before, after, _, _ in quiet
        ]
    return subsets


def _gate_subsets(
    subsets: dict[str, list[_ClipChange]], margin: float, independent: bool, doubt: str | None
) -> Iterator[Gate]:
    """One condition's gates.

    A targeted attack skips the clips that have its target's label, so a gate that counts any of
    them can fail but not pass. If it would pass, it is left out where another gate judges the
    attack, and is inconclusive where none does.
    """
    judged_elsewhere = any(
        not _count_skipped(clips) and any(c.after.status in ("held", "fooled") for c in clips)
        for clips in subsets.values()
    )
    for name, clips in subsets.items():
        gate, objection = _gate_clips(name, clips, margin, independent), doubt
        if gate.outcome == "pass" and (skipped := _count_skipped(clips)):
            if judged_elsewhere:
                continue
            objection = f"The attack skipped {counted(skipped, 'clip')} with its target's label."
        if gate.outcome == "pass" and objection:
            gate.outcome, gate.detail = "inconclusive", f"{gate.detail} {objection}"
        yield gate


def _gate_clips(name: str, clips: Sequence[_ClipChange], margin: float, independent: bool) -> Gate:
    """It passes if no clip got worse, and otherwise goes by the interval of the loss."""
    was, now = [clip.was_right for clip in clips], [clip.is_right for clip in clips]
    lost = [clip.after.id for clip in clips if clip.was_right and not clip.is_right]
    low, high = difference_interval(was, now, [clip.after.group for clip in clips])
    outcome = decide(low, high, margin) if lost else "pass"
    if lost[1:] and len(lost) == len(clips) and margin < 1:  # however few, it has lost them all
        outcome = "fail"
    detail = f"Right on {sum(was)} of {len(clips)} clips before, and {sum(now)} now; "
    worse = f"{counted(len(lost), 'clip')} got worse: {some_of(lost)}."
    loss = f"The loss is {100 * low:+.0f} to {100 * high:+.0f} points"
    detail += f"{worse} {loss}, and {100 * margin:+g} is allowed." if lost else "none got worse."
    if lost and outcome == "pass" and not (independent or all(c.after.grouped for c in clips)):
        outcome = "inconclusive"
        detail += " But the data names no groups, so that range may be too narrow."
    return Gate(
        name=name,
        outcome=outcome,
        detail=detail,
        value=_loss(clips),
        interval=(low, high),
        limit=margin,
    )


def _loss(clips: Sequence[_ClipChange]) -> float:
    return sum(clip.was_right - clip.is_right for clip in clips) / len(clips)


def _count_skipped(clips: Sequence[_ClipChange]) -> int:
    return sum("is_target" in (clip.before.status, clip.after.status) for clip in clips)


def _pair_records(
    baseline: FinishedRun, old: Condition, candidate: FinishedRun, new: Condition
) -> list[_ClipChange]:
    """The clips that both runs scored under the condition."""
    before, after = (
        {r.id: r for r in run.records_of(condition) if r.predicted and condition.clips}
        for run, condition in ((baseline, old), (candidate, new))
    )
    pairs = ((before[key], after[key]) for key in sorted(before.keys() & after.keys()))
    return [_ClipChange(a, b, a.predicted == a.label, b.predicted == b.label) for a, b in pairs]


def _find_counterpart(old: Condition, baseline: Results, candidate: Results) -> Condition | None:
    """The candidate's same condition, on the engine of the same name unless each run has one."""
    any_engine = len(baseline.engines) == len(candidate.engines) == 1
    for new in candidate.conditions:
        is_same = (new.name, new.defence) == (old.name, old.defence)
        # Clips that were made for other weights, or not searched afresh, are no equal test.
        equal = new.crafted_earlier == old.crafted_earlier or new.access != "black-box"
        if is_same and equal and (any_engine or new.engine == old.engine):
            return new
    return None


def _check_comparable(*runs: FinishedRun) -> None:
    first, second = (
        {(r.id, r.file_hash, frozenset(r.all_labels)) for r in run.records} for run in runs
    )
    if first != second:
        raise InputError("these runs judged different clips or labels; evaluate both on the same")
    if len({run.results.model.has_several_alarms for run in runs}) > 1:
        raise InputError("only one of these runs has several alarms; evaluate both with the same")
    old, new = (run.results.user_code for run in runs)
    for spec in {attack.name for attack in runs[0].results.attacks} & old.keys() & new.keys():
        if old[spec].hash != new[spec].hash:
            raise InputError(
                f"the code of {spec} differs between these runs; evaluate both with one"
            )
    earlier = [run for run in runs if run.results.format == 1]
    if any(run.results.model.output == "sigmoid" for run in earlier):
        raise InputError(
            "one of these runs is from an earlier release, which raised a label even if its "
            "sigmoid was low; evaluate it again"
        )
    if earlier and any(record.windows for run in runs for record in run.records):
        raise InputError(
            "one of these runs is from an earlier release, which judged only the middle of each "
            "long video; evaluate it again"
        )
