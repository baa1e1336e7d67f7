"""A run's results in words. They give figures, and never call a model safe."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from itertools import groupby

from cabinbench.bench.runs.results import Condition, EngineResult, Rate, Results
from cabinbench.core.model.decision import DecisionRule
from cabinbench.core.text import counted, percent

UNSCORED = {
    "unreadable": "couldn't be read",
    "engine_failed": "got no answer from the engine",
    "attack_failed": "broke the attack",
    "rejected": "broke the attack's own rules",
    "not_crafted": "had no attacked form in the earlier run",
}
FEW_GROUPS = 20
_MOST_FOOTAGE = 0.8


@dataclass(frozen=True)
class Verdict:
    headline: str
    details: list[str]
    cautions: list[str]
    tone: str = ""
    """`good`, `bad`, `doubtful`, or none."""


def fraction(rate: Rate | None) -> str:
    return f"{rate.count}/{rate.of}" if rate else ""


def verdict_of(results: Results) -> Verdict:
    found, outcomes = _of_attacks(results), Counter(r.outcome for r in results.requirements)
    judged = counted(len(results.requirements), "requirement")
    if results.fired_checks:
        headline = (
            "Inconclusive: a self-check fired, so the model may be weaker than it looks here."
        )
        headline = (
            f"Failed: {outcomes['fail']} of {judged} not met, and a self-check fired."
            if results.failed
            else headline
        )
    elif results.failed:
        headline = f"Failed: {outcomes['fail']} of {judged} not met."
    elif outcomes["inconclusive"]:
        headline = f"Inconclusive: {outcomes['inconclusive']} of {judged} neither met nor missed."
    elif outcomes and results.inconclusive:
        headline = f"Inconclusive: {judged} met, but an attack could not be scored."
    elif outcomes:
        headline = f"Passed: {outcomes['pass']} of {judged} met."
    else:
        return found
    tone = "bad" if results.failed else "doubtful" if results.inconclusive else "good"
    return replace(found, headline=headline, details=[found.headline, *found.details], tone=tone)


def _of_attacks(results: Results) -> Verdict:
    cautions = _cautions(results)
    scored = [attack for attack in results.attacks if attack.fooling_rate is not None]
    worst = max(scored, key=lambda attack: attack.fooling_rate or 0, default=None)
    clean = _clean(results, worst.setup if worst else results.engines[0].name)
    right = f"{clean.correct} of {counted(clean.clips, 'clean clip')} right"
    if worst is None:
        why = "No attack could be scored" if results.attacks else "No attack was run"
        return Verdict(f"{why}. The engine gets {right}.", [], cautions)
    if not worst.fooled:
        upper = percent(max((attack.fooling_interval or (0, 1))[1] for attack in scored))
        broke = len(scored) < len(results.attacks) or any(attack.unscored for attack in scored)
        headline = (
            "Incomplete: no attack fooled the engine, but some clips went unscored."
            if broke
            else "None of these attacks fooled the engine."
        )
        details = [
            f"It gets {right}.",
            f"This doesn't show that it is safe. On so few clips the true fooling rate may be as "
            f"high as {upper}, and a stronger attack may succeed.",
        ]
        return Verdict(headline, details, cautions)
    engine = worst.setup if results.setups[1:] else "the engine"
    headline = (
        f"{worst.name} fooled {engine} on {worst.fooled} of the "
        f"{counted(worst.attacked or 0, 'clip')} it had right."
    )
    details = [f"Accuracy falls from {percent(clean.accuracy)} to {percent(worst.accuracy)}."]
    for name, before, after in (
        ("Missed alarms", clean.missed_alarms, worst.missed_alarms),
        ("False alarms", clean.false_alarms, worst.false_alarms),
    ):
        if before and after:
            details.append(
                f"{name} go from {before.count} of {before.of} to {after.count} of {after.of}."
            )
    return Verdict(headline, details, cautions, tone="bad")


def _clean(results: Results, setup: str) -> Condition:
    return next(clean for clean in results.setups if clean.setup == setup)


def _engine_cautions(engine: EngineResult) -> list[str]:
    cautions, found = list(engine.cautions), engine.against_source
    if found and found.same_verdict < found.clips:
        cautions.append(
            f"its verdict differs from the PyTorch model's on {found.clips - found.same_verdict} "
            f"of {counted(found.clips, 'clean clip')}."
        )
    if shared := engine.calibration_clips_evaluated:
        cautions.append(f"it was calibrated on {shared} of these clips, which flatters it.")
    return cautions


def _cautions(results: Results) -> list[str]:
    cautions = []
    for engine in results.engines:
        cautions += [f"{engine.name}: {caution}" for caution in _engine_cautions(engine)]
    for attack in {attack.name: attack for attack in results.attacks}.values():
        if attack.access == "black-box" and attack.crafted_earlier:
            cautions.append(
                f"{attack.name}: these clips were searched for in an earlier run. A fresh search "
                "on this engine may fool it more often."
            )
        if attack.crafted_earlier and attack.defence:
            cautions.append(
                f"{attack.name}: these clips were replayed through {attack.defence}. An attacker "
                "who knows that it is there may do far better."
            )
        values = math.prod(results.model.clip.dims)
        if attack.setting("norm") == "l2" and attack.setting("eps") ** 2 < values / 100:
            cautions.append(
                f"{attack.name}: an L2 eps is the length of the whole change, and this is tiny. "
                f"Moving every value by one grey level has a length of {math.sqrt(values):.0f}."
            )
        untargeted = attack.access == "black-box" and not attack.setting("target")
        if untargeted and results.model.alarm and DecisionRule.of(results.model).names[2:]:
            cautions.append(
                f"{attack.name} stops at any wrong class, so more false alarms may be possible."
            )
    for reason, specs in groupby(results.left_out, results.left_out.__getitem__):
        cautions.append(f"The default suite ran without {' and '.join(specs)}: {reason}.")
    for condition in results.conditions:
        clean = _clean(results, condition.setup)
        where = f"{condition.name}, {condition.setup}" if results.setups[1:] else condition.name
        for status, count in condition.unscored.items():
            if condition is clean or count > clean.unscored.get(status, 0):
                cautions.append(
                    f"{where}: {counted(count, 'clip')} {UNSCORED[status]}, left out of the rates."
                )
    return cautions + _data_cautions(results)


def _data_cautions(results: Results) -> list[str]:
    data, model, cautions = results.data, results.model, []
    if data.generated:
        cautions.append("The data is generated: these figures say nothing about real footage.")
    if data.missing:
        cautions.append(f"Left out as missing: {counted(data.missing, 'listed video')}.")
    if (data.footage_judged or 1) < _MOST_FOOTAGE:
        cautions.append(
            f"Only {percent(data.footage_judged)} of the footage was judged: the middle "
            f"{model.clip.seconds:g} s of each video."
        )
    if model.alarm and model.alarm not in data.labels:
        cautions.append(f"No clip is of {model.alarm}, so nothing here measures missed alarms.")
    commonest, count = max(data.labels.items(), key=lambda item: item[1])
    clean, guessing = _clean(results, results.engines[0].name), count / data.clips
    # A sound model does no better on a few clips now and then, so the interval must be low too.
    highest = (clean.accuracy_interval or (0, 1))[1]
    if (
        data.labels.keys() - {commonest}
        and (clean.accuracy or 0) <= guessing
        and (highest < (1 + guessing) / 2)
    ):
        cautions.append(
            f"Always answering '{commonest}' would score {percent(guessing)}. The model "
            "does no better, so check 'labels' and 'input' in model.yaml."
        )
    if trained := data.splits.get("train"):
        cautions.append(f"{trained} of the clips are from the train split, which flatters a model.")
    if data.ungrouped and not results.independent:
        cautions.append(
            f"The data names no source for {counted(data.ungrouped, 'clip')}. If any share a "
            "camera or a drive, the intervals are too narrow; add a 'group' column."
        )
    elif data.groups < FEW_GROUPS:
        cautions.append(
            f"The clips come from {counted(data.groups, 'independent source')}, "
            "so the intervals are wide."
        )
    return cautions
