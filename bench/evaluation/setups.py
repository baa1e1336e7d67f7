"""What a run gives figures for: each engine, alone or behind a defence, for each alarm."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property

from cabinbench.attacks.base import Attack
from cabinbench.bench.runs.records import ClipRecord, ConditionKey
from cabinbench.bench.runs.results import CLEAN
from cabinbench.bench.suites.plan import Plan
from cabinbench.core.model.decision import DecisionRule
from cabinbench.engines.engine import Engine


@dataclass(frozen=True)
class Setup:
    """An engine, alone or behind a defence, and the attacks that it meets."""

    engine: Engine
    attacks: Mapping[str, Attack]
    alarm: str | None = None
    """Where the model has several: the one that `engine` is the detector of."""

    def key(self, condition: str) -> ConditionKey:
        return ConditionKey(condition, self.engine.info.name, self.engine.info.defence, self.alarm)

    def by_condition(self, records: Sequence[ClipRecord]) -> dict[str, list[ClipRecord]]:
        """Those of the records that are this setup's."""
        found: dict[str, list[ClipRecord]] = {name: [] for name in (CLEAN, *self.attacks)}
        for record in records:
            if record.key == self.key(record.condition):
                found[record.condition].append(record)
        return found


class _OneAlarm(Engine):
    """An engine whose card has one of the model's alarms, and whose verdict is on that alone."""

    @cached_property
    def rule(self) -> DecisionRule:
        (alarm,) = self.card.alarms
        return DecisionRule.of(self.card, alarm)


def setups_of(engine: Engine, plan: Plan) -> Iterator[Setup]:
    """The engine alone, and then behind each defence."""
    yield from _for_each_alarm(engine, plan, list(plan.attacks))
    for spec, defended in plan.defences.items():
        yield from _for_each_alarm(engine.behind(spec, defended.defence), plan, defended.attacks)


def _for_each_alarm(engine: Engine, plan: Plan, specs: Sequence[str]) -> Iterator[Setup]:
    card = engine.card
    if not card.has_several_alarms:
        yield Setup(engine, {spec: plan.attacks[spec] for spec in specs})
        return
    parts = {field.name: getattr(engine, field.name) for field in fields(engine)}
    del parts["card"]
    for alarm in card.alarms:
        own = {
            spec: attack for spec, attack in plan.attacks_on(alarm, card).items() if spec in specs
        }
        yield Setup(_OneAlarm(card=card.for_alarm(alarm), **parts), own, alarm)
