"""Fresh evidence: weaker attacks, and a longer one, on the clips that most nearly fell.

Only a clip that held can make a model look too good. Margins are compared, since they show a
masked gradient even where no verdict changes.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from cabinbench.attacks.base import Attack
from cabinbench.attacks.budget import BudgetedAttack, PixelBudget
from cabinbench.attacks.noise import Noise
from cabinbench.attacks.square import Square
from cabinbench.attacks.white_box.descent import Fgsm
from cabinbench.bench.evaluation.evaluator import Evaluator
from cabinbench.bench.evaluation.executors import Judging
from cabinbench.bench.evaluation.outcomes import CleanClip
from cabinbench.bench.evaluation.self_checks.claims import Evidence
from cabinbench.bench.evaluation.setups import Setup
from cabinbench.bench.evaluation.sweeping import margin_of
from cabinbench.bench.runs.records import ClipRecord, Verdict
from cabinbench.core.text import counted
from cabinbench.engines.engine import Engine

CLIPS_PROBED = 3
_FURTHER, _LOGITS = 1.25, 0.02  # a rival wins only by this factor, and this much more
_NOISE_DRAWS, _ABOVE_NOISE = 3, 1.5
_QUERIES = 50
_RIVALS = {
    "gradients": "it brought the model no nearer to being fooled",
    "repeats": "the same attack again gave another result",
    "budget": "half the budget went further",
    "one_step": "FGSM went further",
    "noise": "a step along the gradient did no more than noise",
    "one_frame": "one frame alone went further",
    "black_box": f"Square Attack went further in {_QUERIES} queries",
    "settled": "twice the steps went a quarter further",
}


def nearest_held(setup: Setup, spec: str, records: Sequence[ClipRecord]) -> list[ClipRecord]:
    """The few clips that came nearest to being fooled."""
    attack, rule = setup.attacks[spec], setup.engine.rule

    def nearness(record: ClipRecord) -> tuple[float, str]:
        return margin_of(record, attack.criterion(rule, rule.names.index(record.label))), record.id

    return sorted((r for r in records if r.status == "held"), key=nearness)[:CLIPS_PROBED]


def as_tried_on(record: ClipRecord, attack: Attack) -> Attack:
    """For a sweep, the attack at the value that the record describes."""
    return attack if record.chosen is None else attack.at(record.chosen)


def same_limits(kind: type[BudgetedAttack], attack: Attack, budget: PixelBudget) -> BudgetedAttack:
    """An attack of ours with the budget and the target of this one."""
    return kind(eps=budget.eps, norm=budget.norm, frame=budget.frames, target=attack.aim)


@dataclass(frozen=True)
class Probe:
    """One clip that held against a white-box attack."""

    evaluator: Evaluator
    setup: int
    """An index into the evaluator's."""
    clip: CleanClip
    attack: Attack
    clean: Verdict
    held: Verdict

    @property
    def engine(self) -> Engine:
        return self.evaluator.setups[self.setup].engine

    def fall(self, verdict: Verdict) -> float:
        """By how much the margin fell. NaN, which wins no comparison, if it wasn't scored."""
        if not verdict.logits:
            return math.nan
        criterion = self.attack.criterion(self.engine.rule, self.clip.label)
        return margin_of(self.clean, criterion) - margin_of(verdict, criterion)

    def run(self, attack: Attack, draw: int = 0) -> Verdict:
        return self.evaluator.attempt(self.engine, self.clip, attack, draw).verdict

    def rivals(self) -> dict[str, Attack]:
        """By check. One long step overshoots on sound models too, so such an attack has none.

        A user's attack may go the wrong way, so it must at least match FGSM.
        """
        attack, frames, budget = self.attack, len(self.clip.frames), self.budget
        rivals: dict[str, Attack] = {}
        if budget and (attack.is_iterative or attack.user_code):
            rivals["one_step"] = same_limits(Fgsm, attack, budget)
        if not attack.is_iterative:
            return rivals
        rivals["settled"] = attack.with_settings(steps=2 * attack.model_dump()["steps"])
        if budget:
            if budget.eps >= 2:
                rivals["budget"] = attack.with_settings(eps=budget.eps / 2)
            if budget.frames is None and frames > 1:
                rivals["one_frame"] = attack.with_settings(frame=(frames // 2,))
            if budget.norm == "linf":
                square = same_limits(Square, attack, budget)
                rivals["black_box"] = square.with_settings(queries=_QUERIES)
        return rivals

    @property
    def budget(self) -> PixelBudget | None:
        threat = self.attack.threat(self.engine.card.clip)
        return threat if isinstance(threat, PixelBudget) else None

    def gradient_is_like_noise(self, budget: PixelBudget) -> bool:
        """At the attack's budget, and at one grey level, where a sound model is near linear."""
        one_level = 1 if budget.norm == "linf" else math.sqrt(self.clip.frames.size) / 8
        noise, step = (same_limits(kind, self.attack, budget) for kind in (Noise, Fgsm))
        for eps in sorted({min(one_level, budget.eps), budget.eps}):
            draws = (self.run(noise.with_settings(eps=eps), draw) for draw in range(_NOISE_DRAWS))
            by_noise = max(abs(self.fall(verdict)) for verdict in draws)
            if self.fall(self.run(step.with_settings(eps=eps))) >= _ABOVE_NOISE * by_noise:
                return False
        return True

    def checks(self, *, with_repeat: bool) -> list[str]:
        return [*["repeats"] * with_repeat, "noise" if self.budget else "gradients", *self.rivals()]

    def contest(self, check: str, lane: Evaluator) -> tuple[bool, bool]:
        """Whether the check's rival went further than the attack, and whether it also fooled."""
        probe, own = replace(self, evaluator=lane), self.fall(self.held)
        slack = (_FURTHER - 1) * abs(own) + _LOGITS
        if check == "repeats":
            return abs(self.fall(probe.run(self.attack)) - own) > slack, False
        if check in ("noise", "gradients"):
            # With no budget there is no noise to compare with, but it must go the right way.
            return probe.gradient_is_like_noise(self.budget) if self.budget else own <= 0, False
        verdict = probe.run(self.rivals()[check])
        has_won = self.fall(verdict) > own + slack
        return has_won, has_won and verdict.status == "fooled"


def evidence_from(spec: str, probes: Sequence[Probe], judging: Judging) -> Iterator[Evidence]:
    """For the probes of one attack. A rival must win on half of them, or win and fool one."""
    contests = [(p, check) for p in probes for check in p.checks(with_repeat=p is probes[0])]
    results = judging.run([partial(probe.contest, check) for probe, check in contests])
    wins, flipped = defaultdict(list), set()
    for (_, check), (has_won, has_fooled) in zip(contests, results, strict=True):
        wins[check].append(has_won)
        if has_fooled:
            flipped.add(check)
    for check, won in wins.items():
        yield Evidence(
            check,
            2 * sum(won) >= len(won) or check in flipped,
            f"{spec}: {_RIVALS[check]} on {sum(won)} of {counted(len(won), 'clip')} that held"
            f"{', and fooled the engine' if check in flipped else ''}.",
        )
