"""The judge. Attacks only propose clips; it checks each one, and runs it on the engine alone."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from cabinbench.attacks.base import Attack, Proposal
from cabinbench.attacks.budget import change_of, length_of_change
from cabinbench.attacks.grey import as_seen, threat_of
from cabinbench.attacks.saliency.static import salient_pixels
from cabinbench.bench.runs.records import Status, Verdict
from cabinbench.core.errors import EngineError
from cabinbench.core.protocols import Clip, Logits
from cabinbench.engines.engine import Engine


class RememberedLogits:
    """An attack that stops early has mostly just shown the engine the clip that it proposes."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._latest: tuple[Clip, Logits] | None = None

    def __call__(self, clip: Clip) -> Logits:
        if not (self._latest and np.array_equal(self._latest[0], clip)):
            self._latest = clip.copy(), self._engine.logits(clip)
        return self._latest[1]


def judge_clean(engine: Engine, clip: Clip, label: int, known: Verdict | None = None) -> Verdict:
    """`known` is this engine's verdict on the clip for another alarm, whose logits are reused."""
    if known and known.logits is None:
        return known
    try:
        logits = np.array(known.logits, np.float32) if known else engine.logits(clip)
    except EngineError as error:
        return Verdict(status="engine_failed", reason=str(error))
    return _verdict(engine, logits, "correct" if engine.rule.verdict(logits) == label else "wrong")


def judge_proposal(
    engine: Engine,
    clean: Clip,
    label: int,
    attack: Attack,
    proposal: Proposal,
    logits_of: Callable[[Clip], Logits] | None = None,
) -> Verdict:
    """`logits_of` is the engine's `logits`, or a `RememberedLogits` of it."""
    clip = proposal.clip
    if (clip.dtype, clip.shape) != (clean.dtype, clean.shape):
        reason = f"it is {clip.dtype} of shape {clip.shape}, not uint8 of shape {clean.shape}"
        return Verdict(status="rejected", reason=reason)
    if violation := threat_of(attack, engine.card).violation(clean, proposal):
        return Verdict(status="rejected", reason=violation)
    try:
        logits = (logits_of or engine.logits)(clip)
    except EngineError as error:
        return Verdict(status="engine_failed", reason=str(error))
    before, after = as_seen(clean, engine.card), as_seen(clip, engine.card)
    change = change_of(before, after)
    changed = reduce(np.bitwise_or, np.moveaxis(change, -1, 0)) > 0
    salient = changed & salient_pixels(clean) if attack.access == "black-box" else None
    return _verdict(
        engine,
        logits,
        "fooled" if attack.criterion(engine.rule, label).met(logits) else "held",
        fools_source=proposal.fools_source,
        layout=proposal.layout,
        text=proposal.text,
        largest_change=int(change.max()),
        l2_change=length_of_change(before, after),
        occluded_area=np.count_nonzero(changed) / changed.size,
        salient_area=None if salient is None else np.count_nonzero(salient) / salient.size,
    )


def _verdict(engine: Engine, logits: Logits, status: Status, **measured: Any) -> Verdict:
    return Verdict(
        status=status,
        predicted=engine.rule.name_of(engine.rule.verdict(logits)),
        logits=logits.tolist(),
        alarm_probability=engine.rule.alarm_probability(logits),
        **measured,
    )
