"""A few clean and attacked clips to show side by side, kept as the run goes."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from cabinbench.attacks.base import Attack, Proposal
from cabinbench.attacks.bsc.attack import Bsc
from cabinbench.attacks.bsc.comments import MAX_ALPHA, Placement, square_like
from cabinbench.attacks.criterion import Criterion
from cabinbench.attacks.saliency.static import contrast
from cabinbench.bench.evaluation import pictures
from cabinbench.bench.evaluation.outcomes import Outcome
from cabinbench.bench.runs.folder import Example, Examples
from cabinbench.bench.runs.records import ClipRecord
from cabinbench.core.data.clip_sets import ClipEntry
from cabinbench.core.errors import AttackError
from cabinbench.core.model.decision import DecisionRule
from cabinbench.core.model.description import ModelCard
from cabinbench.core.protocols import Clip

if TYPE_CHECKING:
    from cabinbench.models.network import Network

EXAMPLES_PER_ATTACK = 2
FRAMES_SHOWN = 2


@dataclass(frozen=True)
class _Candidate:
    attack: Attack
    clean: ClipRecord
    attacked: ClipRecord
    before: Clip
    proposal: Proposal


class Gallery:
    """For each attack and alarm, a clip of each of two labels: fooled first, then in order."""

    def __init__(
        self,
        card: ModelCard,
        entries: Sequence[ClipEntry],
        find_network: "Callable[[], Network | None]",
    ) -> None:
        """If a network is found, comments are shown with Grad-CAM. It is asked for only then,
        since a graph has to be converted.
        """
        self._card, self._find_network = card, cache(find_network)
        self._places = {entry.id: place for place, entry in enumerate(entries)}

    def offer(
        self,
        examples: Examples,
        attack: Attack,
        clean: ClipRecord,
        record: ClipRecord,
        outcome: Outcome,
    ) -> Examples:
        """The examples with this clip among them, or the same object if it isn't wanted."""

        def rank(record: ClipRecord) -> tuple[bool, int]:
            return record.status != "fooled", self._places[record.id]

        shown = examples.get(record.condition, [])
        own = [example for example in shown if example.attacked.alarm == record.alarm]
        rivals = [example for example in own if example.attacked.label == record.label]
        rivals = rivals or own[EXAMPLES_PER_ATTACK - 1 :]
        if (
            record.defence
            or not outcome.proposal
            or outcome.original is None
            or any(rank(e.attacked) <= rank(record) for e in rivals)
        ):
            return examples
        kept = [example for example in shown if example not in rivals]
        before = clean.model_copy(
            update={**dict(clean.window_at(record.start) or ()), "windows": None}
        )
        after = record.model_copy(update={"windows": None})
        kept.append(
            self._example(_Candidate(attack, before, after, outcome.original, outcome.proposal))
        )
        return examples | {record.condition: sorted(kept, key=lambda e: rank(e.attacked))}

    def _example(self, kept: _Candidate) -> Example:
        before, after = kept.before, kept.proposal.clip
        changed = np.flatnonzero((before != after).any((1, 2, 3))).tolist() or list(
            range(len(after))
        )
        middles = (
            (2 * part + 1) * len(changed) // (2 * FRAMES_SHOWN) for part in range(FRAMES_SHOWN)
        )
        frames = sorted({changed[index] for index in middles})
        difference = after[frames].astype(np.int16) - before[frames]
        gain = max(1, 127 // max(1, int(np.abs(difference).max())))
        around_grey = np.clip(128 + difference * gain, 0, 255).astype(np.uint8)
        first, second, third = (
            [pictures.lossless_frame(frame) for frame in part]
            for part in (before[frames], after[frames], around_grey)
        )
        more = self._more(kept, frames[0])
        return Example(kept.clean, kept.attacked, frames, gain, first, second, third, more)

    def _more(self, kept: _Candidate, frame: int) -> dict[str, str]:
        before, after, more = kept.before, kept.proposal.clip, {}
        if kept.proposal.heat is not None:
            more["Heat map"] = pictures.heat_over(before[frame], kept.proposal.heat[frame])
        if kept.attack.access in ("black-box", "cabin"):
            more["Attacked, in motion"] = pictures.animation(after, self._card.clip.seconds or 2)
        if isinstance(kept.attack, Bsc):
            more |= self._grad_cams(kept, frame)
            seen = {"clean": before, "attacked": after}
            if type(kept.attack) is Bsc:
                seen["with a square as large as the boxes"] = self._squared(kept.attack, kept)
            for name, clip in seen.items():
                more[f"What draws the eye, {name}"] = pictures.heat_over(
                    clip[frame], contrast(clip[frame])
                )
        return more

    def _grad_cams(self, kept: _Candidate, frame: int) -> dict[str, str]:
        if (network := self._find_network()) is None:
            return {}
        from cabinbench.attacks.saliency.maps import heat_map

        maps, rule = {}, DecisionRule.of(self._card, kept.clean.alarm)
        with suppress(AttackError):  # it has no gradient or no feature map, so nothing to show
            for name, clip, record in (
                ("clean", kept.before, kept.clean),
                ("attacked", kept.proposal.clip, kept.attacked),
            ):
                said = Criterion(rule, rule.names.index(str(record.predicted)))
                heat = heat_map(network, clip, said, "grad-cam")
                maps[f"Grad-CAM for {record.predicted}, {name}"] = pictures.heat_over(
                    clip[frame], heat[frame]
                )
        return maps

    def _squared(self, attack: Bsc, kept: _Candidate) -> Clip:
        square = square_like(attack.overlay(kept.proposal.text, self._card.clip), attack.comments)
        _, highest = square.bounds
        return square.draw(kept.before, [Placement(highest.x // 2, highest.y // 2, MAX_ALPHA)])
