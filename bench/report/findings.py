"""A run's results in words. They give figures, and never call a model safe."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from cabinbench.bench.report.alarms import alarm_cautions
from cabinbench.bench.report.overview import clips_made_wrong, most_harmful
from cabinbench.bench.report.plain_words import capitalised, full_name
from cabinbench.bench.runs.results import Condition, Results
from cabinbench.bench.stats.intervals import FEW_GROUPS
from cabinbench.bench.streams.results import StreamResults
from cabinbench.core.model.decision import DecisionRule
from cabinbench.core.text import counted, percent

_WHY_UNSCORED = {
    "unreadable": "couldn't be read",
    "engine_failed": "got no answer from the engine",
    "attack_failed": "broke the attack",
    "rejected": "broke the attack's own rules",
    "not_crafted": "had no attacked form in the earlier run",
}
_ENOUGH_FOOTAGE = 0.8


class Conclusion(NamedTuple):
    """What leads a run's report: one sentence, the figures behind it, and its colour."""

    headline: str
    details: list[str]
    tone: str = ""
    """`good`, `bad`, `doubtful`, or empty."""


def tone(outcome: str | None) -> str:
    """The colour of a page's first box."""
    return {"pass": "good", "fail": "bad", "inconclusive": "doubtful"}.get(outcome or "", "")


def conclusion_of(results: Results, streams: Sequence[StreamResults] = ()) -> Conclusion:
    """Requirements and self-checks lead where there are any; otherwise the worst attack does.

    The requirements of the `streams` that share its page count too.
    """
    attacks, gated = _conclude_from_attacks(results), [s for s in streams if s.requirements]
    if not (results.requirements or results.fired_checks or gated):
        return attacks
    parts: list[Results | StreamResults] = [results, *gated]
    outcomes: Counter[str] = Counter(r.outcome for part in parts for r in part.requirements)
    is_undecided = any(part.inconclusive for part in parts)
    outcome = "fail" if outcomes["fail"] else "inconclusive" if is_undecided else "pass"
    headline = _gate_headline(results, outcomes, outcome)
    return Conclusion(headline, [attacks.headline, *attacks.details], tone(outcome))


def _gate_headline(results: Results, outcomes: Counter[str], outcome: str) -> str:
    total = outcomes.total()
    met = f"{outcomes['pass']} of {counted(total, 'requirement')} met"
    if total == 1 and not outcomes["pass"]:
        met = "the requirement " + ("is not met" if outcomes["fail"] else "could not be decided")
    elif outcomes["pass"] < total:
        states = {"fail": "failed", "inconclusive": "could not be decided"}
        rest = (f"{outcomes[key]} {state}" for key, state in states.items() if outcomes[key])
        met += f"; {' and '.join(rest)}"
    if outcome == "fail":
        return f"Failed: {met}.{' A self-check fired too.' if results.fired_checks else ''}"
    if {check.name for check in results.fired_checks} == {"preprocessing"}:
        return "Inconclusive: another preprocessing does clearly better, so check model.yaml."
    if results.fired_checks:
        return "Inconclusive: a self-check fired, so these figures may mislead."
    if outcome == "inconclusive":
        unscored = "" if outcomes["inconclusive"] else ", but something could not be scored"
        return f"Inconclusive: {met}{unscored}."
    return f"Passed: {met}."


def _conclude_from_attacks(results: Results) -> Conclusion:
    tried = [attack for attack in results.attacks if attack.attacked]
    worst = most_harmful(tried)
    clean = _clean(results, worst.setup) if worst else _least_right(results)
    if worst and clips_made_wrong(worst):
        return _describe_harm(worst, clean, worst.setup if results.setups[1:] else "the engine")
    right = f"{clean.correct} of {counted(clean.clips, 'clean clip')} right"
    right += f" for {clean.alarm}" if clean.alarm else ""
    unscored = any(attack.unscored for attack in results.attacks)
    if not results.attacks:
        return Conclusion(f"No attack was run. The engine gets {right}.", [])
    if not tried:
        why = "could be scored" if unscored else "had a clip to try"
        return Conclusion(f"No attack {why}. The engine gets {right}.", [])
    headline = "None of these attacks fooled the engine."
    if unscored:
        headline = "Incomplete: no attack fooled the engine, but some clips went unscored."
    elif idle := dict.fromkeys(attack.name for attack in results.attacks if not attack.attacked):
        names = " and ".join(idle)
        headline = f"Incomplete: no attack fooled the engine, but {names} had no clip to try."
    elif not all(map(results.can_show_strength, results.attacks)):
        headline = "Incomplete: no attack fooled the engine, but not all made a real attempt."
    highest = max((attack.fooling_interval or (0, 1))[1] for attack in tried)
    warning = (
        "This doesn't show that it is safe. On so few clips the true fooling rate may be as "
        f"high as {percent(highest)}, and a stronger attack may succeed."
    )
    return Conclusion(headline, [f"It gets {right}.", warning])


def _describe_harm(attack: Condition, clean: Condition, engine: str) -> Conclusion:
    wrong, name = clips_made_wrong(attack), capitalised(full_name(attack))
    clips = f"{wrong} of the {counted(attack.attacked or 0, 'clip')} it had right"
    headline = f"{name} fooled {engine} on {clips}."
    details = [f"Accuracy falls from {percent(clean.accuracy)} to {percent(attack.accuracy)}."]
    if wrong != attack.fooled:
        headline = f"{name} made {engine} wrong on {clips}."
        details.insert(0, f"It reached its target on {attack.fooled} of them.")
    for errors, before, after in (
        ("Missed alarms", clean.missed_alarms, attack.missed_alarms),
        ("False alarms", clean.false_alarms, attack.false_alarms),
    ):
        if before and after:
            details.append(
                f"{errors} go from {before.count} of {before.of} to {after.count} of {after.of}."
            )
    return Conclusion(headline, details, "bad")


