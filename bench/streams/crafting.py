"""Crafting a stream attack on some clips, and trying it on others at their own resolution."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from statistics import median_low

import numpy as np

from cabinbench.attacks.base import Gradients
from cabinbench.attacks.stream import parse_stream_attack
from cabinbench.attacks.stream.base import CraftingInput, Overlay, Region, random_start
from cabinbench.attacks.stream.pattern import Pattern
from cabinbench.bench.stats.intervals import FEW_GROUPS
from cabinbench.bench.stats.metrics import rate_of
from cabinbench.bench.streams.attack_file import (
    AttackFile,
    HeldOut,
    StoredOverlay,
    oldest_format_for,
)
from cabinbench.core.data.clip_sets import ClipEntry, sample
from cabinbench.core.data.craft_splits import CraftOptions, divide_clips
from cabinbench.core.errors import (
    AttackError,
    EngineError,
    InputError,
    UnreadableVideoError,
    suggest,
)
from cabinbench.core.hashes import hash_path, rng_for
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.model.decision import DecisionRule
from cabinbench.core.model.description import ModelCard, find_label
from cabinbench.core.model.first_format import fits_first_format
from cabinbench.core.model.placement import place
from cabinbench.core.progress import no_progress
from cabinbench.core.protocols import Alteration, Clip, Logits
from cabinbench.core.text import counted
from cabinbench.core.video.clips import cut_altered, cut_clip, frame_rate, pick_frames, unaltered
from cabinbench.engines.engine import Engine
from cabinbench.engines.queries import QueryCounter

ALIGNMENTS = 8
MAX_CLIPS, MAX_BYTES = 256, 1 << 30
_COMPARED_WINDOWS = 64
_USUAL_FPS, _SAME_RATE = 25, 1.1
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Footage:
    """One clip to craft on."""

    entry: ClipEntry
    clip: Clip
    filled: Region
    fps: Fraction | None


class Crafter:
    """Building one checks the SPEC and the clips, so that a mistake costs no export."""

    def __init__(self, spec: str, card: ModelCard, data: Path, options: CraftOptions) -> None:
        self.attack = parse_stream_attack(spec)
        if not (card.alarms and card.clip.has_length):
            raise InputError(
                f"{card.name}: an attack on a stream needs 'alarm', and 'clip.seconds' or "
                "'clip.stride'"
            )
        self._spec, self._card, self._alarm = spec, card, self._alarm_among(card, spec)
        timed = card.clip.at_rate(_USUAL_FPS)
        # Making an overlay also raises now for settings that can't work.
        if not isinstance(self.attack.random(timed, np.random.default_rng(0)), StoredOverlay):
            raise InputError(f"attack {spec}: its overlay must be a Pattern or ScrollingComments")
        self._seed, self._progress = options.get("seed", 0), options.get("progress", no_progress)
        self._splits = divide_clips(data, card, options)
        for entry in (*self._splits.own, *self._splits.held_out):
            entry.check_timed(timed)

    def craft(
        self, engine: Engine, gradients: Gradients | None, lowered: Gradients | None = None
    ) -> AttackFile:
        """`lowered` is the engine's own FP16 or INT8 graph, for a second try."""
        footage, cautions = self._read_clips(engine)
        used, shape = [each.entry for each in footage], self._timed_shape(footage, cautions)
        queries = QueryCounter(engine.backend, self.attack.query_budget)
        given = CraftingInput(
            np.stack([each.clip for each in footage]),
            [each.filled for each in footage],
            shape,
            self._rule_of(engine),
            rng_for(self._seed, "craft"),
            self._progress,
            queries,
            gradients,
            bool(self._card.grey),
        )
        overlay, through = self._search(given), None
        if lowered and (second := self._second_try(overlay, given, lowered, engine)):
            overlay, through = second, engine.info.precision
        hashes, groups = {hash_path(entry.file) for entry in used}, {entry.group for entry in used}
        unseen = [
            e
            for e in self._splits.held_out
            if not (e.group in groups or hash_path(e.file) in hashes)
        ]
        cautions += [f"{engine.info.name}: {caution}" for caution in engine.cautions]
        if missing := len(self._splits.missing):
            cautions.append(f"Left out as missing: {counted(missing, 'listed video')}.")
        if shared := len(self._splits.held_out) - len(unseen):
            left_out = counted(shared, "clip")
            cautions.append(f"Left out {left_out} from a source that it was crafted on.")
        if (count := len({entry.group for entry in unseen})) < FEW_GROUPS:
            sources = counted(count, "independent source")
            cautions.append(f"Tried on {sources}, so the intervals are wide.")
        clip_alone = ModelCard(name=self._card.name, labels=self._card.labels, clip=overlay.clip)
        return AttackFile(
            format=oldest_format_for(overlay, fits_first_format=fits_first_format(clip_alone)),
            spec=self._spec,
            settings=self.attack.model_dump(),
            model=engine.card.name,
            alarm=self._alarm,
            engine=engine.info,
            seed=self._seed,
            crafted_on=sorted(hashes),
            queries=queries.spent,
            through=through,
            held_out=self._try_on(unseen, overlay, engine),
            cautions=cautions,
            overlay=overlay,
        )

    def _alarm_among(self, card: ModelCard, spec: str) -> str:
        alarms = tuple(card.alarms)
        if (named := self.attack.alarm) is None:
            if alarms[1:]:
                raise InputError(
                    f"attack {spec}: the model has the alarms {', '.join(alarms)}, and an attack "
                    f"aims at one; add a setting such as alarm={alarms[0]}"
                )
            return alarms[0]
        if (index := find_label(named, alarms)) is None:
            mend = suggest(named, alarms)
            raise InputError(f"attack {spec}: the model has no alarm '{named}'; {mend}")
        return alarms[index]

    def _search(self, given: CraftingInput) -> Overlay:
        overlay = self.attack.craft(given)
        if given.grey and not overlay.is_grey:
            raise InputError(
                f"attack {self._spec}: it changes colour, which a grey model's camera can't show; "
                "make it change the 3 channels alike"
            )
        return overlay

    def _second_try(
        self, first: Overlay, given: CraftingInput, lowered: Gradients, engine: Engine
    ) -> Overlay | None:
        """The overlay from the engine's own graph, if it is the stronger. They are compared on the
        crafting clips, so that the held-out ones choose nothing.
        """

        def failures(overlay: Overlay) -> tuple[int, float]:
            answers = [engine.logits(overlay.apply_to_clip(window)) for window in windows]
            missed = sum(not self._aim_is_met(logits, engine) for logits in answers)
            return missed, sum(self.attack.loss(logits, given.rule) for logits in answers)

        try:
            second = self._search(replace(given, gradients=lowered))
        except AttackError as error:
            _log.warning("the try through the %s graph failed: %s", engine.info.precision, error)
            return None
        windows = given.draw_windows(_COMPARED_WINDOWS)
        return second if failures(second) < failures(first) else None

    def _timed_shape(self, footage: Sequence[_Footage], cautions: list[str]) -> ClipShape:
        """An overlay depends on the time alone, so a stride is taken at the footage's own rate."""
        if not self._card.clip.stride:
            return self._card.clip
        rates = sorted(float(each.fps or _USUAL_FPS) for each in footage)
        usual = median_low(rates)
        if rates[-1] > _SAME_RATE * rates[0]:
            cautions.append(
                f"It is timed for {usual:.4g} frames a second, but the clips have from "
                f"{rates[0]:.4g} to {rates[-1]:.4g}. Craft it on the camera's own footage."
            )
        return self._card.clip.at_rate(usual)

    def _read_clips(self, engine: Engine) -> tuple[list[_Footage], list[str]]:
        """Return the clips on which the aim isn't met yet, and cautions."""
        footage, cautions, aim, shape = [], [], self.attack.aim, self._card.clip
        limit = min(MAX_CLIPS, MAX_BYTES // math.prod(shape.dims))
        chosen = sample(self._aimed_at(self._splits.own), limit, seed=self._seed)
        for entry in self._progress(chosen, "Reading"):
            try:
                timeline = entry.timeline(shape)
                clip = cut_clip(entry.video, timeline, shape)
            except UnreadableVideoError as error:
                cautions.append(f"Left out: {error}")
                continue
            if not self._aim_is_met(engine.logits(clip), engine):
                first = pick_frames(timeline.edges_or_indices, shape)[0]
                filled = place(shape, timeline.size_at(first).aspect).filled(shape)
                footage.append(_Footage(entry, clip, filled, frame_rate(timeline)))
        if not footage:
            lack = "raises a true alarm" if aim == "hide" else "is rightly quiet"
            raise InputError(f"no clip to craft on {lack}, so there is nothing to {aim}")
        return footage, cautions

    def _try_on(self, entries: Sequence[ClipEntry], overlay: Overlay, engine: Engine) -> HeldOut:
        """Each random attack is drawn afresh, so that no lucky or unlucky one decides."""
        crafted, random, groups, unscored, shape = [], [], [], {}, self._card.clip
        for entry in self._progress(self._aimed_at(entries), "Trying it on other clips"):
            rng = rng_for(self._seed, entry.id)
            overlays = [overlay] * ALIGNMENTS
            overlays += [self._random(overlay.clip, rng) for _ in range(ALIGNMENTS)]
            changes = [unaltered, *(_started_at(each, random_start(rng)) for each in overlays)]
            try:
                clips = cut_altered(entry.file, entry.timeline(shape), shape, changes)
                met_when_clean, *met = (self._aim_is_met(engine.logits(c), engine) for c in clips)
            except (UnreadableVideoError, EngineError) as error:
                unscored[entry.path] = str(error)
                continue
            if not met_when_clean:
                crafted.append(met[:ALIGNMENTS])
                random.append(met[ALIGNMENTS:])
                groups.append(entry.group)
        each_window = np.repeat(groups, ALIGNMENTS).tolist()
        return HeldOut(
            split=self._splits.held_out_name,
            clips=len(groups),
            alignments=ALIGNMENTS,
            success=rate_of(np.ravel(crafted).tolist(), each_window),
            at_every_alignment=rate_of([all(windows) for windows in crafted], groups),
            random_success=rate_of(np.ravel(random).tolist(), each_window),
            unscored=unscored,
        )

    def _random(self, shape: ClipShape, rng: np.random.Generator) -> Overlay:
        overlay = self.attack.random(shape, rng)
        return overlay.in_grey() if self._card.grey and isinstance(overlay, Pattern) else overlay

    def _aimed_at(self, entries: Sequence[ClipEntry]) -> list[ClipEntry]:
        """The incidents if the aim is to hide alarms, and otherwise the other clips."""
        hiding = self.attack.aim == "hide"
        return [entry for entry in entries if (self._alarm in entry.labels) == hiding]

    def _rule_of(self, engine: Engine) -> DecisionRule:
        """The engine's card is the one that knows whether the model ends in sigmoids."""
        return DecisionRule.of(engine.card.for_alarm(self._alarm))

    def _aim_is_met(self, logits: Logits, engine: Engine) -> bool:
        return (self._alarm in engine.rule.raised(logits)) == (self.attack.aim == "raise")


def _started_at(overlay: Overlay, start: float) -> Alteration:
    return lambda picture, time, aspect: overlay.apply(picture, start + time, aspect)
