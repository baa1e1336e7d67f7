"""Taking clips through every condition on every engine."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain, islice
from typing import TYPE_CHECKING

import numpy as np

from cabinbench.attacks.base import Attack, Attempt, Batch, Gradients, Proposal, Sample
from cabinbench.attacks.grey import clip_to_attack
from cabinbench.bench.evaluation import judge
from cabinbench.bench.evaluation.outcomes import CleanClip, JudgedVideo, Outcome, PendingVideo
from cabinbench.bench.evaluation.setups import Setup, setups_of
from cabinbench.bench.evaluation.sweeping import run_sweep
from cabinbench.bench.evaluation.window_verdicts import WindowOutcomes
from cabinbench.bench.runs.records import ConditionKey, Verdict
from cabinbench.bench.runs.results import CLEAN
from cabinbench.bench.runs.saved_clips import SavedClips
from cabinbench.bench.suites.plan import Plan
from cabinbench.core.data.clip_sets import ClipEntry
from cabinbench.core.errors import AttackError, EngineError, InputError, MissingPartError
from cabinbench.core.model.decision import DecisionRule
from cabinbench.core.user_code import running_user_code
from cabinbench.engines.batching import BatchedEngine
from cabinbench.engines.engine import Engine
from cabinbench.engines.lockstep import Lockstep
from cabinbench.engines.model_source import ModelSource
from cabinbench.engines.queries import QueryCounter

__all__ = ["Evaluator", "Setup", "gradients_for"]

if TYPE_CHECKING:
    from cabinbench.models.network import Network


@dataclass(frozen=True)
class Evaluator:
    """Attacks and judges videos in this process. Each worker has one too."""

    engines: Sequence[Engine]
    plan: Plan = field(default_factory=Plan)
    seed: int = 0
    load_network: "Callable[[], Network] | None" = None
    """Gives the network for gradients, or raises an error that says why there is none."""
    saved: SavedClips | None = None
    """An earlier run, whose saved clips stand in for the videos and for its attacks."""
    load_lowered: "Callable[[], dict[str, Network]]" = dict
    """Gives the FP16 and INT8 graphs as networks, by precision."""

    @classmethod
    def for_model(
        cls,
        model: ModelSource,
        engines: Sequence[Engine],
        plan: Plan,
        seed: int,
        saved: SavedClips | None,
    ) -> "Evaluator":
        """One that takes its gradients from `model`."""
        return cls(engines, plan, seed, model.crafting_network, saved, model.lowered_networks)

    @cached_property
    def setups(self) -> list[Setup]:
        return [setup for engine in self.engines for setup in setups_of(engine, self.plan)]

    @property
    def keys(self) -> list[ConditionKey]:
        return [setup.key(name) for setup in self.setups for name in (CLEAN, *setup.attacks)]

    @cached_property
    def network(self) -> "Network":
        assert self.load_network, "the plan has checked that there are gradients"
        return self.load_network()

    @cached_property
    def lowered(self) -> "dict[str, Network]":
        return self.load_lowered()

    @property
    def has_gradients(self) -> bool:
        try:
            return self.load_network is not None and self.network is not None
        except (InputError, MissingPartError):
            return False

    @property
    def uses_gradients(self) -> bool:
        attacks = self.plan.attacks.items()
        return any(attack.needs_gradients and not self.is_saved(spec) for spec, attack in attacks)

    @property
    def clips_at_once(self) -> int:
        sizes = (self._batch_size(e, spec) for e in self.engines for spec in self.plan.attacks)
        return max(sizes, default=1)

    def is_saved(self, spec: str) -> bool:
        return self.saved is not None and spec in self.saved.attacks

    def read_clip(
        self, entry: ClipEntry, start: float | None = None, alarm: str | None = None
    ) -> CleanClip:
        """The video's clip, or its window that begins at `start`. `alarm` is one of several."""
        card = self.engines[0].card
        windows = PendingVideo(entry).read(card, self.saved).windows
        window = next(window for window in windows if window.start == start)
        return CleanClip.of(entry, window).under(DecisionRule.of(card, alarm))

    def map(self, groups: Iterable[Sequence[PendingVideo]]) -> Iterator[list[JudgedVideo]]:
        return map(self.judge, groups)

    def judge(self, group: Sequence[PendingVideo]) -> list[JudgedVideo]:
        card = self.engines[0].card
        videos = {video.entry.id: WindowOutcomes(video, card) for video in group}
        clips = chain.from_iterable(video.read_clips(self.saved) for video in videos.values())
        while batch := list(islice(clips, self.clips_at_once)):
            for clip, outcomes in self.judge_clips(batch).items():
                videos[clip.id].add(clip, outcomes)
        return [video.combine(self.keys) for video in videos.values()]

    def judge_clips(
        self, clips: Sequence[CleanClip]
    ) -> dict[CleanClip, dict[ConditionKey, Outcome]]:
        found: dict[CleanClip, dict[ConditionKey, Outcome]] = {clip: {} for clip in clips}
        answers: dict[object, Verdict] = {}
        for setup in self.setups:
            engine = setup.engine
            own = {clip.under(engine.rule): found[clip] for clip in clips}
            for listed, clip in zip(clips, own, strict=True):
                # One run of the engine serves all its alarms.
                key = (listed, engine.info.name, engine.info.defence)
                answers[key] = judge.judge_clean(engine, clip.frames, clip.label, answers.get(key))
                own[clip][setup.key(CLEAN)] = Outcome(answers[key])
            for spec in setup.attacks:
                self._judge_attack(setup, spec, {c: own[c] for c in own if spec not in c.done})
        return found

    def _judge_attack(
        self, setup: Setup, spec: str, found: Mapping[CleanClip, dict[ConditionKey, Outcome]]
    ) -> None:
        """Add each clip's outcome to those that it has so far."""
        engine, attack, key = setup.engine, setup.attacks[spec], setup.key(spec)
        clean = {clip: found[clip][setup.key(CLEAN)].verdict for clip in found}
        outcomes = {clip: _passed_over(engine, clean[clip], attack) for clip in found}
        to_attack = [clip for clip in found if outcomes[clip] is None]
        attacked = dict(zip(to_attack, self._attack(setup, to_attack, spec), strict=True))
        for clip in found:
            outcome = outcomes[clip] or attacked[clip]
            if engine.defence:
                undefended = found[clip][key._replace(defence=None)]
                outcome = _with_replay(engine, clip, attack, outcome, undefended.proposal)
            found[clip][key] = outcome

    def attempt(self, engine: Engine, clip: CleanClip, attack: Attack, draw: int = 0) -> Outcome:
        """One attack with no sweep, on one clip. Another `draw` has other random numbers.

        A clip that holds against a white-box attack on an FP16 or INT8 engine is attacked again
        through that engine's own graph, and the stronger result counts.
        """
        first = self._attempt_once(engine, clip, attack, draw)
        if attack.access != "white-box" or first.verdict.status != "held":
            return first
        if (lowered := self.lowered.get(engine.info.precision)) is None:
            return first
        (second,) = self._attempt_batch(engine, [clip], attack, draw, network=lowered)
        if not second.proposal:
            return first
        margin = attack.criterion(engine.rule, clip.label).margin
        if margin(np.array(second.verdict.logits)) >= margin(np.array(first.verdict.logits)):
            return first
        # Transfer is about the first try, and a clip that still holds must not drop out of it.
        return second.noting(fools_source=None if second.fooled else first.verdict.fools_source)

    def _attempt_once(self, engine: Engine, clip: CleanClip, attack: Attack, draw: int) -> Outcome:
        # An attack that never asks the engine makes the same proposal to each.
        is_shared = attack.access == "white-box" and not attack.stops_early
        key = (type(attack), attack.model_dump_json(), engine.info.defence, draw)
        if is_shared and key in clip.cache:
            return _judged(engine, clip, attack, clip.cache[key])
        (outcome,) = self._attempt_batch(engine, [clip], attack, draw)
        if is_shared and outcome.proposal:
            clip.cache[key] = outcome.proposal
        return outcome

    def _batch_size(self, engine: Engine, spec: str) -> int:
        """Only a GPU's queries share a batch. A verdict or a gradient is of one clip alone, so that
        rounding can't make it depend on other clips.
        """
        attack = self.plan.attacks[spec]
        searches = attack.access == "black-box" and not self.is_saved(spec)
        return engine.batching.size if searches and not attack.sweep(engine.card.clip) else 1

    def _attack(self, setup: Setup, clips: Sequence[CleanClip], spec: str) -> Iterator[Outcome]:
        engine = setup.engine
        attack, size = self.plan.attacks[spec], self._batch_size(engine, spec)
        for batch in (clips[start : start + size] for start in range(0, len(clips), size)):
            clip = batch[0]
            if self.saved and self.is_saved(spec):
                saved = self.saved.proposal(clip.id, clip.start, spec, engine.info, setup.alarm)
                if isinstance(saved, Verdict):
                    yield Outcome(saved)
                else:
                    yield _judged(engine, clip, attack, saved)
            elif sweep := attack.sweep(engine.card.clip):
                criterion = attack.criterion(engine.rule, clip.label)
                yield run_sweep(sweep, criterion, attack, partial(self.attempt, engine, clip))
            elif size == 1:
                yield self.attempt(engine, clip, attack)
            else:
                yield from self._attempt_batch(engine, batch, attack, together=True)

    def _attempt_batch(
        self,
        engine: Engine,
        clips: Sequence[CleanClip],
        attack: Attack,
        draw: int = 0,
        *,
        together: bool = False,
        network: "Network | None" = None,
    ) -> list[Outcome]:
        """With `together`, the clips' queries share each call of the engine."""
        turns = (
            Lockstep(BatchedEngine(engine.backend, engine.batching).answer) if together else None
        )
        samples = [self._sample(engine, clip, attack, draw, turns, network) for clip in clips]
        batch = Batch(samples, turns.run) if turns else Batch(samples)
        attempts: Sequence[Attempt]
        try:
            with (
                running_user_code("the attack", AttackError) if attack.user_code else nullcontext()
            ):
                attempts = list(attack.propose(batch))
            if len(attempts) != len(clips):
                raise AttackError(f"it gave {len(attempts)} clips for {len(clips)} samples")
        except (AttackError, EngineError) as error:
            attempts = [error] * len(clips)
        outcomes = []
        for clip, sample, attempt in zip(clips, samples, attempts, strict=True):
            outcome = _judged(engine, clip, attack, attempt)
            if sample.queries is not None and outcome.proposal:
                spent, first = sample.queries.spent, outcome.proposal.queries_to_success
                needed = (first or spent) if outcome.fooled else attack.query_budget
                outcome = outcome.noting(queries=needed, queries_spent=spent)
                if together and first and not outcome.fooled:
                    # Only the batch's rounding gave that success, so search again alone.
                    outcome = self.attempt(engine, clip, attack)
                    outcome = outcome.noting(
                        queries_spent=spent + (outcome.verdict.queries_spent or 0)
                    )
            outcomes.append(outcome)
        return outcomes

    def _sample(
        self,
        engine: Engine,
        clip: CleanClip,
        attack: Attack,
        draw: int,
        turns: Lockstep | None,
        network: "Network | None",
    ) -> Sample:
        criterion, queries = attack.criterion(engine.rule, clip.label), None
        if attack.access == "black-box":
            label_by = engine.rule if attack.sees_label_only else None
            ask = turns.ask if turns else None
            queries = QueryCounter(engine.backend, attack.query_budget, label_by, ask)
        return Sample(
            clip_to_attack(attack, clip.frames, engine.card),  # the judge keeps the original
            criterion,
            attack.random_source(self.seed + draw, clip.id),
            gradients_for(attack, network or self.network) if attack.needs_gradients else None,
            queries,
            lambda frames: criterion.met(engine.logits(frames)),
            engine.defence,
            clip.cache,
            grey=bool(engine.card.grey),
        )