def _least_right(results: Results) -> Condition:
    """The first engine's clean condition, and of several alarms, the weakest one's."""
    own = (c for c in results.setups if (c.engine, c.defence) == (results.engines[0].name, None))
    return min(own, key=lambda clean: clean.correct)


def _clean(results: Results, setup: str) -> Condition:
    return next(clean for clean in results.setups if clean.setup == setup)


def cautions_of(results: Results) -> list[str]:
    """What a reader must know before trusting the figures. Each is said once."""
    kinds = (_engine_cautions, _attack_cautions, _unscored_cautions, alarm_cautions)
    cautions = [caution for kind in kinds for caution in kind(results)]
    cautions += (caution for own in results.by_alarm().values() for caution in _data_cautions(own))
    return list(dict.fromkeys(cautions))


def _engine_cautions(results: Results) -> Iterator[str]:
    for engine in results.engines:
        yield from (f"{engine.name}: {caution}" for caution in engine.cautions)
        found = engine.against_source
        if found and found.same_verdict < found.clips:
            yield (
                f"{engine.name}: its verdict differs from the PyTorch model's on "
                f"{found.clips - found.same_verdict} of {counted(found.clips, 'clean clip')}."
            )
        if shared := engine.calibration_clips_evaluated:
            yield f"{engine.name}: it was calibrated on {shared} of these clips, which flatters it."


def _attack_cautions(results: Results) -> Iterator[str]:
    values = math.prod(results.model.clip.dims)  # in one clip
    has_third_class = (
        len(results.model.alarms) == 1 and DecisionRule.of(results.model).has_third_verdict
    )
    for attack in results.attacks:
        name, is_black_box = attack.name, attack.access == "black-box"
        if is_black_box and attack.crafted_earlier:
            yield (
                f"{name}: these clips were searched for in an earlier run. A fresh search "
                "on this engine may fool it more often."
            )
        if attack.crafted_earlier and attack.defence:
            yield (
                f"{name}: these clips were replayed through {attack.defence}. An attacker "
                "who knows that it is there may do far better."
            )
        if attack.too_weak:
            yield attack.too_weak if name in attack.too_weak else f"{name}: {attack.too_weak}"
        # A run from an earlier release has no `too_weak`, so the commonest cause is looked for.
        is_tiny = attack.setting("norm") == "l2" and attack.setting("eps") ** 2 < values / 100
        if is_tiny and "too_weak" not in attack.model_fields_set:
            yield (
                f"{name}: an L2 eps is the length of the whole change, and this is tiny. Moving "
                f"every value by one grey level has a length of {math.sqrt(values):.0f}."
            )
        if is_black_box and has_third_class and not attack.setting("target"):
            yield f"{name} stops at any wrong class, so more false alarms may be possible."
    for reason, specs in groupby(results.left_out, results.left_out.__getitem__):
        yield f"The default suite ran without {' and '.join(specs)}: {reason}."


def _unscored_cautions(results: Results) -> Iterator[str]:
    """Clips that failed when clean are not mentioned again under each attack."""
    for condition in results.conditions:
        clean = _clean(results, condition.setup)
        where = f"{condition.name}, {condition.setup}" if results.setups[1:] else condition.name
        for status, count in condition.unscored.items():
            if condition is clean or count > clean.unscored.get(status, 0):
                what = f"{counted(count, 'clip')} {_WHY_UNSCORED[status]}"
                yield f"{where}: {what}, left out of the rates."


def _data_cautions(results: Results) -> Iterator[str]:
    data, model = results.data, results.model
    if data.generated:
        yield "The data is generated: these figures say nothing about real footage."
    if data.missing:
        yield f"Left out as missing: {counted(data.missing, 'listed video')}."
    if (data.footage_judged or 1) < _ENOUGH_FOOTAGE:
        clip = model.clip
        span = (
            f"{clip.seconds:g} s" if clip.seconds else f"{clip.frames * (clip.stride or 1)} frames"
        )
        yield (
            f"Only {percent(data.footage_judged)} of the footage was judged: the middle "
            f"{span} of each video."
        )
    if model.alarm and model.alarm not in data.labels:
        yield f"No clip is of {model.alarm}, so nothing here measures missed alarms."
    commonest, count = max(data.labels.items(), key=lambda item: item[1])
    clean, guessing = _clean(results, results.engines[0].name), count / data.clips
    # A sound model does no better on a few clips now and then, so the interval must be low too.
    is_surely_low = (clean.accuracy_interval or (0, 1))[1] < (1 + guessing) / 2
    if len(data.labels) > 1 and (clean.accuracy or 0) <= guessing and is_surely_low:
        yield (
            f"Always answering '{commonest}' would score {percent(guessing)}. The model "
            "does no better, so check 'labels' and 'input' in model.yaml."
        )
    if trained := data.splits.get("train"):
        yield f"{trained} of the clips are from the train split, which flatters a model."
    if data.ungrouped and not results.independent:
        yield (
            f"The data names no source for {counted(data.ungrouped, 'clip')}. If any share a "
            "camera or a drive, the intervals are too narrow; add a 'group' column."
        )
    elif data.groups < FEW_GROUPS:
        sources = counted(data.groups, "independent source")
        yield f"The clips come from {sources}, so the intervals are wide."
