"""From the options and a suite to what an evaluation will run, all checked before any work."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from cabinbench.attacks.base import Attack
from cabinbench.attacks.bsc.attack import Bsc
from cabinbench.attacks.configurable import Configurable, UserCode
from cabinbench.attacks.defences.base import Defence
from cabinbench.attacks.specs import (
    Spec,
    name_of,
    names_a_file,
    parse_attack,
    parse_defence,
    prepare_attack,
)
from cabinbench.bench.runs.results import (
    CLEAN,
    FORMAT,
    PLAIN_FORMAT,
    WORST_CASE,
    Condition,
    Results,
)
from cabinbench.bench.runs.saved_clips import SavedClips, restore_attack
from cabinbench.bench.stats.slices import check_slices, check_where
from cabinbench.bench.suites.files import DEFAULT_SUITE, Suite, load_suite, suite_file
from cabinbench.bench.suites.requirements import Requirement, parse_requirement
from cabinbench.core.data.clip_sets import ClipEntry
from cabinbench.core.errors import InputError, MissingPartError
from cabinbench.core.hashes import hash_json
from cabinbench.core.model.description import ModelCard
from cabinbench.core.model.first_format import fits_first_format
from cabinbench.core.registry import Kind, all_names, canonical
from cabinbench.core.text import letters_of, safe_text


@dataclass(frozen=True)
class DefencePlan:
    defence: Defence
    attacks: tuple[str, ...]
    """The attacks that are run against it."""


@dataclass
class Plan:
    """Attacks and defences are by SPEC, as it was first typed."""

    attacks: dict[str, Attack] = field(default_factory=dict)
    defences: dict[str, DefencePlan] = field(default_factory=dict)
    shipped_defences: tuple[str, ...] = ()
    """Those that meet every attack."""
    requirements: list[Requirement] = field(default_factory=list)
    suite: str | None = None
    independent: bool = False
    left_out: dict[str, str] = field(default_factory=dict)
    by: list[str] = field(default_factory=list)
    """The columns of the clip list to slice the figures by."""

    def attacks_on(self, alarm: str, card: ModelCard) -> dict[str, Attack]:
        """For one of several alarms: all but the attacks whose target is another alarm."""
        others = card.alarms.keys() - {alarm}
        return {spec: attack for spec, attack in self.attacks.items() if attack.aim not in others}

    def format_for(self, card: ModelCard, entries: Sequence[ClipEntry]) -> int:
        """The oldest format whose readers get the run right. They pass over columns and slices."""
        is_plain = fits_first_format(card) and all(len(entry.labels) == 1 for entry in entries)
        has_new_form = any(requirement.is_new_form for requirement in self.requirements)
        has_styles = any(isinstance(a, Bsc) and a.choices for a in self.attacks.values())
        return PLAIN_FORMAT if is_plain and not (has_new_form or has_styles) else FORMAT

    def check_columns(self, entries: Sequence[ClipEntry]) -> None:
        """Refuse a slice that these clips don't have, before any of them is judged."""
        for requirement in self.requirements:
            with _about(requirement.text):
                check_where(entries, requirement.where)
        for column in self.by:
            try:
                check_slices(entries, column)
            except InputError as error:
                raise InputError(f"--by: {error}") from None

    def is_gated(self, defence: str | None) -> bool:
        """Requirements are on what would ship: the defended engine, if there is a defence."""
        return defence in (self.shipped_defences or (None,))

    def user_code(self) -> dict[str, UserCode]:
        parts = {f"defence {spec}": planned.defence for spec, planned in self.defences.items()}
        every: dict[str, Configurable] = {**self.attacks, **parts}
        return {name: part.user_code for name, part in every.items() if part.user_code}

    @property
    def runs_others_code(self) -> bool:
        """A user's code or a captioner, which may not expect other threads or processes."""
        captions = any(isinstance(a, Bsc) and a.captioner for a in self.attacks.values())
        return captions or bool(self.user_code())

    def hashes(self) -> dict[str, str]:
        """A run can be carried on only while these stay the same."""
        hashes = {spec: hash_json(a.model_dump(mode="json")) for spec, a in self.attacks.items()}
        for name, code in self.user_code().items():
            hashes[name] = hash_json([hashes.get(name), code.hash])
        return hashes


