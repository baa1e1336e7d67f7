"""From the options and a suite to what an evaluation will run, all checked before any work."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from cabinbench.attacks.base import Attack
from cabinbench.attacks.defences import parse_defence
from cabinbench.attacks.defences.base import Defence
from cabinbench.attacks.specs import prepare_attack
from cabinbench.bench.runs.results import CLEAN, Results
from cabinbench.bench.runs.saved_clips import attacks_of
from cabinbench.bench.stats.metrics import WORST_CASE
from cabinbench.bench.suites.files import DEFAULT_SUITE, Suite, load_suite, suite_file
from cabinbench.bench.suites.requirements import Requirement, parse_requirement
from cabinbench.core.errors import InputError, MissingPartError
from cabinbench.core.model.description import ModelCard


@dataclass(frozen=True)
class Defended:
    defence: Defence
    attacks: tuple[str, ...]


@dataclass
class Plan:
    attacks: dict[str, Attack] = field(default_factory=dict)
    defences: dict[str, Defended] = field(default_factory=dict)
    shipped_defences: tuple[str, ...] = ()
    """Those that meet every attack."""
    requirements: list[Requirement] = field(default_factory=list)
    suite: str | None = None
    independent: bool = False
    left_out: dict[str, str] = field(default_factory=dict)

    def is_gated(self, defence: str | None) -> bool:
        """Requirements are on what would ship: the defended engine, if there is a defence."""
        return defence in (self.shipped_defences or (None,))


@dataclass
class Planner:
    card: ModelCard
    require_network: Callable[[str], None]
    saving: bool
    stored: Mapping[str, Attack] | None = None
    """The attacks whose clips an earlier run saved."""
    earlier: Results | None = None
    """The finished run that this one adds to. It keeps its attacks, and unless others are
    given, its requirements.
    """
    _plan: Plan = field(default_factory=Plan)
    _for_reuse: bool = False

    def plan(
        self, attacks: Sequence[str] | None, suite: str | Path | None, defences: Sequence[str]
    ) -> Plan:
        plan = self._plan = Plan(dict(self.stored or {}))
        by_default = attacks is None and suite is None and self.stored is None
        path = (
            suite_file(DEFAULT_SUITE)
            if by_default
            else None
            if suite is None
            else suite_file(suite)
        )
        listed = load_suite(path) if path else Suite()
        plan.suite = (listed.name or path.stem) if path else None
        plan.independent = listed.independent
        plan.shipped_defences = (*defences, *listed.defences)
        self._for_reuse = self.saving or bool(plan.shipped_defences)
        for spec in attacks or ():
            if spec in (self.stored or {}):
                raise InputError(f"the run has {spec} already; give the fresh one other settings")
            attack = prepare_attack(spec, self.card, for_reuse=self._for_reuse)
            plan.attacks[spec] = self._checked(spec, attack)
        try:
            behind = self._add_suite(listed, path.parent if path else Path(), by_default=by_default)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        if self.earlier:
            self._carry_over(self.earlier, behind)
        for spec, attack in list(plan.attacks.items()):
            if spec not in (self.stored or {}) and (control := attack.control()):
                self._name_of(control)
        behind |= {spec: list(plan.attacks) for spec in plan.shipped_defences}
        plan.defences = {
            spec: Defended(
                parse_defence(spec), tuple(name for name in plan.attacks if name in names)
            )
            for spec, names in behind.items()
        }
        return plan

    def _add_suite(self, suite: Suite, folder: Path, *, by_default: bool) -> dict[str, list[str]]:
        """Returns the attacks that each of their own defences meets."""
        behind: dict[str, list[str]] = {}
        for item in suite.attacks:
            try:
                name = self._name_of(item.attack, folder, replayed=bool(item.defences))
            except (InputError, MissingPartError) as error:
                if not by_default:
                    raise
                self._plan.left_out[item.attack] = str(error).replace(item.attack, "such an attack")
                continue
            for defence in item.defences:
                behind.setdefault(defence, []).append(name)
        self._add_requirements(suite.requirements, folder)
        return behind

    def _carry_over(self, earlier: Results, behind: dict[str, list[str]]) -> None:
        plan, known = self._plan, attacks_of(earlier, "--out")
        for spec in known.keys() - plan.attacks.keys():
            self._checked(f"{spec}, which the run in --out has,", known[spec])
        plan.attacks = known | plan.attacks
        for attack in earlier.attacks:
            if attack.defence:
                behind.setdefault(attack.defence, []).append(attack.name)
        if earlier.requirements and not plan.requirements:
            self._add_requirements(dict.fromkeys(r.text for r in earlier.requirements), Path())
            plan.suite = earlier.suite
            plan.independent |= earlier.independent
        plan.suite = plan.suite or earlier.suite

    def _add_requirements(self, sentences: Iterable[str], folder: Path) -> None:
        for sentence in sentences:
            try:
                requirement = parse_requirement(sentence, self.card)
                if requirement.under not in (CLEAN, WORST_CASE):
                    requirement = replace(
                        requirement, under=self._name_of(requirement.under, folder)
                    )
            except InputError as error:
                raise InputError(f"requirement '{sentence[:100]}': {error}") from None
            self._plan.requirements.append(requirement)
        if not self._plan.attacks and any(r.under == WORST_CASE for r in self._plan.requirements):
            raise InputError("a requirement is on the worst case, but there is no attack")

    def _name_of(self, spec: str, folder: Path = Path(), *, replayed: bool = False) -> str:
        """Of the condition with these settings, however it was typed. It is added if it is new."""
        attacks = self._plan.attacks
        if spec in attacks:
            return spec
        attack, kept = (
            prepare_attack(spec, self.card, folder=folder, for_reuse=for_reuse)
            for for_reuse in (self._for_reuse or replayed, True)
        )
        for name, known in attacks.items():
            if known in (attack, kept):
                return name
        attacks[spec] = self._checked(spec, attack)
        return spec

    def _checked(self, spec: str, attack: Attack) -> Attack:
        if attack.needs_network:
            self.require_network(spec)
        return attack
