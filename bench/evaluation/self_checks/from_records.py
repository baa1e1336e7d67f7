"""The evidence that a run's own conditions give, over all their clips."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import permutations

from cabinbench.attacks.base import Attack
from cabinbench.attacks.budget import BudgetedAttack
from cabinbench.attacks.white_box.attacks import Iterative, WhiteBox
from cabinbench.bench.evaluation.self_checks.claims import Evidence
from cabinbench.bench.runs.results import ClipRecord
from cabinbench.core.text import counted

Records = Sequence[ClipRecord]
_SHARE_NOT_TRANSFERRED = 0.1
_SHARE_BEHIND = 0.05
_BY_CHANCE = 0.05


def evidence_in(
    attacks: Mapping[str, Attack], records: Mapping[str, Records]
) -> Iterator[Evidence]:
    for spec, attack in attacks.items():
        if isinstance(attack, WhiteBox):
            yield from _of_one(spec, records[spec])
    for (spec, attack), (other, rival) in permutations(attacks.items(), 2):
        if check := _why_weaker(rival, attack):
            better, worse, both = _disagreements(records[other], records[spec])
            yield Evidence(
                check,
                _is_behind(better, worse, both, many_steps=isinstance(attack, Iterative)),
                f"{other} fooled {counted(better, 'clip')} that {spec} didn't, against {worse} "
                "the other way round.",
            )


def _of_one(spec: str, records: Records) -> Iterator[Evidence]:
    broken = [record for record in records if record.status == "attack_failed"]
    why = f": {broken[0].reason}" if broken else ""
    yield Evidence(
        "gradients", bool(broken), f"{spec} broke on {counted(len(broken), 'clip')}{why}."
    )
    if crafted := [record for record in records if record.fools_source and record.predicted]:
        lost = sum(record.status != "fooled" for record in crafted)
        yield Evidence(
            "transfer",
            lost > _SHARE_NOT_TRANSFERRED * len(crafted),
            f"{lost} of the {counted(len(crafted), 'clip')} of {spec} that fool PyTorch don't "
            "fool the engine.",
        )


def _why_weaker(rival: Attack, attack: Attack) -> str | None:
    """The check by which `rival` should never do better, if there is one."""
    if not isinstance(attack, WhiteBox) or not isinstance(rival, BudgetedAttack):
        return None
    if (
        attack.is_sweep
        or (rival.norm, rival.target) != (attack.norm, attack.target)
        or rival.budget > attack.budget
        or attack.frame not in (None, rival.frame)
    ):
        return None
    if rival.access == "control":
        return "noise"
    if isinstance(attack, Iterative) and not isinstance(rival, Iterative):
        return "black_box" if rival.access == "black-box" else "one_step"
    if type(rival) is not type(attack) or getattr(rival, "steps", 1) > getattr(attack, "steps", 1):
        return None
    if rival.frame != attack.frame:
        # One step on each frame in turn is many tries, which one step on all needn't match.
        return "one_frame" if rival.frame != "each" or isinstance(attack, Iterative) else None
    return "budget" if rival.budget < attack.budget else None


def _disagreements(first: Records, second: Records) -> tuple[int, int, int]:
    """The clips that only the first fooled, only the second, and that both attacked."""
    pairs = [
        (one.status, other.status)
        for one, other in zip(first, second, strict=True)
        if {one.status, other.status} <= {"held", "fooled"}
    ]
    return pairs.count(("fooled", "held")), pairs.count(("held", "fooled")), len(pairs)


def _is_behind(better: int, worse: int, both: int, *, many_steps: bool) -> bool:
    if many_steps or better <= worse:
        return better - worse > _SHARE_BEHIND * both
    from scipy.stats import binomtest

    # One long step overshoots on some clips of any model, so it takes a sign test.
    return bool(binomtest(better, better + worse, alternative="greater").pvalue < _BY_CHANCE)
