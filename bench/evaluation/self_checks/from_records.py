"""The evidence that a run's own conditions give, over all their clips."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import permutations

from cabinbench.attacks.base import Attack
from cabinbench.attacks.budget import PixelBudget
from cabinbench.bench.evaluation.self_checks.claims import Evidence
from cabinbench.bench.runs.records import ClipRecord
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.text import counted

Records = Sequence[ClipRecord]
_SHARE_NOT_TRANSFERRED = 0.1
_SHARE_BEHIND = 0.05
_BY_CHANCE = 0.05


def evidence_in(
    attacks: Mapping[str, Attack], records: Mapping[str, Records], shape: ClipShape
) -> Iterator[Evidence]:
    for spec, attack in attacks.items():
        if attack.access == "white-box":
            yield from _of_one(spec, records[spec])
    for (spec, attack), (other, rival) in permutations(attacks.items(), 2):
        if check := _why_weaker(rival, attack, shape):
            better, worse, both = _disagreements(records[other], records[spec])
            yield Evidence(
                check,
                _is_behind(better, worse, both, many_steps=attack.is_iterative),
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


def _why_weaker(rival: Attack, attack: Attack, shape: ClipShape) -> str | None:
    """The check by which `rival` should never beat a white-box attack, if there is one."""
    own, other = attack.threat(shape), rival.threat(shape)
    if not (isinstance(own, PixelBudget) and isinstance(other, PixelBudget)):
        return None
    is_within = (
        other.norm == own.norm and other.eps <= own.eps and own.frames in (None, other.frames)
    )
    if (
        attack.access != "white-box"
        or attack.sweep(shape)
        or rival.aim != attack.aim
        or not is_within
    ):
        return None
    if rival.is_control:
        return "noise"
    if attack.is_iterative and not (rival.access == "white-box" and rival.is_iterative):
        return "one_step" if rival.access == "white-box" else "black_box"
    if type(rival) is not type(attack) or getattr(rival, "steps", 1) > getattr(attack, "steps", 1):
        return None
    if other.frames != own.frames:
        # One step on each frame in turn is many tries, which one step on all needn't match.
        return "one_frame" if other.frames != "each" or attack.is_iterative else None
    return "budget" if other.eps < own.eps else None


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
