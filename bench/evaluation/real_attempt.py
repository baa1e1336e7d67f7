"""Whether the clips that a requirement counts were really attacked.

An attack that skipped them, could hardly change them, or stopped short of what a stock attack
does would make any model look robust. It can fail a requirement, but not pass it.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from cabinbench.attacks.base import Attack
from cabinbench.attacks.bsc.attack import Bsc
from cabinbench.attacks.budget import BudgetedAttack
from cabinbench.attacks.square import Square
from cabinbench.attacks.white_box.attacks import Pgd
from cabinbench.bench.evaluation.evaluator import Bout, Evaluation, Setup
from cabinbench.bench.evaluation.self_checks.probing import nearest_held, with_budget_of
from cabinbench.bench.runs.results import ClipRecord
from cabinbench.bench.stats.metrics import WORST_CASE
from cabinbench.bench.suites.requirements import Requirement
from cabinbench.core.model.description import ClipShape
from cabinbench.core.text import counted

if TYPE_CHECKING:
    from cabinbench.models.network import Network

Records = Sequence[ClipRecord]
_LEAST_CHANGE = 0.01


@dataclass(frozen=True)
class AttemptCheck:
    evaluation: Evaluation
    read: Callable[[ClipRecord], Bout]
    load_network: "Callable[[], Network] | None"
    """None if there is no PyTorch model."""

    def objection(
        self,
        requirement: Requirement,
        setup: Setup,
        by_attack: Mapping[str, Records],
        counted_clips: Records,
    ) -> str | None:
        """Why the requirement can't pass, or None. It may run attacks, so it is asked last."""
        flaws = {
            spec: self._flaw(requirement, setup, spec, records)
            for spec, records in by_attack.items()
        }
        real = {spec: by_attack[spec] for spec, flaw in flaws.items() if not flaw}
        if not real:
            return " ".join(dict.fromkeys(map(str, flaws.values())))
        tried = {r.id for records in real.values() for r in records if r.status != "is_target"}
        if skipped := sum(record.id not in tried for record in counted_clips):
            return (
                f"No attack tried {counted(skipped, 'clip')} that it counts, since they have the "
                "target's label; leave out target, or aim at another label."
            )
        held = {record.id for record in counted_clips if record.status == "held"}
        for spec, records in real.items():
            probed = nearest_held(setup, spec, [r for r in records if r.id in held])
            if stronger := next(self._stronger(requirement, setup, spec, probed), None):
                return stronger
        return None

    def _flaw(
        self, requirement: Requirement, setup: Setup, spec: str, records: Records
    ) -> str | None:
        attack, judge = setup.attacks[spec], setup.judge
        is_black_box, target = attack.access == "black-box", getattr(attack, "target", None)
        if attack.is_control and requirement.under == WORST_CASE:
            return "The worst case of controls alone is no attack; add one such as pgd."
        if self.evaluation.is_stored(spec) and (is_black_box or judge.engine.defence):
            return f"The clips of {spec} are an earlier run's; fresh ones may do better."
        if requirement.metric == "false alarms" and judge.rule.names[2:]:
            if target not in (None, judge.card.alarm):
                return f"{spec} doesn't aim at an alarm; give it target={judge.card.alarm}."
            if is_black_box and not target:
                return f"{spec} stops at any wrong class; give it target={judge.card.alarm}."
        return _almost_no_change(spec, attack, judge.card.clip, records)

    def _stronger(
        self, requirement: Requirement, setup: Setup, spec: str, probed: Records
    ) -> Iterator[str]:
        """A sentence for each time that a stock attack fools one of these clips."""
        judge, evaluation = setup.judge, self.evaluation
        for record in probed:
            attack = setup.attacks[spec]
            attack = attack if record.chosen is None else attack.at(record.chosen)
            for name, stock in _stock_attacks(attack, self.load_network is not None).items():
                if stock.needs_network and evaluation.network is None and self.load_network:
                    evaluation = replace(evaluation, network=self.load_network())
                found = evaluation.attempt(judge, self.read(record), spec, stock).record
                if found.status == "fooled" and requirement.is_against(found, judge.card):
                    yield (
                        f"{spec} is too weak: with the same limits, {name} fools {record.id}, "
                        "which held against it. Gate on that attack instead."
                    )


def _almost_no_change(spec: str, attack: Attack, shape: ClipShape, records: Records) -> str | None:
    if isinstance(attack, BudgetedAttack):
        if attack.norm == "linf":
            return None if attack.levels else f"{spec} may change nothing."
        values = attack.values_in_reach(shape)
        if attack.budget**2 >= _LEAST_CHANGE * values:
            return None
        return (
            f"{spec} may change almost nothing: its eps is the length of the whole change, and "
            f"one grey level on every value has a length of {math.sqrt(values):.0f}."
        )
    areas = [r.occluded_area or 0 for r in records if r.status in ("held", "fooled")]
    if attack.access != "cabin" and areas and max(areas) * shape.frames < _LEAST_CHANGE:
        return f"{spec} changed almost nothing: under 1% of one frame's pixels."
    return None


def _stock_attacks(attack: Attack, has_network: bool) -> dict[str, Attack]:
    """By name, our attacks at their default effort that may change what this one may."""
    if isinstance(attack, Bsc):
        usual = Bsc()
        if attack.search == usual.search and attack.queries >= usual.queries:
            return {}
        name = f"its default search of {usual.queries} queries"
        return {
            name: attack.with_settings(
                search=usual.search, queries=usual.queries, margin=0, shrink=0
            )
        }
    if not isinstance(attack, BudgetedAttack) or attack.is_control:
        return {}
    if isinstance(attack, Pgd) and attack.steps >= Pgd().steps:
        return {}
    stock: dict[str, Attack] = {}
    if has_network:
        stock["pgd"] = with_budget_of(attack, Pgd).with_settings(stop="fooled")
    elif attack.frame == "salient":  # which frame that is can't be found again
        return {}
    searched_fully = attack.query_budget >= Square().queries
    if attack.norm == "linf" and not searched_fully and (attack.query_budget or not has_network):
        stock[f"square at {Square().queries} queries"] = with_budget_of(attack, Square)
    return stock
