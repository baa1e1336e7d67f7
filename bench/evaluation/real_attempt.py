"""Whether the clips that a requirement counts were really attacked.

An attack that skipped them, could hardly change them, or stopped short of what a stock attack
does would make any model look robust. It can fail a requirement, but not pass it.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from cabinbench.attacks.base import DEFAULT_QUERIES, Attack
from cabinbench.attacks.bsc.attack import Bsc
from cabinbench.attacks.budget import PixelBudget
from cabinbench.attacks.square import Square
from cabinbench.attacks.white_box.descent import Pgd
from cabinbench.bench.evaluation.evaluator import Evaluator
from cabinbench.bench.evaluation.outcomes import CleanClip
from cabinbench.bench.evaluation.self_checks.probing import as_tried_on, nearest_held, same_limits
from cabinbench.bench.evaluation.setups import Setup
from cabinbench.bench.runs.records import ClipRecord
from cabinbench.bench.runs.results import WORST_CASE
from cabinbench.bench.suites.requirements import Requirement
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.model.description import ModelCard
from cabinbench.core.text import counted

Records = Sequence[ClipRecord]
_LEAST_CHANGE, _FEWEST_QUERIES = 0.01, 20


def why_too_weak(spec: str, attack: Attack, card: ModelCard, records: Records) -> str | None:
    """What can be told without running a stock attack. `compare` goes by it."""
    if 0 < attack.query_budget < _FEWEST_QUERIES and all(r.status != "fooled" for r in records):
        return f"{spec} had too few queries to show anything."
    return _almost_no_change(spec, attack, card, records)


@dataclass(frozen=True)
class AttemptCheck:
    evaluator: Evaluator
    setup: Setup
    requirement: Requirement
    read: Callable[[ClipRecord], CleanClip]

    def objection(self, by_attack: Mapping[str, Records], counted_clips: Records) -> str | None:
        """Why the requirement can't pass, or None. In the worst case, every attack must be real."""
        if self.requirement.under == WORST_CASE:
            by_attack = {s: own for s, own in by_attack.items() if not self._attack(s).is_control}
        if not by_attack:
            return "The worst case of controls alone is no attack; add one such as pgd."
        for spec in by_attack:
            if flaw := self._flaw(spec, by_attack, counted_clips):
                return flaw
        held = {record.id for record in counted_clips if record.status == "held"}
        for spec, records in by_attack.items():
            for record in nearest_held(self.setup, spec, [r for r in records if r.id in held]):
                if name := self._stock_attack_that_fools(record):
                    return (
                        f"{spec} is too weak: with the same limits, {name} fools {record.id}, "
                        "which held against it. Gate on that attack instead."
                    )
        return None

    def _attack(self, spec: str) -> Attack:
        return self.setup.attacks[spec]

    def _flaw(self, spec: str, by_attack: Mapping[str, Records], clips: Records) -> str | None:
        attack, engine = self._attack(spec), self.setup.engine
        is_black_box, alarm = attack.access == "black-box", engine.card.alarm
        if self.evaluator.is_saved(spec) and (is_black_box or engine.defence):
            return f"The clips of {spec} are an earlier run's; fresh ones may do better."
        # The same attack with another target makes up for the clips that this one skips.
        untargeted = attack.with_settings(target=None)
        family = [s for s in by_attack if self._attack(s).with_settings(target=None) == untargeted]
        aims = {self._attack(member).aim for member in family}
        if (
            self.requirement.metric == "false alarms"
            and engine.rule.has_third_verdict
            and alarm not in aims
        ):
            if None not in aims:
                return f"{spec} doesn't aim at an alarm; give it target={alarm}."
            if is_black_box:
                return f"{spec} stops at any wrong class; give it target={alarm}."
        tried = {r.id for member in family for r in by_attack[member] if r.status != "is_target"}
        if skipped := sum(record.id not in tried for record in clips):
            return (
                f"{spec} didn't try {counted(skipped, 'clip')} that it counts, since they have the "
                "target's label; leave out target, or aim at another label."
            )
        shape = engine.card.clip
        has_stock_rival = isinstance(attack, Bsc) or isinstance(attack.threat(shape), PixelBudget)
        if not has_stock_rival and 0 < attack.query_budget < _FEWEST_QUERIES:
            return (
                f"{spec} has too few queries to show anything; give it {_FEWEST_QUERIES} or more."
            )
        return _almost_no_change(spec, attack, engine.card, by_attack[spec])

    def _stock_attack_that_fools(self, held: ClipRecord) -> str | None:
        engine = self.setup.engine
        attack = as_tried_on(held, self._attack(held.condition))
        has_gradients = self.evaluator.has_gradients
        for name, stock in _stock_attacks(attack, engine.card.clip, has_gradients).items():
            found = self.evaluator.attempt(engine, self.read(held), stock)
            is_false_alarm = found.verdict.predicted == engine.card.alarm
            if found.fooled and (is_false_alarm or self.requirement.metric != "false alarms"):
                return name
        return None


def _almost_no_change(spec: str, attack: Attack, card: ModelCard, records: Records) -> str | None:
    shape = card.clip
    budget = attack.threat(shape)
    if isinstance(budget, PixelBudget):
        if budget.norm == "linf":
            return None if budget.eps else f"{spec} may change nothing."
        values = budget.values_in_reach(shape, grey=card.grey)
        if budget.eps**2 >= _LEAST_CHANGE * values:
            return None
        return (
            f"{spec} may change almost nothing: its eps is the length of the whole change, and "
            f"one grey level on every value has a length of {math.sqrt(values):.0f}."
        )
    areas = [r.occluded_area or 0 for r in records if r.status in ("held", "fooled")]
    if attack.access != "cabin" and areas and max(areas) * shape.frames < _LEAST_CHANGE:
        return f"{spec} changed almost nothing: under 1% of one frame's pixels."
    return None


def _stock_attacks(attack: Attack, shape: ClipShape, has_gradients: bool) -> dict[str, Attack]:
    """By name, our attacks at their default effort that may change what this one may."""
    searched_fully = attack.query_budget >= DEFAULT_QUERIES
    if isinstance(attack, Bsc):
        usual = attack.with_settings(search="local", queries=DEFAULT_QUERIES, margin=0, shrink=0)
        is_stock = attack.search == "local" and searched_fully
        return {} if is_stock else {f"its default search of {DEFAULT_QUERIES} queries": usual}
    budget = attack.threat(shape)
    if not isinstance(budget, PixelBudget) or attack.is_control:
        return {}
    if isinstance(attack, Pgd) and attack.steps >= Pgd().steps and not attack.user_code:
        return {}
    stock: dict[str, Attack] = {}
    if has_gradients:
        stock["pgd"] = same_limits(Pgd, attack, budget).with_settings(stop="fooled")
    elif budget.frames == "salient":  # which frame that is can't be found again
        return {}
    is_stock_square = type(attack) is Square and searched_fully
    if budget.norm == "linf" and not is_stock_square and (attack.query_budget or not has_gradients):
        stock[f"square at {DEFAULT_QUERIES} queries"] = same_limits(Square, attack, budget)
    return stock
