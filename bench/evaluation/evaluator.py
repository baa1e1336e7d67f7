"""Taking a clip through every condition on every engine."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Protocol

import numpy as np

from cabinbench.attacks.base import (
    Ask,
    Attack,
    Attempt,
    Batch,
    Gradients,
    Proposal,
    Sample,
    SharedPass,
)
from cabinbench.attacks.grey import clip_to_attack
from cabinbench.bench.evaluation import judge
from cabinbench.bench.evaluation.outcomes import CleanClip, Outcome, PendingVideo
from cabinbench.bench.evaluation.setups import Setup, setups_of
from cabinbench.bench.evaluation.sweeping import run_sweep
from cabinbench.bench.runs.records import ConditionKey, Verdict
from cabinbench.bench.runs.results import CLEAN
from cabinbench.bench.runs.saved_clips import SavedClips
from cabinbench.bench.suites.plan import Plan
from cabinbench.core.data.clip_sets import ClipEntry
from cabinbench.core.errors import AttackError, EngineError, InputError, MissingPartError
from cabinbench.core.model.decision import DecisionRule
from cabinbench.core.protocols import Backend, Clip, Logits
from cabinbench.core.user_code import running_user_code
from cabinbench.engines.engine import Engine
from cabinbench.engines.model_source import ModelSource
from cabinbench.engines.queries import QueryCounter

__all__ = ["Evaluator", "Setup", "gradients_for"]

if TYPE_CHECKING:
    from cabinbench.models.network import Network


class SharedBatches(Protocol):
    """Where a clip's queries and gradients join those of other clips, if they can."""

    def shared_queries(self, engine: Engine) -> Ask | None: ...

    def shared_pass(self, network: "Network") -> SharedPass | None: ...


