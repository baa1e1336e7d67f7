"""Attacks propose; this decides, by running uint8 clips one at a time through the engine."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cabinbench.attacks.base import Ask, Attack, Proposal, Query, frames_of
from cabinbench.attacks.budget import change_of, length_of_change
from cabinbench.attacks.goal import Goal
from cabinbench.attacks.saliency.static import salient_pixels
from cabinbench.bench.batching import Batching
from cabinbench.bench.results import CLEAN, ClipRecord, Status
from cabinbench.core.clip_sets import ClipEntry
from cabinbench.core.decision import DecisionRule
from cabinbench.core.description import ModelCard
from cabinbench.core.errors import AttackError, EngineError
from cabinbench.core.protocols import Backend, Clip, ClipFilter, Logits
from cabinbench.runtime.backends.defended import DefendedBackend

_CERTAIN = 100


class QueryCounter:
    """All that a black-box attack gets of the engine: counted, capped answers."""

    def __init__(
        self,
        engine: Backend,
        budget: int,
        label_by: DecisionRule | None = None,
        ask: Ask | None = None,
    ) -> None:
        """With `label_by`, an answer tells only the verdict under that rule. `ask` is for a query
        that shares its batch.
        """
        self._ask: Ask = ask or (lambda query: engine.run(frames_of(query)[None])[0])
        self._budget, self._spent, self._label_by = budget, 0, label_by

    @property
    def spent(self) -> int:
        return self._spent

    @property
    def remaining(self) -> int:
        return self._budget - self._spent

    def query(self, clip: Query) -> Logits:
        if not self.remaining:
            raise AttackError(f"it asked for more than its {self._budget} queries")
        self._spent += 1
        logits = self._ask(clip)
        if self._label_by is None:
            return logits
        is_told = np.arange(len(logits)) == self._label_by.verdict(logits)
        return np.where(is_told, _CERTAIN, -_CERTAIN).astype(logits.dtype)


@dataclass(frozen=True)
class Judge:
    engine: Backend
    card: ModelCard
    cautions: tuple[str, ...] = ()
    """What a reader must know about this engine's figures."""
    calibrated_on: frozenset[str] = frozenset()
    defence: ClipFilter | None = None
    batching: Batching = field(default_factory=Batching)
    variant: str | None = None
    """Which of the bundle's graphs it runs."""
    built: bytes | None = None
    """A TensorRT engine of ours, for workers to load."""

    def behind(self, spec: str, defence: ClipFilter) -> "Judge":
        defended = DefendedBackend(self.engine, spec, defence)
        return replace(self, engine=defended, defence=defence, batching=Batching())

    @property
    def rule(self) -> DecisionRule:
        return DecisionRule.of(self.card)

    def oracle_for(self, attack: Attack, ask: Ask | None = None) -> QueryCounter:
        label_by = self.rule if attack.sees_label_only else None
        return QueryCounter(self.engine, attack.query_budget, label_by, ask)

    def clean(self, entry: ClipEntry, clip: Clip) -> ClipRecord:
        return self._run(entry, CLEAN, clip, Goal(self.rule, entry.label), ("correct", "wrong"))

    def attacked(
        self, entry: ClipEntry, clean: Clip, spec: str, attack: Attack, proposal: Proposal
    ) -> ClipRecord:
        clip = proposal.clip
        violation: str | None = f"it is {clip.dtype} of shape {clip.shape}, not the model's clip"
        if clip.dtype == np.uint8 and clip.shape == clean.shape:
            violation = attack.threat(self.card.clip).violation(clean, proposal)
        if violation:
            return self.record(entry, spec, "rejected", reason=violation)
        record = self._run(
            entry, spec, clip, attack.goal(self.rule, entry.label), ("held", "fooled")
        )
        change = change_of(clean, clip)
        changed = (change[..., 0] | change[..., 1] | change[..., 2]) > 0
        record.fools_source, record.layout = proposal.fools_source, proposal.layout_to_store
        record.text = proposal.text
        record.largest_change = int(change.max())
        record.occluded_area = np.count_nonzero(changed) / changed.size
        record.l2_change = length_of_change(clean, clip)
        if attack.access == "black-box":
            record.salient_area = np.count_nonzero(changed & salient_pixels(clean)) / changed.size
        return record

    def record(self, entry: ClipEntry, condition: str, status: Status, **more: Any) -> ClipRecord:
        return ClipRecord(
            id=entry.id,
            path=entry.path,
            label=self.card.labels[entry.label],
            group=entry.group,
            grouped=entry.grouped,
            split=entry.split,
            file_hash=entry.file_hash,
            condition=condition,
            engine=self.engine.info.name,
            defence=self.engine.info.defence,
            status=status,
            **more,
        )

    def _run(
        self,
        entry: ClipEntry,
        condition: str,
        clip: Clip,
        goal: Goal,
        statuses: tuple[Status, Status],
    ) -> ClipRecord:
        """`statuses` are for a goal that is missed, and one that is met."""
        try:
            logits = self.engine.run(clip[None])[0]
        except EngineError as error:
            return self.record(entry, condition, "engine_failed", reason=str(error))
        return self.record(
            entry,
            condition,
            statuses[goal.met(logits)],
            predicted=self.rule.name_of(self.rule.verdict(logits)),
            logits=logits.tolist(),
            alarm_probability=self.rule.alarm_probability(logits),
        )
