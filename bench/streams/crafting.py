"""Crafting a stream attack on some clips, and trying it on others at their own resolution."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from cabinbench.attacks.base import Gradients
from cabinbench.attacks.stream import parse_stream_attack
from cabinbench.attacks.stream.base import CraftingInput, Overlay, random_start
from cabinbench.bench.stats.intervals import FEW_GROUPS
from cabinbench.bench.stats.metrics import rate_of
from cabinbench.bench.streams.attack_file import AttackFile, HeldOut, StoredOverlay
from cabinbench.core.data.clip_sets import ClipEntry, load_clip_set, sample, splits_in
from cabinbench.core.errors import EngineError, InputError, UnreadableVideoError
from cabinbench.core.hashes import hash_json, hash_path, rng_for
from cabinbench.core.model.description import ModelCard
from cabinbench.core.options import EngineAndDataOptions
from cabinbench.core.progress import no_progress
from cabinbench.core.protocols import Alteration, Clip
from cabinbench.core.text import counted
from cabinbench.core.video.clips import cut_altered, unaltered
from cabinbench.engines.engine import Engine
from cabinbench.engines.queries import QueryCounter

ALIGNMENTS = 8
MAX_CLIPS, MAX_BYTES = 256, 1 << 30


class CraftOptions(EngineAndDataOptions, total=False):
    split: str | None
    held_out: str | None
    seed: int


class Crafter:
    """Building one checks the SPEC and the clips, so that a mistake costs no export."""

    def __init__(self, spec: str, card: ModelCard, data: Path, options: CraftOptions) -> None:
        self.attack = parse_stream_attack(spec)
        if card.alarm is None or card.clip.seconds is None:
            raise InputError(f"{card.name}: an attack on a stream needs 'alarm' and 'clip.seconds'")
        # Making an overlay also raises now for settings that can't work.
        if not isinstance(self.attack.random(card.clip, np.random.default_rng(0)), StoredOverlay):
            raise InputError(f"attack {spec}: its overlay must be a Pattern or ScrollingComments")
        self._spec, self._shape, self._alarm = spec, card.clip, card.alarm
        self._seed, self._progress = options.get("seed", 0), options.get("progress", no_progress)
        self._missing: list[str] = []
        self._own, self._others, self._others_name = self._divide(data, card.labels, options)
        for entry in (*self._own, *self._others):
            entry.check_timed(card.clip)

    def craft(self, engine: Engine, gradients: Gradients | None) -> AttackFile:
        used, clips, cautions = self._read_clips(engine)
        queries = QueryCounter(engine.backend, self.attack.query_budget)
        rng, rule = rng_for(self._seed, "craft"), engine.rule
        overlay = self.attack.craft(
            CraftingInput(
                np.stack(clips), self._shape, rule, rng, self._progress, queries, gradients
            )
        )
        hashes, groups = {hash_path(entry.file) for entry in used}, {entry.group for entry in used}
        unseen = [e for e in self._others if not (e.group in groups or hash_path(e.file) in hashes)]
        cautions += [f"{engine.info.name}: {caution}" for caution in engine.cautions]
        if self._missing:
            cautions.append(f"Left out as missing: {counted(len(self._missing), 'listed video')}.")
        if shared := len(self._others) - len(unseen):
            left_out = counted(shared, "clip")
            cautions.append(f"Left out {left_out} from a source that it was crafted on.")
        if (count := len({entry.group for entry in unseen})) < FEW_GROUPS:
            sources = counted(count, "independent source")
            cautions.append(f"Tried on {sources}, so the intervals are wide.")
        return AttackFile(
            spec=self._spec,
            settings=self.attack.model_dump(),
            model=engine.card.name,
            alarm=self._alarm,
            engine=engine.info,
            seed=self._seed,
            crafted_on=sorted(hashes),
            queries=queries.spent,
            held_out=self._try_on(unseen, overlay, engine),
            cautions=cautions,
            overlay=overlay,
        )

    def _divide(
        self, data: Path, labels: tuple[str, ...], options: CraftOptions
    ) -> tuple[list[ClipEntry], list[ClipEntry], str]:
        """Return the clips to craft on, the clips to try it on, and a name for the latter."""
        load = partial(load_clip_set, data, labels, options, on_missing=self._missing.extend)
        present = splits_in(data) if data.exists() else set()
        split = options.get("split") or ("train" if "train" in present else None)
        held_out = options.get("held_out")
        if split is None and held_out:
            raise InputError("--held-out needs --split, to say which clips to craft on")
        entries = load(split=split)
        if split and not held_out:
            others = present - {split.casefold()}
            held_out = next((name for name in ("test", "val") if name in others), None)
        if split and held_out:
            if held_out.casefold() == split.casefold():
                raise InputError("--held-out must be another split than the one to craft on")
            return entries, load(split=held_out), held_out
        # By class, so that both sides get some of each, and by group, so that none is on both.
        kept: set[str] = set()
        for label in {entry.label for entry in entries}:
            groups = {entry.group for entry in entries if entry.label == label}
            kept.update(sorted(groups, key=lambda group: hash_json([self._seed, group]))[1::3])
        own = [entry for entry in entries if entry.group not in kept]
        return own, [entry for entry in entries if entry.group in kept], "a third of the sources"

    def _read_clips(self, engine: Engine) -> tuple[list[ClipEntry], list[Clip], list[str]]:
        """Return the entries on which the aim isn't met yet, their clips, and cautions."""
        used, clips, cautions, aim = [], [], [], self.attack.aim
        limit = min(MAX_CLIPS, MAX_BYTES // math.prod(self._shape.dims))
        chosen = sample(self._aimed_at(self._own, engine), limit, seed=self._seed)
        for entry in self._progress(chosen, "Reading"):
            try:
                clip = entry.read(self._shape)
            except UnreadableVideoError as error:
                cautions.append(f"Left out: {error}")
                continue
            if not self._aim_is_met(clip, engine):
                used.append(entry)
                clips.append(clip)
        if not clips:
            lack = "raises a true alarm" if aim == "hide" else "is rightly quiet"
            raise InputError(f"no clip to craft on {lack}, so there is nothing to {aim}")
        return used, clips, cautions

    def _try_on(self, entries: Sequence[ClipEntry], overlay: Overlay, engine: Engine) -> HeldOut:
        """Each random attack is drawn afresh, so that no lucky or unlucky one decides."""
        crafted, random, groups, unscored, shape = [], [], [], {}, self._shape
        for entry in self._progress(self._aimed_at(entries, engine), "Trying it on other clips"):
            rng = rng_for(self._seed, entry.id)
            overlays = [overlay] * ALIGNMENTS
            overlays += [self.attack.random(shape, rng) for _ in range(ALIGNMENTS)]
            changes = [unaltered, *(_started_at(each, random_start(rng)) for each in overlays)]
            try:
                clips = cut_altered(entry.file, entry.timeline(shape), shape, changes)
                met_when_clean, *met = (self._aim_is_met(clip, engine) for clip in clips)
            except (UnreadableVideoError, EngineError) as error:
                unscored[entry.path] = str(error)
                continue
            if not met_when_clean:
                crafted.append(met[:ALIGNMENTS])
                random.append(met[ALIGNMENTS:])
                groups.append(entry.group)
        each_window = np.repeat(groups, ALIGNMENTS).tolist()
        return HeldOut(
            split=self._others_name,
            clips=len(groups),
            alignments=ALIGNMENTS,
            success=rate_of(np.ravel(crafted).tolist(), each_window),
            at_every_alignment=rate_of([all(windows) for windows in crafted], groups),
            random_success=rate_of(np.ravel(random).tolist(), each_window),
            unscored=unscored,
        )

    def _aimed_at(self, entries: Sequence[ClipEntry], engine: Engine) -> list[ClipEntry]:
        """The incidents if the aim is to hide alarms, and otherwise the other clips."""
        hiding = self.attack.aim == "hide"
        return [entry for entry in entries if (entry.label == engine.rule.alarm) == hiding]

    def _aim_is_met(self, clip: Clip, engine: Engine) -> bool:
        raised = engine.rule.verdict(engine.logits(clip)) == engine.rule.alarm
        return raised == (self.attack.aim == "raise")


def _started_at(overlay: Overlay, start: float) -> Alteration:
    return lambda picture, time, aspect: overlay.apply(picture, start + time, aspect)