def gradients_for(attack: Attack, network: "Network") -> Gradients:
    """A faster copy of the network is worth making for an attack of many steps."""
    from cabinbench.models.accelerate.quick_network import quick_copy

    return quick_copy(network) if attack.is_iterative else network


def _passed_over(engine: Engine, clean: Verdict, attack: Attack) -> Outcome | None:
    """The outcome for a clip that isn't to be attacked, or None for one that is."""
    if clean.status != "correct":
        return Outcome(clean).noting(status="already_wrong" if clean.predicted else clean.status)
    target = attack.aim and engine.rule.name_of(engine.rule.aimed_at(attack.aim))
    return Outcome(clean).noting(status="is_target") if clean.predicted == target else None


def _judged(engine: Engine, clip: CleanClip, attack: Attack, attempt: Attempt) -> Outcome:
    if isinstance(attempt, AttackError):
        return Outcome(Verdict(status="attack_failed", reason=str(attempt)))
    if isinstance(attempt, EngineError):
        return Outcome(Verdict(status="engine_failed", reason=str(attempt)))
    if not isinstance(attempt, Proposal | np.ndarray):
        reason = f"it gave {type(attempt).__name__}; make it return the clip as a numpy array"
        return Outcome(Verdict(status="rejected", reason=reason))
    proposal = attempt if isinstance(attempt, Proposal) else Proposal(attempt)
    verdict = judge.judge_proposal(engine, clip.frames, clip.label, attack, proposal)
    return Outcome(verdict, proposal if verdict.predicted else None)


def _with_replay(
    engine: Engine, clip: CleanClip, attack: Attack, outcome: Outcome, undefended: Proposal | None
) -> Outcome:
    """An attacker could always send the clip made without the defence, so it counts too."""
    if not (outcome.proposal and undefended) or attack.access not in ("white-box", "black-box"):
        return outcome
    replay = _judged(engine, clip, attack, undefended)
    if replay.fooled and not outcome.fooled:
        effort = {
            key: getattr(outcome.verdict, key) for key in ("queries", "queries_spent", "trials")
        }
        outcome = replay.noting(fools_source=None, **effort)
    return outcome.noting(fooled_by_replay=replay.fooled if replay.proposal else None)