@dataclass(frozen=True)
class Evaluator:
    """Attacks and judges one clip at a time. Each lane and each worker has its own."""

    engines: Sequence[Engine]
    plan: Plan = field(default_factory=Plan)
    seed: int = 0
    load_network: "Callable[[], Network] | None" = None
    """Gives the network for gradients, or raises an error that says why there is none."""
    saved: SavedClips | None = None
    """An earlier run, whose saved clips stand in for the videos and for its attacks."""
    load_lowered: "Callable[[], dict[str, Network]]" = dict
    """Gives the FP16 and INT8 graphs as networks, by precision."""
    source_model: Backend | None = None
    """The PyTorch model, to compare the engines' answers with."""
    batches: SharedBatches | None = None

    @classmethod
    def for_model(
        cls,
        model: ModelSource,
        engines: Sequence[Engine],
        plan: Plan,
        seed: int,
        saved: SavedClips | None,
        source_model: Backend | None,
    ) -> "Evaluator":
        """One that takes its gradients from `model`."""
        network, lowered = model.crafting_network, model.lowered_networks
        return cls(engines, plan, seed, network, saved, lowered, source_model)

    def in_lane(
        self, engines: Sequence[Engine], batches: SharedBatches | None = None
    ) -> "Evaluator":
        """With other engines. It doesn't load the networks again."""
        return replace(
            self,
            engines=engines,
            load_network=self.load_network and (lambda: self.network),
            load_lowered=lambda: self.lowered,
            batches=batches,
        )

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
    def _fresh_attacks(self) -> list[Attack]:
        return [attack for spec, attack in self.plan.attacks.items() if not self.is_saved(spec)]

    @property
    def uses_gradients(self) -> bool:
        return any(attack.needs_gradients for attack in self._fresh_attacks)

    @property
    def repeats_gradients(self) -> bool:
        return any(a.needs_gradients and a.is_iterative for a in self._fresh_attacks)

    @property
    def uses_queries(self) -> bool:
        return any(attack.access == "black-box" for attack in self._fresh_attacks)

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

    def source_logits(self, clip: Clip) -> list[float] | None:
        if self.source_model is None:
            return None
        try:
            return list(map(float, self.source_model.run(clip[None])[0]))
        except EngineError:
            return None  # the engine's verdict stands; the clip is only left out of the comparison

    def judge_clip(self, listed: CleanClip) -> dict[ConditionKey, Outcome]:
        found: dict[ConditionKey, Outcome] = {}
        answers: dict[object, Verdict] = {}
        # Of a long video, only the window that decides it is compared, and that isn't known yet.
        source_logits = self.source_logits(listed.frames) if listed.start is None else None
        for setup in self.setups:
            engine, clip = setup.engine, listed.under(setup.engine.rule)
            key = engine.info.name, engine.info.defence  # one run serves all the engine's alarms
            clean = answers[key] = judge.judge_clean(
                engine, clip.frames, clip.label, answers.get(key)
            )
            found[setup.key(CLEAN)] = Outcome(clean, source_logits=source_logits)
            for spec in (spec for spec in setup.attacks if spec not in clip.done):
                attack = setup.attacks[spec]
                outcome = _passed_over(engine, clean, attack) or self._attack(setup, clip, spec)
                if engine.defence:
                    undefended = found[setup.key(spec)._replace(defence=None)]
                    outcome = _with_replay(engine, clip, attack, outcome, undefended.proposal)
                found[setup.key(spec)] = outcome
        return found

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
        second = self._propose_and_judge(engine, clip, attack, draw, lowered)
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
        outcome = self._propose_and_judge(engine, clip, attack, draw)
        if is_shared and outcome.proposal:
            clip.cache[key] = outcome.proposal
        return outcome

    def _attack(self, setup: Setup, clip: CleanClip, spec: str) -> Outcome:
        engine, attack = setup.engine, self.plan.attacks[spec]
        if self.saved and self.is_saved(spec):
            saved = self.saved.proposal(clip.id, clip.start, spec, engine.info, setup.alarm)
            return (
                Outcome(saved)
                if isinstance(saved, Verdict)
                else _judged(engine, clip, attack, saved)
            )
        if sweep := attack.sweep(engine.card.clip):
            criterion = attack.criterion(engine.rule, clip.label)
            return run_sweep(sweep, criterion, attack, partial(self.attempt, engine, clip))
        return self.attempt(engine, clip, attack)

    def _propose_and_judge(
        self,
        engine: Engine,
        clip: CleanClip,
        attack: Attack,
        draw: int,
        network: "Network | None" = None,
    ) -> Outcome:
        logits_of = judge.RememberedLogits(engine)
        sample = self._sample(engine, clip, attack, draw, network, logits_of)
        outcome = _judged(engine, clip, attack, _proposed(attack, sample), logits_of)
        if sample.queries is None or not outcome.proposal:
            return outcome
        spent, first = sample.queries.spent, outcome.proposal.queries_to_success
        if first and not outcome.fooled and self.batches and self.batches.shared_queries(engine):
            # Only the batch's rounding gave that success, so search again alone.
            outcome = self.in_lane(self.engines)._propose_and_judge(engine, clip, attack, draw)
            return outcome.noting(queries_spent=spent + (outcome.verdict.queries_spent or 0))
        needed = (first or spent) if outcome.fooled else attack.query_budget
        return outcome.noting(queries=needed, queries_spent=spent)

    def _sample(
        self,
        engine: Engine,
        clip: CleanClip,
        attack: Attack,
        draw: int,
        network: "Network | None",
        logits_of: Callable[[Clip], Logits],
    ) -> Sample:
        criterion = attack.criterion(engine.rule, clip.label)
        queries = gradients = shared_pass = None
        if attack.access == "black-box":
            label_by = engine.rule if attack.sees_label_only else None
            ask = self.batches.shared_queries(engine) if self.batches else None
            queries = QueryCounter(engine.backend, attack.query_budget, label_by, ask)
        if attack.needs_gradients:
            network = network or self.network
            shared_pass = self.batches.shared_pass(network) if self.batches else None
            gradients = network if shared_pass else gradients_for(attack, network)
        return Sample(
            clip_to_attack(attack, clip.frames, engine.card),  # the judge keeps the original
            criterion,
            attack.random_source(self.seed + draw, clip.id),
            gradients,
            queries,
            lambda frames: criterion.met(logits_of(frames)),
            engine.defence,
            clip.cache,
            grey=bool(engine.card.grey),
            shared_pass=shared_pass,
        )


def _proposed(attack: Attack, sample: Sample) -> Attempt:
    try:
        with running_user_code("the attack", AttackError) if attack.user_code else nullcontext():
            attempts = list(attack.propose(Batch([sample])))
    except (AttackError, EngineError) as error:
        return error
    if len(attempts) != 1:
        return AttackError(f"it gave {len(attempts)} clips for 1 sample")
    return attempts[0]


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


def _judged(
    engine: Engine,
    clip: CleanClip,
    attack: Attack,
    attempt: Attempt,
    logits_of: Callable[[Clip], Logits] | None = None,
) -> Outcome:
    if isinstance(attempt, AttackError):
        return Outcome(Verdict(status="attack_failed", reason=str(attempt)))
    if isinstance(attempt, EngineError):
        return Outcome(Verdict(status="engine_failed", reason=str(attempt)))
    if not isinstance(attempt, Proposal | np.ndarray):
        reason = f"it gave {type(attempt).__name__}; make it return the clip as a numpy array"
        return Outcome(Verdict(status="rejected", reason=reason))
    proposal = attempt if isinstance(attempt, Proposal) else Proposal(attempt)
    verdict = judge.judge_proposal(engine, clip.frames, clip.label, attack, proposal, logits_of)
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
