"""Taking one clip through every condition on every engine."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from cabinbench.attacks.base import Attack, Case, Proposal
from cabinbench.bench.judge import Judge
from cabinbench.bench.results import CLEAN, ClipRecord
from cabinbench.bench.stored_run import StoredRun
from cabinbench.bench.suites.plan import Defended
from cabinbench.bench.sweeping import Outcome, swept
from cabinbench.core.clip_sets import ClipEntry
from cabinbench.core.errors import AttackError, EngineError
from cabinbench.core.protocols import Clip

if TYPE_CHECKING:
    from cabinbench.models.network import Network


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


@dataclass(frozen=True)
class Bout:
    """One clip, and what the attacks on it can share."""

    entry: ClipEntry
    clip: Clip
    memo: dict[object, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Evaluation:
    """Clips are attacked singly: in a batch, rounding would make one depend on its neighbours."""

    judges: Sequence[Judge]
    attacks: Mapping[str, Attack]
    seed: int
    network: "Network | None" = None
    stored: StoredRun | None = None
    """An earlier run, whose saved clips stand in for its attacks."""
    defences: Mapping[str, Defended] = field(default_factory=dict)

    @cached_property
    def setups(self) -> list[Setup]:
        """Each engine alone, and then behind each defence."""
        setups = []
        for judge in self.judges:
            setups.append(Setup(judge, self.attacks))
            for spec, defended in self.defences.items():
                attacks = {name: self.attacks[name] for name in defended.attacks}
                setups.append(Setup(judge.behind(spec, defended.defence), attacks))
        return setups

    def is_stored(self, spec: str) -> bool:
        return self.stored is not None and spec in self.stored.attacks

    def outcomes(self, entry: ClipEntry, clip: Clip) -> Iterator[Outcome]:
        bout = Bout(entry, clip)
        undefended: dict[str, Proposal | None] = {}
        for setup in self.setups:
            judge = setup.judge
            clean = judge.clean(entry, clip)
            yield Outcome(clean)
            for spec, attack in setup.attacks.items():
                status = "already_wrong" if clean.status == "wrong" else clean.status
                if (
                    status == "correct"
                    and attack.goal(judge.rule, entry.label).target == entry.label
                ):
                    status = "is_target"
                if status == "correct":
                    outcome = self._attack(judge, bout, spec)
                else:
                    outcome = Outcome(
                        clean.model_copy(update={"condition": spec, "status": status})
                    )
                if judge.defence is None:
                    undefended[spec] = outcome.judged
                elif outcome.judged and (unaware := undefended[spec]):
                    outcome = self._with_replay(judge, bout, spec, outcome, unaware)
                yield outcome

    def unreadable(self, entry: ClipEntry, reason: str) -> Iterator[ClipRecord]:
        for setup in self.setups:
            for condition in (CLEAN, *setup.attacks):
                yield setup.judge.record(entry, condition, "unreadable", reason=reason)

    def attempt(self, judge: Judge, bout: Bout, spec: str, attack: Attack) -> Outcome:
        """For an attack with no sweep."""
        entry, goal = bout.entry, attack.goal(judge.rule, bout.entry.label)
        oracle = judge.oracle_for(attack) if attack.access == "black-box" else None
        case = Case(
            bout.clip.copy(),  # the judge keeps the original to check against
            goal,
            attack.random_source(self.seed, entry.id),
            self.network if attack.needs_network else None,
            oracle,
            lambda clip: goal.met(judge.engine.run(clip[None])[0]),
            judge.defence,
            bout.memo,
        )
        try:
            if attack.access == "white-box" and not attack.stops_at_the_line:
                # It never asks the engine, and so makes the same proposal to each.
                proposal = case.once((attack, judge.defence), lambda: attack.propose(case))
            else:
                proposal = attack.propose(case)
        except AttackError as error:
            return Outcome(judge.record(entry, spec, "attack_failed", reason=str(error)))
        except EngineError as error:
            return Outcome(judge.record(entry, spec, "engine_failed", reason=str(error)))
        outcome = _judged(judge, bout, spec, attack, proposal)
        if oracle is not None:
            first = proposal.queries_to_success if outcome.fooled else None
            outcome.record.queries = first or attack.query_budget
            outcome.record.queries_spent = oracle.spent
        return outcome

    def _attack(self, judge: Judge, bout: Bout, spec: str) -> Outcome:
        attack, entry = self.attacks[spec], bout.entry
        if self.stored is not None and self.is_stored(spec):
            saved = self.stored.proposal(entry.id, spec, judge.engine.info)
            if not isinstance(saved, Proposal):
                return Outcome(judge.record(entry, spec, saved.status, reason=saved.reason))
            return _judged(judge, bout, spec, attack, saved)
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
        replay = _judged(judge, bout, spec, attack, unaware)
        if replay.fooled and not aware.fooled:
            effort = {
                key: getattr(aware.record, key) for key in ("queries", "queries_spent", "trials")
            }
            aware = Outcome(
                replay.record.model_copy(update=effort | {"fools_source": None}), unaware
            )
        aware.record.fooled_by_replay = replay.fooled if replay.judged else None
        return aware


def _judged(judge: Judge, bout: Bout, spec: str, attack: Attack, proposal: Proposal) -> Outcome:
    record = judge.attacked(bout.entry, bout.clip, spec, attack, proposal)
    return Outcome(record, proposal if record.predicted is not None else None)
