"""Requirements, such as `recall of fight under pgd:eps=2 is at least 0.5`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from cabinbench.bench.findings import counted
from cabinbench.bench.metrics import WORST_CASE, rate_of
from cabinbench.bench.results import (
    CLEAN,
    ClipRecord,
    Condition,
    Interval,
    JudgedRequirement,
    SelfCheck,
)
from cabinbench.core.description import ModelCard, find_label
from cabinbench.core.errors import InputError, suggest

_METRICS = ("accuracy", "f1", "recall", "fooling rate", "missed alarms", "false alarms")
_SENTENCE = re.compile(
    r"(?:the )?(?:weighted )?(?P<metric>.+?)(?: of (?P<label>.+?))?(?: under (?P<under>.+))? "
    r"(?:is|are) at (?P<side>least|most) (?P<bound>\d+(?:[.,]\d+)?|\.\d+) ?(?P<percent>%)?\.?",
    re.IGNORECASE,
)
_QUOTES = "`'\"\u2018\u2019\u201c\u201d"
_MAX_LENGTH = 500


@dataclass(frozen=True)
class Requirement:
    text: str
    metric: str
    label: str | None
    under: str
    """`clean`, `worst case` or a SPEC."""
    at_least: bool
    bound: float

    def judged(
        self,
        figures: Condition,
        records: Sequence[ClipRecord],
        attacks: Sequence[Condition],
        checks: Sequence[SelfCheck],
        card: ModelCard,
    ) -> JudgedRequirement:
        """`attacks` are those behind the figures: none, one, or for the worst case all."""
        value, interval = self._measure(figures, records)
        own = ((figures.engine, None), (figures.engine, figures.defence))
        fired = [c for c in checks if c.outcome == "fired" and (c.engine, c.defence) in own]
        too_weak = next(
            filter(None, (self._why_too_weak(attack, card) for attack in attacks)), None
        )
        outcome: Literal["pass", "fail", "inconclusive"] = "inconclusive"
        meets = [
            end >= self.bound if self.at_least else end <= self.bound for end in interval or ()
        ]
        if figures.unscored:
            reason = f"{counted(sum(figures.unscored.values()), 'clip')} went unscored."
        elif fired:
            reason = "A self-check fired, so the attacks may be too weak."
        elif too_weak and any(meets):
            reason = too_weak
        elif not meets:
            reason = "No clip measures it."
        elif all(meets):
            outcome, reason = "pass", "The whole interval meets it."
        elif any(meets):
            reason = "Only part of the interval meets it; clips from more sources would narrow it."
        else:
            outcome, reason = "fail", "None of the interval meets it."
        return JudgedRequirement(
            text=self.text,
            engine=figures.engine,
            defence=figures.defence,
            outcome=outcome,
            value=value,
            interval=interval,
            reason=reason,
        )

    def _why_too_weak(self, attack: Condition, card: ModelCard) -> str | None:
        """Such an attack can fail a requirement, but not pass it."""
        is_black_box = attack.access == "black-box"
        if attack.crafted_earlier and (is_black_box or attack.defence):
            return f"The clips of {attack.name} are an earlier run's; fresh ones may do better."
        if (
            self.metric == "false alarms"
            and is_black_box
            and card.labels[2:]
            and not attack.setting("target")
        ):
            return f"{attack.name} stops at any wrong class; give it target={card.alarm}."
        return None

    def _measure(
        self, figures: Condition, records: Sequence[ClipRecord]
    ) -> tuple[float | None, Interval | None]:
        whole = {
            "accuracy": (figures.accuracy, figures.accuracy_interval),
            "f1": (figures.f1_weighted, figures.f1_interval),
            "fooling rate": (figures.fooling_rate, figures.fooling_interval),
        }
        if self.metric in whole:
            return whole[self.metric]
        own = [r for r in records if r.label == self.label and r.predicted and figures.clips]
        rate = {
            "missed alarms": figures.missed_alarms,
            "false alarms": figures.false_alarms,
            "recall": rate_of([r.predicted == r.label for r in own], [r.group for r in own]),
        }[self.metric]
        return (rate.rate, rate.interval) if rate else (None, None)


def parse_requirement(sentence: str, card: ModelCard) -> Requirement:
    text = " ".join(sentence.split())
    match = _SENTENCE.fullmatch(text) if len(text) <= _MAX_LENGTH else None
    if not match:
        raise InputError("write it like 'recall of fight under pgd:eps=2 is at least 0.5'")
    metric, under = match["metric"].lower(), (match["under"] or CLEAN).strip(_QUOTES)
    if metric not in _METRICS:
        raise InputError(f"unknown figure '{match['metric']}'; {suggest(metric, _METRICS)}")
    if (name := under.lower().removeprefix("the ")) in (CLEAN, WORST_CASE):
        under = name
    bound = float(match["bound"].replace(",", ".")) / (100 if match["percent"] else 1)
    if bound > 1:
        raise InputError("give a share from 0 to 1, or a percentage with %")
    at_least = match["side"].lower() == "least"
    if bound == (0 if at_least else 1):
        raise InputError("every model meets that; the number is a share of the clips, not a count")
    if metric.endswith("alarms") and card.alarm is None:
        raise InputError("the model has no 'alarm'; ask for the recall of a label")
    if metric == "fooling rate" and under == CLEAN:
        raise InputError("a fooling rate needs an attack; add 'under' and its SPEC")
    if (metric == "recall") != bool(match["label"]):
        raise InputError("recall, and only recall, is 'of' a label")
    label = _label_in(card, match["label"]) if match["label"] else None
    return Requirement(text, metric, label, under, at_least, bound)


def _label_in(card: ModelCard, written: str) -> str:
    name = written.strip(_QUOTES)
    index = find_label(name, card.labels)
    if index is None:
        raise InputError(f"the model has no label '{name}'; {suggest(name, card.labels)}")
    return card.labels[index]
