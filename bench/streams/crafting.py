"""Crafting a stream attack on some clips, and judging it on others at their own resolution."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cabinbench.attacks.stream.base import Overlay, StreamAttack, Workshop, random_start
from cabinbench.bench.stats.metrics import rate_of
from cabinbench.bench.streams.attack_file import HeldOut
from cabinbench.core.data.clip_sets import ClipEntry, sample
from cabinbench.core.errors import EngineError, InputError, UnreadableVideoError
from cabinbench.core.hashes import rng_for
from cabinbench.core.progress import Progress
from cabinbench.core.protocols import Alteration, Clip
from cabinbench.core.video.clips import cut_altered, unaltered
from cabinbench.engines.engine import Engine
from cabinbench.engines.queries import QueryCounter

if TYPE_CHECKING:
    from cabinbench.models.network import Network

ALIGNMENTS = 8
MAX_CLIPS, MAX_BYTES = 256, 1 << 30


@dataclass(frozen=True)
class Crafted:
    overlay: Overlay
    used: list[ClipEntry]
    queries: int
    unreadable: list[str]


@dataclass(frozen=True)
class Crafter:
    attack: StreamAttack
    engine: Engine
    seed: int
    progress: Progress

    def craft(self, entries: Sequence[ClipEntry], network: "Network | None") -> Crafted:
        shape, used, clips, unreadable = self.engine.card.clip, [], [], []
        limit = min(MAX_CLIPS, MAX_BYTES // math.prod(shape.dims))
        for entry in self.progress(
            sample(self._aimed_at(entries), limit, seed=self.seed), "Reading"
        ):
            try:
                clip = entry.read(shape)
            except UnreadableVideoError as error:
                unreadable.append(str(error))
                continue
            if not self._aim_is_met(clip):
                used.append(entry)
                clips.append(clip)
        if not clips:
            lack = "raises a true alarm" if self.attack.aim == "hide" else "is rightly quiet"
            raise InputError(
                f"no clip to craft on {lack}, so there is nothing to {self.attack.aim}"
            )
        oracle = QueryCounter(self.engine.backend, self.attack.query_budget)
        rng = rng_for(self.seed, "craft")
        workshop = Workshop(
            np.stack(clips), shape, self.engine.rule, rng, self.progress, oracle, network
        )
        return Crafted(self.attack.craft(workshop), used, oracle.spent, unreadable)

    def hold_out(self, overlay: Overlay, entries: Sequence[ClipEntry], split: str) -> HeldOut:
        """Each random attack is drawn afresh, so that no lucky or unlucky one decides."""
        crafted, random, groups, unscored = [], [], [], {}
        for entry in self.progress(self._aimed_at(entries), "Trying it on other clips"):
            shape = self.engine.card.clip
            rng = rng_for(self.seed, entry.id)
            overlays = [overlay] * ALIGNMENTS
            overlays += [self.attack.random(shape, rng) for _ in range(ALIGNMENTS)]
            changes = [unaltered, *(_started_at(each, random_start(rng)) for each in overlays)]
            try:
                timeline = entry.timeline(shape)
                clean, *met = map(
                    self._aim_is_met, cut_altered(entry.file, timeline, shape, changes)
                )
            except (UnreadableVideoError, EngineError) as error:
                unscored[entry.path] = str(error)
                continue
            if not clean:
                crafted.append(met[:ALIGNMENTS])
                random.append(met[ALIGNMENTS:])
                groups.append(entry.group)
        each_window = np.repeat(groups, ALIGNMENTS).tolist()
        return HeldOut(
            split=split,
            clips=len(groups),
            alignments=ALIGNMENTS,
            success=rate_of(np.ravel(crafted).tolist(), each_window),
            at_every_alignment=rate_of([all(windows) for windows in crafted], groups),
            random_success=rate_of(np.ravel(random).tolist(), each_window),
            unscored=unscored,
        )

    def _aimed_at(self, entries: Sequence[ClipEntry]) -> list[ClipEntry]:
        hiding = self.attack.aim == "hide"
        return [entry for entry in entries if (entry.label == self.engine.rule.alarm) == hiding]

    def _aim_is_met(self, clip: Clip) -> bool:
        rule = self.engine.rule
        raised = rule.verdict(self.engine.run(clip[None])[0]) == rule.alarm
        return raised == (self.attack.aim == "raise")


def _started_at(overlay: Overlay, start: float) -> Alteration:
    return lambda picture, time, aspect: overlay.apply(picture, start + time, aspect)
