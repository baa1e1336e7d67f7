"""Attacks propose; this decides, by running uint8 clips one at a time through the engine."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cabinbench.attacks.base import Ask, Attack, Proposal
from cabinbench.attacks.budget import change_of, length_of_change
from cabinbench.attacks.criterion import Criterion
from cabinbench.attacks.saliency.static import salient_pixels
from cabinbench.bench.runs.results import CLEAN, ClipRecord, Status
from cabinbench.core.data.clip_sets import ClipEntry
from cabinbench.core.errors import EngineError
from cabinbench.core.model.decision import DecisionRule
from cabinbench.core.model.description import ModelCard
from cabinbench.core.protocols import Clip
from cabinbench.engines.engine import Engine
from cabinbench.engines.queries import QueryCounter


@dataclass(frozen=True)
class Judge:
    engine: Engine

    @property
    def card(self) -> ModelCard:
        return self.engine.card

    @property
    def rule(self) -> DecisionRule:
        return self.engine.rule

    def oracle_for(self, attack: Attack, ask: Ask | None = None) -> QueryCounter:
        label_by = self.rule if attack.sees_label_only else None
        return QueryCounter(self.engine.backend, attack.query_budget, label_by, ask)

    def clean(self, entry: ClipEntry, clip: Clip) -> ClipRecord:
        return self._run(
            entry, CLEAN, clip, Criterion(self.rule, entry.label), ("correct", "wrong")
        )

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
        goal: Criterion,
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