class Planner:
    def __init__(
        self,
        card: ModelCard,
        require_gradients: Callable[[str], None],
        saving: bool,
        saved: SavedClips | None = None,
    ) -> None:
        """`saved` is an earlier run, whose attacks are judged from its clips."""
        self._card, self._require_gradients, self._for_reuse = card, require_gradients, saving
        self._saved, self._plan = saved, Plan(dict(saved.attacks) if saved else {})
        self._defences: dict[str, Defence] = {}
        self._behind: dict[str, set[str]] = defaultdict(set)

    def plan(
        self,
        attacks: Sequence[Spec] | None,
        suite: str | Path | None,
        defences: Sequence[Spec],
        earlier: Results | None = None,
        by: Sequence[str] = (),
    ) -> Plan:
        """`earlier` is the finished run that this one adds to. It keeps its attacks, and unless
        others are given, its requirements and the columns to slice by.
        """
        plan, replayed = self._plan, set(self._plan.attacks)
        by_default = attacks is None and suite is None and self._saved is None
        suite = DEFAULT_SUITE if by_default else suite
        path = None if suite is None else suite_file(suite)
        listed = load_suite(path) if path else Suite()
        plan.shipped_defences = (*map(name_of, defences), *listed.defences)
        self._for_reuse |= bool(plan.shipped_defences)
        for spec in defences:
            self._add_defence(spec)
        for spec in attacks or ():
            name, attack = (
                name_of(spec),
                prepare_attack(spec, self._card, for_reuse=self._for_reuse),
            )
            if name in replayed:
                raise InputError(f"the run has {name} already; give the fresh one other settings")
            if plan.attacks.setdefault(name, self._checked(name, attack)) != attack:
                raise InputError(f"two different attacks are named {name}; rename one")
        if path:
            try:
                self._add_suite(listed, path, by_default=by_default)
            except InputError as error:
                raise InputError(f"{path}: {error}") from None
        if earlier:
            self._carry_over(earlier)
        for name, attack in list(plan.attacks.items()):
            if name not in replayed and (control := attack.control()):
                self._add_attack(control)
        self._behind |= {name: set(plan.attacks) for name in plan.shipped_defences}
        for name, met in self._behind.items():
            in_order = tuple(spec for spec in plan.attacks if spec in met)
            plan.defences[name] = DefencePlan(self._defences[name], in_order)
        self._check_each_alarm_is_attacked()
        columns = by or (earlier.by if earlier else ())
        plan.by = list({letters_of(column): safe_text(column) for column in columns}.values())
        return plan

    def _check_each_alarm_is_attacked(self) -> None:
        plan, card = self._plan, self._card
        for requirement in (r for r in plan.requirements if r.under != CLEAN):
            is_for_each = requirement.label is None and requirement.under == WORST_CASE
            for alarm in card.alarms if card.has_several_alarms else ():
                attacks = plan.attacks_on(alarm, card)
                is_attacked = (
                    bool(attacks)
                    if requirement.under == WORST_CASE
                    else requirement.under in attacks
                )
                if (is_for_each or requirement.label == alarm) and not is_attacked:
                    with _about(requirement.text):
                        raise InputError(
                            f"its attack's target is another alarm than {alarm}; leave out target"
                        )

    def _add_suite(self, suite: Suite, path: Path, *, by_default: bool) -> None:
        self._plan.suite, self._plan.independent = suite.name or path.stem, suite.independent
        for spec in (*suite.defences, *(spec for item in suite.attacks for spec in item.defences)):
            self._add_defence(spec, path.parent)
        for item in suite.attacks:
            try:
                name = self._add_attack(item.attack, path.parent, replayed=bool(item.defences))
            except (InputError, MissingPartError) as error:
                if not by_default:
                    raise
                self._plan.left_out[item.attack] = str(error).replace(item.attack, "such an attack")
                continue
            for defence in item.defences:
                self._behind[defence].add(name)
        self._add_requirements(suite.requirements, path.parent)

    def _carry_over(self, earlier: Results) -> None:
        plan, known = self._plan, {}
        for condition in earlier.attacks:
            spec, defence = condition.name, condition.defence
            known[spec] = plan.attacks.get(spec) or self._earlier_attack(condition, earlier)
            if defence:
                self._behind[defence].add(spec)
                if defence not in self._defences:
                    _check_is_installed(defence, "defence")
                    self._add_defence(defence)
        plan.attacks = known | plan.attacks
        if earlier.requirements and not plan.requirements:
            self._add_requirements(dict.fromkeys(r.text for r in earlier.requirements), None)
            plan.suite = earlier.suite
            plan.independent |= earlier.independent
        plan.suite = plan.suite or earlier.suite

    def _earlier_attack(self, condition: Condition, earlier: Results) -> Attack:
        if condition.name in earlier.user_code:
            _check_is_installed(condition.name, "attack", "condition")
            attack = prepare_attack(condition.name, self._card, for_reuse=self._for_reuse)
        else:
            attack = restore_attack(condition, "--out")
        return self._checked(f"{condition.name}, which the run in --out has,", attack)

    def _add_requirements(self, sentences: Iterable[str], folder: Path | None) -> None:
        """`folder` is the suite's, or None for the requirements of an earlier run."""
        for sentence in sentences:
            with _about(sentence):
                requirement = parse_requirement(sentence, self._card)
                if requirement.under not in (CLEAN, WORST_CASE):
                    if folder is None and requirement.under not in self._plan.attacks:
                        _check_is_installed(requirement.under, "attack", "condition")
                    name = self._add_attack(requirement.under, folder)
                    requirement = requirement._replace(under=name)
            self._plan.requirements.append(requirement)
        if not self._plan.attacks and any(r.under == WORST_CASE for r in self._plan.requirements):
            raise InputError("a requirement is on the worst case, but there is no attack")

    def _add_attack(self, spec: str, folder: Path | None = None, *, replayed: bool = False) -> str:
        """Add it unless the plan has it, however it was typed. Gives its name in the plan."""
        attacks = self._plan.attacks
        if spec in attacks:
            is_fresh = not (self._saved and spec in self._saved.attacks)
            here = (
                parse_attack(spec, folder) if folder and is_fresh and names_a_file(spec) else None
            )
            if here and here.user_code != attacks[spec].user_code:
                raise InputError(f"two different files are named by {spec}; rename one")
            return spec
        attack, kept = (
            prepare_attack(spec, self._card, folder=folder or Path(), for_reuse=for_reuse)
            for for_reuse in (self._for_reuse or replayed, True)
        )
        for name, known in attacks.items():
            if known in (attack, kept):
                return name
        attacks[spec] = self._checked(spec, attack)
        return spec

    def _add_defence(self, spec: Spec, folder: Path = Path()) -> None:
        name, defence = name_of(spec), parse_defence(spec, folder)
        if self._defences.setdefault(name, defence).user_code != defence.user_code:
            raise InputError(f"two different defences are named {name}; rename one")

    def _checked(self, spec: str, attack: Attack) -> Attack:
        if attack.needs_gradients:
            self._require_gradients(spec)
        return attack


@contextmanager
def _about(sentence: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"requirement '{sentence[:100]}': {error}") from None


def _check_is_installed(stored_spec: str, *kinds: Kind) -> None:
    """A run's folder may be anyone's, so a file that only the run names is never executed."""
    name = canonical(stored_spec.partition(":")[0])
    if names_a_file(stored_spec) or not any(name in all_names(kind) for kind in kinds):
        raise InputError(
            f"the run in --out has the {kinds[0]} {stored_spec}; name it in this command too, "
            "since a stored run's code is never run"
        )
