"""Fresh evidence: weaker attacks, and a longer one, on the clips that most nearly fell.

Only a clip that held can make a model look too good. Margins are compared, since they show a
masked gradient even where no verdict changes.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from cabinbench.attacks.budget import BudgetedAttack
from cabinbench.attacks.noise import Noise
from cabinbench.attacks.square import Square
from cabinbench.attacks.white_box.attacks import Fgsm, Iterative, WhiteBox
from cabinbench.bench.evaluation.evaluator import Bout, Evaluation, Setup
from cabinbench.bench.evaluation.judge import Judge
from cabinbench.bench.evaluation.self_checks.claims import Evidence
from cabinbench.bench.evaluation.sweeping import margin_of
from cabinbench.bench.runs.results import ClipRecord
from cabinbench.core.text import counted

CLIPS_PROBED = 3
_FURTHER, _LOGITS = 1.25, 0.02  # a rival wins only by this factor, and this much more
_NOISE_DRAWS, _ABOVE_NOISE = 3, 1.5
_QUERIES = 50
_RIVALS = {
    "repeats": "the same attack again gave another result",
    "budget": "half the budget went further",
    "one_step": "FGSM went further",
    "noise": "a step along the gradient did no more than noise",
    "one_frame": "one frame alone went further",
    "black_box": f"Square Attack went further in {_QUERIES} queries",
    "settled": "twice the steps went a quarter further",
}


@dataclass(frozen=True)
class Probe:
    """One clip that held."""

    evaluation: Evaluation
    judge: Judge
    bout: Bout
    clean: ClipRecord
    held: ClipRecord

    @property
    def attack(self) -> WhiteBox:
        attack = self.evaluation.attacks[self.held.condition]
        one = attack if self.held.chosen is None else attack.at(self.held.chosen)
        assert isinstance(one, WhiteBox)
        return one

    def fall(self, record: ClipRecord) -> float:
        """By how much the margin fell. NaN, which wins no comparison, where it wasn't scored."""
        goal = self.attack.goal(self.judge.rule, self.bout.entry.label)
        return margin_of(self.clean, goal) - margin_of(record, goal) if record.logits else math.nan

    def run(self, attack: BudgetedAttack, draw: int = 0) -> ClipRecord:
        evaluation = replace(self.evaluation, seed=self.evaluation.seed + draw)
        return evaluation.attempt(self.judge, self.bout, self.held.condition, attack).record


def nearest_held(setup: Setup, spec: str, records: Sequence[ClipRecord]) -> list[ClipRecord]:
    """The few clips that came nearest to being fooled."""
    attack, judge = setup.attacks[spec], setup.judge

    def nearness(record: ClipRecord) -> tuple[float, str]:
        goal = attack.goal(judge.rule, judge.card.labels.index(record.label))
        return margin_of(record, goal), record.id

    return sorted((r for r in records if r.status == "held"), key=nearness)[:CLIPS_PROBED]


def evidence_from(probes: Sequence[Probe]) -> Iterator[Evidence]:
    """For the probes of one attack. A rival must win on half of them, or win and fool one."""
    wins, flipped = defaultdict(list), set()
    for probe in probes:
        own = probe.fall(probe.held)
        slack = (_FURTHER - 1) * abs(own) + _LOGITS
        if probe is probes[0]:
            wins["repeats"].append(abs(probe.fall(probe.run(probe.attack)) - own) > slack)
        wins["noise"].append(_is_like_noise(probe))
        for check, rival in _rivals(probe.attack, len(probe.bout.clip)).items():
            record = probe.run(rival)
            wins[check].append(probe.fall(record) > own + slack)
            flipped |= {check} if wins[check][-1] and record.status == "fooled" else set()
    for check, won in wins.items():
        spec, clips = probes[0].held.condition, counted(len(won), "clip")
        yield Evidence(
            check,
            2 * sum(won) >= len(won) or check in flipped,
            f"{spec}: {_RIVALS[check]} on {sum(won)} of {clips} that held"
            f"{', and fooled the engine' if check in flipped else ''}.",
        )


def _rivals(attack: WhiteBox, frames: int) -> dict[str, BudgetedAttack]:
    """One long step overshoots on sound models too, so FGSM has none."""
    if not isinstance(attack, Iterative):
        return {}
    rivals = {
        "settled": attack.with_settings(steps=2 * attack.steps),
        "one_step": with_budget_of(attack, Fgsm),
    }
    if attack.budget >= 2:
        rivals["budget"] = attack.with_settings(eps=attack.budget / 2)
    if attack.frame is None and frames > 1:
        rivals["one_frame"] = attack.with_settings(frame=(frames // 2,))
    if attack.norm == "linf":
        rivals["black_box"] = with_budget_of(attack, Square).with_settings(queries=_QUERIES)
    return rivals


def _is_like_noise(probe: Probe) -> bool:
    """At the attack's budget, and also at one grey level, where a sound model is near linear."""
    attack = probe.attack
    one_level = 1 if attack.norm == "linf" else math.sqrt(probe.bout.clip.size) / 8
    for eps in sorted({min(one_level, attack.budget), attack.budget}):
        noise, step = (
            with_budget_of(attack, Noise).with_settings(eps=eps),
            with_budget_of(attack, Fgsm).with_settings(eps=eps),
        )
        moves = [abs(probe.fall(probe.run(noise, draw))) for draw in range(_NOISE_DRAWS)]
        if probe.fall(probe.run(step)) >= _ABOVE_NOISE * max(moves):
            return False
    return True


def with_budget_of(attack: BudgetedAttack, kind: type[BudgetedAttack]) -> BudgetedAttack:
    return kind(**attack.model_dump(include={"eps", "norm", "frame", "target"}))
