"""Taking clips through every condition on every engine."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from cabinbench.attacks.base import Ask, Attack, Case, Proposal
from cabinbench.bench.evaluation.judge import Judge
from cabinbench.bench.evaluation.lockstep import in_lockstep
from cabinbench.bench.evaluation.sweeping import Outcome, swept
from cabinbench.bench.runs.results import CLEAN, ClipRecord
from cabinbench.bench.runs.saved_clips import NoProposal, SavedClips
from cabinbench.bench.suites.plan import Defended
from cabinbench.core.data.clip_sets import ClipEntry
from cabinbench.core.errors import AttackError, EngineError
from cabinbench.core.protocols import Clip
from cabinbench.engines.batching import BatchedEngine
from cabinbench.engines.engine import Engine
from cabinbench.engines.queries import QueryCounter

if TYPE_CHECKING:
    from cabinbench.models.network import Network

Proposed = tuple[Proposal | NoProposal, QueryCounter | None]


@dataclass(frozen=True)
class Setup:
    """An engine, alone or behind a defence, and the attacks that it meets."""

    judge: Judge
    attacks: Mapping[str, Attack]

    def own(self, records: Sequence[ClipRecord]) -> dict[str, list[ClipRecord]]:
        """By condition."""
        info = self.judge.engine.info
        found: dict[str, list[ClipRecord]] = {name: [] for name in (CLEAN, *self.attacks)}
        for record in records:
            if (record.engine, record.defence) == (info.name, info.defence):
                found[record.condition].append(record)
        return found


@dataclass(frozen=True, eq=False)
class Bout:
    """One clip, and what the attacks on it can share."""

    entry: ClipEntry
    clip: Clip
    memo: dict[object, Any] = field(default_factory=dict)
    done: frozenset[str] = frozenset()
    """The attacks to leave out."""
    start: float | None = None
    """For a window of a long video: where it begins, in seconds."""


@dataclass(frozen=True)
class Evaluation:
    """Verdicts and gradients are for one clip at a time: in a batch, rounding would make one
    depend on its neighbours. Only a GPU's black-box queries share a batch.
    """

    engines: Sequence[Engine]
    attacks: Mapping[str, Attack]
    seed: int
    network: "Network | None" = None
    stored: SavedClips | None = None
    """An earlier run, whose saved clips stand in for its attacks."""
    defences: Mapping[str, Defended] = field(default_factory=dict)

    @cached_property
    def setups(self) -> list[Setup]:
        """Each engine alone, and then behind each defence."""
        setups = []
        for engine in self.engines:
            setups.append(Setup(Judge(engine), self.attacks))
            for spec, defended in self.defences.items():
                attacks = {name: self.attacks[name] for name in defended.attacks}
                setups.append(Setup(Judge(engine.behind(spec, defended.defence)), attacks))
        return setups

    @property
    def clips_at_once(self) -> int:
        return max(
            (self._batch(Judge(e), spec) for e in self.engines for spec in self.attacks), default=1
        )

    def is_stored(self, spec: str) -> bool:
        return self.stored is not None and spec in self.stored.attacks

    def outcomes(self, bouts: Sequence[Bout]) -> dict[Bout, list[Outcome]]:
        found: dict[Bout, list[Outcome]] = {bout: [] for bout in bouts}
        undefended: dict[tuple[Bout, str], Proposal | None] = {}
        for setup in self.setups:
            judge = setup.judge
            clean = {bout: judge.clean(bout.entry, bout.clip) for bout in bouts}
            for bout in bouts:
                found[bout].append(Outcome(clean[bout]))
            for spec, attack in setup.attacks.items():
                passed = {
                    bout: _passed_over(judge, bout, clean[bout], spec, attack)
                    for bout in bouts
                    if spec not in bout.done
                }
                attacked = self._attack_all(judge, [b for b in passed if not passed[b]], spec)
                for bout in passed:
                    outcome = passed[bout] or attacked[bout]
                    if judge.engine.defence is None:
                        undefended[bout, spec] = outcome.judged
                    elif outcome.judged and (unaware := undefended[bout, spec]):
                        outcome = self._with_replay(judge, bout, spec, outcome, unaware)
                    found[bout].append(outcome)
        return found

    def unreadable(self, entry: ClipEntry, reason: str) -> Iterator[ClipRecord]:
        for setup in self.setups:
            for condition in (CLEAN, *setup.attacks):
                yield setup.judge.record(entry, condition, "unreadable", reason=reason)

    def attempt(self, judge: Judge, bout: Bout, spec: str, attack: Attack) -> Outcome:
        """For an attack with no sweep."""
        return _settled(judge, bout, spec, attack, self._propose(judge, bout, attack))

    def _propose(
        self, judge: Judge, bout: Bout, attack: Attack, ask: Ask | None = None
    ) -> Proposed:
        goal = attack.goal(judge.rule, bout.entry.label)
        oracle = judge.oracle_for(attack, ask) if attack.access == "black-box" else None
        case = Case(
            bout.clip.copy(),  # the judge keeps the original to check against
            goal,
            attack.random_source(self.seed, bout.entry.id),
            self.network if attack.needs_network else None,
            oracle,
            lambda clip: goal.met(judge.engine.run(clip[None])[0]),
            judge.engine.defence,
            bout.memo,
        )
        try:
            if attack.access == "white-box" and not attack.stops_at_the_line:
                # It never asks the engine, and so makes the same proposal to each.
                return case.once(
                    (attack, judge.engine.defence), lambda: attack.propose(case)
                ), oracle
            return attack.propose(case), oracle
        except AttackError as error:
            return NoProposal("attack_failed", str(error)), None
        except EngineError as error:
            return NoProposal("engine_failed", str(error)), None

    def _batch(self, judge: Judge, spec: str) -> int:
        attack = self.attacks[spec]
        searches = attack.access == "black-box" and not self.is_stored(spec)
        return judge.engine.batching.size if searches and not attack.sweep(judge.card.clip) else 1

    def _attack_all(self, judge: Judge, bouts: list[Bout], spec: str) -> dict[Bout, Outcome]:
        attack, size, outcomes = self.attacks[spec], self._batch(judge, spec), {}
        if size == 1:
            return {bout: self._attack(judge, bout, spec) for bout in bouts}
        for group in (bouts[start : start + size] for start in range(0, len(bouts), size)):
            searches = [partial(self._propose, judge, bout, attack) for bout in group]
            found = in_lockstep(
                searches, BatchedEngine(judge.engine.backend, judge.engine.batching).answer
            )
            for bout, proposed in zip(group, found, strict=True):
                outcomes[bout] = _settled(judge, bout, spec, attack, proposed)
                if proposed[1] and _was_misled(proposed, outcomes[bout]):
                    spent, outcomes[bout] = proposed[1].spent, self._attack(judge, bout, spec)
                    record = outcomes[bout].record
                    record.queries_spent = spent + (record.queries_spent or 0)
        return outcomes

    def _attack(self, judge: Judge, bout: Bout, spec: str) -> Outcome:
        attack, entry = self.attacks[spec], bout.entry
        if self.stored is not None and self.is_stored(spec):
            saved = self.stored.proposal(entry.id, bout.start, spec, judge.engine.info)
            return _settled(judge, bout, spec, attack, (saved, None))
        if sweep := attack.sweep(judge.card.clip):
            goal = attack.goal(judge.rule, entry.label)
            return swept(
                sweep, goal, lambda value: self.attempt(judge, bout, spec, attack.at(value))
            )
        return self.attempt(judge, bout, spec, attack)

    def _with_replay(
        self, judge: Judge, bout: Bout, spec: str, aware: Outcome, unaware: Proposal
    ) -> Outcome:
        """An attacker could always send the clip made without the defence, so that counts too."""
        attack = self.attacks[spec]
        if attack.access not in ("white-box", "black-box"):
            return aware
        replay = _settled(judge, bout, spec, attack, (unaware, None))
        if replay.fooled and not aware.fooled:
            effort = {
                key: getattr(aware.record, key) for key in ("queries", "queries_spent", "trials")
            }
            aware = Outcome(
                replay.record.model_copy(update=effort | {"fools_source": None}), unaware
            )
        aware.record.fooled_by_replay = replay.fooled if replay.judged else None
        return aware


def _passed_over(
    judge: Judge, bout: Bout, clean: ClipRecord, spec: str, attack: Attack
) -> Outcome | None:
    """None for a clip that is to be attacked."""
    status = "already_wrong" if clean.status == "wrong" else clean.status
    if status == "correct":
        if attack.goal(judge.rule, bout.entry.label).target != bout.entry.label:
            return None
        status = "is_target"
    return Outcome(clean.model_copy(update={"condition": spec, "status": status}))


def _was_misled(proposed: Proposed, outcome: Outcome) -> bool:
    """It stopped at a success that only a batch's rounding gave. Such a clip isn't robust."""
    stopped = isinstance(proposed[0], Proposal) and proposed[0].queries_to_success is not None
    return stopped and outcome.record.status == "held"


def _settled(judge: Judge, bout: Bout, spec: str, attack: Attack, proposed: Proposed) -> Outcome:
    proposal, oracle = proposed
    if isinstance(proposal, NoProposal):
        return Outcome(judge.record(bout.entry, spec, proposal.status, reason=proposal.reason))
    record = judge.attacked(bout.entry, bout.clip, spec, attack, proposal)
    if oracle is not None:
        first = proposal.queries_to_success if record.status == "fooled" else None
        record.queries, record.queries_spent = first or attack.query_budget, oracle.spent
    return Outcome(record, proposal if record.predicted is not None else None)
