"""From the options and a suite to the conditions and requirements of a round trip."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from cabinbench.attacks.base import Attack
from cabinbench.attacks.cabin.base import CabinCondition
from cabinbench.attacks.configurable import Configurable, UserCode
from cabinbench.attacks.defences.base import Defence
from cabinbench.attacks.specs import Spec, name_of, names_a_file, parse_attack, parse_defence
from cabinbench.attacks.steady import SteadyAttack, works_on_a_stream
from cabinbench.bench.drives.fleet import Fleet, FleetOptions, Recording
from cabinbench.bench.runs.results import CLEAN, WORST_CASE
from cabinbench.bench.streams.attack_file import AttackFile, load_attack
from cabinbench.bench.suites.files import Suite, load_suite, suite_file
from cabinbench.bench.suites.requirements import DRIVE_METRICS, Sentence, parse_sentence
from cabinbench.core.errors import InputError, suggest
from cabinbench.core.hashes import hash_json, rng_for
from cabinbench.core.model.description import ModelCard, find_label
from cabinbench.core.protocols import Alteration
from cabinbench.core.reading import local_path
from cabinbench.core.text import counted

FALSE_ALARMS, MISSED_ALARMS, SECONDS_TO_ALARM = DRIVE_METRICS
_CRAFTED = ("bsc", "universal", "flicker")


class PlanOptions(FleetOptions, total=False):
    attacks: Sequence[Spec | Path]
    defences: Sequence[Spec]
    suite: str | Path | None
    seed: int


@dataclass(frozen=True)
class Condition:
    """One way to play the drives: clean, or with one steady change to their frames."""

    name: str
    spec: str
    """What was asked for. A cabin condition with no strength stands for five conditions."""
    attack: Attack | AttackFile | None = None
    seed: int = 0
    card: ModelCard | None = None

    def alteration(self, drive: Recording) -> Alteration | None:
        """It may remember earlier frames, so make a new one for each playing."""
        if not isinstance(self.attack, Attack):
            return self.attack.overlay.apply if self.attack else None
        # Each strength of a condition covers the same side, or shakes in the same direction.
        rng = rng_for(self.seed, drive.fingerprint, type(self.attack).__name__)
        return SteadyAttack(self.attack, rng, self.card)

    @property
    def user_code(self) -> UserCode | None:
        return self.attack.user_code if isinstance(self.attack, Attack) else None

    @property
    def needs_every_frame(self) -> bool:
        return isinstance(self.attack, CabinCondition) and self.attack.needs_every_frame

    @property
    def blinds(self) -> bool:
        return isinstance(self.attack, CabinCondition) and self.attack.blinds

    @property
    def may_blind(self) -> bool:
        """Whether to time how soon the loop raises a fault."""
        return self.blinds or self.user_code is not None

    @cached_property
    def hash(self) -> str:
        """Of all that decides its pictures."""
        if isinstance(self.attack, Attack):
            return hash_json([hash_of(self.attack), self.seed])
        return hash_json(self.attack.overlay.model_dump(mode="json")) if self.attack else ""


def hash_of(part: Configurable) -> str:
    """A user's file may hold several functions, so its hash alone doesn't say which is meant."""
    code = (part.user_code.name, part.user_code.hash) if part.user_code else None
    return hash_json([type(part).__name__, part.model_dump(mode="json"), code])


@dataclass
class DrivePlan:
    conditions: list[Condition]
    """The first is the footage as it is."""
    defences: dict[str, Defence] = field(default_factory=dict)
    shipped_defences: tuple[str, ...] = ()
    """Those that meet every condition, and that the requirements are judged behind."""
    behind: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """For each of the other defences, the SPECs that it meets."""
    requirements: list[Sentence] = field(default_factory=list)
    independent: bool = False
    cautions: list[str] = field(default_factory=list)

    def meets(self, defence: str | None, condition: Condition) -> bool:
        if defence is None or defence in self.shipped_defences or condition.attack is None:
            return True
        return condition.spec in self.behind[defence]

    def is_gated(self, defence: str | None) -> bool:
        return defence in (self.shipped_defences or (None,))

    def user_code(self) -> list[UserCode]:
        codes = [condition.user_code for condition in self.conditions]
        codes += [defence.user_code for defence in self.defences.values()]
        return list(filter(None, dict.fromkeys(codes)))


def plan_drives(fleet: Fleet, options: PlanOptions, card: ModelCard | None = None) -> DrivePlan:
    """Everything is checked here, before any work."""
    planner = _Planner(fleet, card, options.get("seed", 0))
    for spec in _listed(options.get("attacks", ())):
        planner.add_attack(spec, Path())
    for defence in _listed(options.get("defences", ())):
        planner.add_defence(defence, Path(), shipped=True)
    if (suite := options.get("suite")) is not None:
        path = suite_file(suite)
        listed = load_suite(path)
        try:
            planner.add_suite(listed, path.parent)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    if planner.plan.defences and card is None:
        raise InputError("a defence goes before our own engine; leave it out, or give a model")
    return planner.plan


def _listed(specs: Sequence[Spec | Path]) -> Iterator[Spec]:
    for spec in [specs] if isinstance(specs, str | Path) else specs:
        yield str(spec) if isinstance(spec, Path) else spec


class _Planner:
    def __init__(self, fleet: Fleet, card: ModelCard | None, seed: int) -> None:
        self._fleet, self._card, self._seed = fleet, card, seed
        self.plan = DrivePlan([Condition(fleet.attack or CLEAN, CLEAN)], independent=fleet.grouped)

    def add_suite(self, suite: Suite, folder: Path) -> None:
        self.plan.independent |= suite.independent
        for spec in suite.defences:
            self.add_defence(spec, folder, shipped=True)
        for item in suite.attacks:
            name = self.add_attack(item.attack, folder)
            for spec in item.defences:
                self.add_defence(spec, folder, shipped=False)
                self.plan.behind[spec].add(name)
        for text in suite.requirements:
            try:
                self.plan.requirements.append(self._requirement(text, folder))
            except InputError as error:
                raise InputError(f"requirement '{text[:100]}': {error}") from None
        on_the_worst = any(each.under == WORST_CASE for each in self.plan.requirements)
        if on_the_worst and not self.plan.conditions[1:]:
            raise InputError("a requirement is on the worst case, but there is no attack")

    def add_defence(self, spec: Spec, folder: Path, *, shipped: bool) -> None:
        name, defence = name_of(spec), parse_defence(spec, folder)
        if self.plan.defences.setdefault(name, defence).user_code != defence.user_code:
            raise InputError(f"two different defences are named {name}; rename one")
        if shipped and name not in self.plan.shipped_defences:
            self.plan.shipped_defences += (name,)

    def add_attack(self, spec: Spec, folder: Path) -> str:
        """Add it unless the plan has it, however it was typed. Gives the name that it goes by."""
        new = list(self._conditions_of(spec, folder))
        known = {condition.hash: condition for condition in self.plan.conditions}
        if not new[1:] and new[0].hash in known:
            return known[new[0].hash].name
        for condition in new:
            if earlier := known.get(condition.hash):  # one strength, which now belongs to the five
                place = self.plan.conditions.index(earlier)
                self.plan.conditions[place] = replace(earlier, spec=condition.spec)
            elif any(condition.name == other.name for other in self.plan.conditions):
                raise InputError(f"two different attacks are named {condition.name}; rename one")
            else:
                self.plan.conditions.append(condition)
        return new[0].spec

    def _conditions_of(self, spec: Spec, folder: Path) -> Iterator[Condition]:
        name, card = name_of(spec), self._card
        if isinstance(spec, str) and not names_a_file(spec):
            file = local_path(folder, spec)
            if file.is_file() or file.suffix.lower() == ".json":
                crafted = load_attack(file)
                if card:
                    crafted.check_suits(card, file)
                yield self._crafted(crafted, name)
                return
        attack = None if name.partition(":")[0] in _CRAFTED else parse_attack(spec, folder)
        if attack is None or not works_on_a_stream(attack):
            raise InputError(
                f"attack {name} can't run on a stream as it is; give a cabin condition, a function "
                "of your own, or a file from craft"
            )
        attack = attack.prepared(card, for_reuse=True) if card else attack
        if not isinstance(attack, CabinCondition) or attack.strength:
            yield Condition(name, name, attack, self._seed, card)
            return
        for strength in range(1, len(attack.amounts) + 1):
            own = f"{name}{',' if '=' in name else ':'}strength={strength}"
            yield Condition(own, name, attack.at(strength), self._seed, card)

    def _crafted(self, attack: AttackFile, typed: str) -> Condition:
        is_taken = any(attack.spec == condition.name for condition in self.plan.conditions)
        name, card = typed if is_taken else attack.spec, self._card
        condition = Condition(name, name, attack)
        if any(condition.hash == other.hash for other in self.plan.conditions):
            return condition
        if seen := len(self._fleet.file_hashes.intersection(attack.crafted_on)):
            self.plan.cautions.append(f"{name} was crafted on {counted(seen, 'clip')} of these.")
        if card and (attack.model, attack.overlay.clip.dims) != (card.name, card.clip.dims):
            self.plan.cautions.append(
                f"{name} was crafted for another model; its own may do more harm."
            )
        return condition

    def _requirement(self, text: str, folder: Path) -> Sentence:
        said = parse_sentence(text.replace(" per hour", " an hour"))
        if said.label and said.label.endswith(" an hour"):  # false alarms of fight an hour
            label = said.label.removesuffix(" an hour")
            said = said._replace(metric=f"{said.metric} an hour", label=label)
        if said.metric not in DRIVE_METRICS:
            raise InputError(
                f"drives have no '{said.metric}'; {suggest(said.metric, DRIVE_METRICS)}"
            )
        if said.where:
            raise InputError("'where' is for clips; list those drives alone, or give --split")
        if said.metric == MISSED_ALARMS and said.bound > 1:
            raise InputError("give a share from 0 to 1, or a percentage with %")
        if said.metric != MISSED_ALARMS and said.text.rstrip(". ").endswith("%"):
            raise InputError("give a number, not a percentage")
        if said.at_least:
            raise InputError("less is better here; write 'at most'")
        if said.metric == MISSED_ALARMS and said.bound == 1:
            raise InputError("every model meets that; give a share of the incidents, not a count")
        if said.label:
            alarms = self._fleet.alarms
            if (index := find_label(said.label, alarms)) is None:
                raise InputError(f"there is no alarm '{said.label}'; {suggest(said.label, alarms)}")
            said = said._replace(label=alarms[index])
        names = {condition.name for condition in self.plan.conditions}
        if said.under == CLEAN and CLEAN not in names:
            raise InputError(f"this footage is already under {self._fleet.attack}")
        if said.under in (WORST_CASE, *names):
            return said
        return said._replace(under=self.add_attack(said.under, folder))
