"""Deciding whether each requirement passes, fails or is inconclusive."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from cabinbench.bench.evaluation.evaluator import Evaluator
from cabinbench.bench.evaluation.outcomes import CleanClip
from cabinbench.bench.evaluation.real_attempt import AttemptCheck
from cabinbench.bench.evaluation.setups import Setup
from cabinbench.bench.evaluation.window_rule import count_unconfirmed
from cabinbench.bench.runs.records import ClipRecord
from cabinbench.bench.runs.results import (
    CLEAN,
    WORST_CASE,
    Condition,
    Interval,
    JudgedRequirement,
    SelfCheck,
)
from cabinbench.bench.stats.intervals import sources_needed
from cabinbench.bench.stats.metrics import figures_of, rate_of, worst_for_each_clip
from cabinbench.bench.stats.slices import clips_where
from cabinbench.bench.suites.plan import Plan
from cabinbench.bench.suites.requirements import Requirement
from cabinbench.core.text import counted

Records = Sequence[ClipRecord]
Decision = tuple[Literal["pass", "fail", "inconclusive"], str]
_NO_CLIP: Decision = ("inconclusive", "No clip measures it.")
_PREPROCESSING = "preprocessing"
"""The one self-check that isn't about the attacks. A requirement can still fail when it fires."""
_FED_WRONGLY = "Another preprocessing does clearly better, so the model may be fed wrongly."
_NO_GROUPS = (
    "The data doesn't say which clips share a camera or a drive, so the interval may be too "
    "narrow. Add a 'group' column, or if no clips do, add 'independent: true' to the suite."
)


@dataclass(frozen=True)
class RequirementGate:
    """For one engine, alone or behind a defence. Records and figures are by condition."""

    evaluator: Evaluator
    setup: Setup
    records: Mapping[str, Records]
    figures: Mapping[str, Condition]
    self_checks: Sequence[SelfCheck]
    read: Callable[[ClipRecord], CleanClip]

    @property
    def plan(self) -> Plan:
        return self.evaluator.plan

    def judge_all(self) -> Iterator[JudgedRequirement]:
        setup = self.setup
        for requirement in (
            self.plan.requirements if self.plan.is_gated(setup.engine.info.defence) else ()
        ):
            is_run = requirement.under == CLEAN or self._attacks_behind(requirement)
            if requirement.is_on(setup.alarm) and is_run:
                yield self._on_slice(requirement)._judge(requirement)

    def _on_slice(self, requirement: Requirement) -> "RequirementGate":
        """The gate as it would be if the run had only the clips of the requirement's slice."""
        if not requirement.where:
            return self
        records = {name: clips_where(own, requirement.where) for name, own in self.records.items()}
        sliced, figures = replace(self, records=records), {}
        if own := sliced._records_behind(requirement):
            found = figures_of(own, self.setup.engine.card)
            figures = {requirement.under: Condition(name=requirement.under, **found)}
        return replace(sliced, figures=figures)

    def _judge(self, requirement: Requirement) -> JudgedRequirement:
        info, card = self.setup.engine.info, self.setup.engine.card
        clips = [r for r in self._records_behind(requirement) if requirement.counts(r, card)]
        value, interval, (outcome, reason) = None, None, _NO_CLIP
        if figures := self.figures.get(requirement.under):
            value, interval = requirement.measure(figures, clips)
            outcome, reason = self._decide(requirement, clips, value, interval)
        return JudgedRequirement(
            text=requirement.text,
            engine=info.name,
            defence=info.defence,
            alarm=self.setup.alarm,
            outcome=outcome,
            value=value,
            interval=interval,
            reason=reason,
        )

    def _records_behind(self, requirement: Requirement) -> Records:
        """One for each clip."""
        if requirement.under != WORST_CASE:
            return self.records[requirement.under]
        attacked = [r for own in self._attacks_behind(requirement).values() for r in own]
        return worst_for_each_clip(attacked, self.setup.engine.card)

    def _attacks_behind(self, requirement: Requirement) -> dict[str, Records]:
        return {
            spec: self.records[spec]
            for spec in self.setup.attacks
            if requirement.under in (spec, WORST_CASE)
        }

    def _decide(
        self, requirement: Requirement, clips: Records, value: float | None, ends: Interval | None
    ) -> Decision:
        figures = self.figures[requirement.under]
        fired = {check.name for check in self.self_checks if self._fired_here(check)}
        if figures.unscored:
            unscored = counted(sum(figures.unscored.values()), "clip")
            return "inconclusive", f"{unscored} went unscored."
        if fired - {_PREPROCESSING}:
            return "inconclusive", "A self-check fired, so the attacks may be too weak."
        if value is None or ends is None:
            return _NO_CLIP
        if not any(map(requirement.meets, ends)):
            return "fail", "None of the interval meets it."
        objections = [self._hidden_class(requirement), self._weak_attack(requirement, clips)]
        objections += [self._seen_before(clips), self._too_short(requirement)]
        if fired:
            objections.append(_FED_WRONGLY)
        if not all(map(requirement.meets, ends)) and not any(objections):
            objections.append(_too_few_sources(requirement, clips, value, ends))
        if not (self.plan.independent or all(record.grouped for record in clips)):
            objections.append(_NO_GROUPS)
        if any(objections):
            return "inconclusive", " ".join(filter(None, objections))
        return "pass", "The whole interval meets it."

    def _fired_here(self, check: SelfCheck) -> bool:
        """One with no defence holds behind each, and one with no alarm holds for each."""
        here = self.setup.key(CLEAN)
        return (
            (check.outcome, check.engine) == ("fired", here.engine)
            and check.defence in (None, here.defence)
            and check.alarm in (None, here.alarm)
        )

    def _seen_before(self, clips: Records) -> str | None:
        """A model does better on the clips that it was made from than it will in the car."""
        if trained := sum("train" in record.split for record in clips):
            return (
                f"It counts {counted(trained, 'clip')} of the train split; pick one with --split."
            )
        if seen := sum(record.file_hash in self.setup.engine.calibrated_on for record in clips):
            return f"It counts {counted(seen, 'clip')} that calibrated this engine; use others."
        return None

    def _too_short(self, requirement: Requirement) -> str | None:
        card = self.setup.engine.card
        is_other_recall = requirement.metric == "recall" and requirement.label != card.alarm
        counts_misses = requirement.metric != "false alarms" and not is_other_recall
        short = count_unconfirmed(self.records[CLEAN], card)
        if short and counts_misses and requirement.asks_for_strength:
            return (
                f"It counts {counted(short, 'clip')} too short for {card.longest_row} "
                "windows in a row, which run needs for an alarm; use longer videos."
            )
        return None

    def _weak_attack(self, requirement: Requirement, clips: Records) -> str | None:
        attacks = self._attacks_behind(requirement)
        if not (attacks and requirement.asks_for_strength):
            return None
        check = AttemptCheck(self.evaluator, self.setup, requirement, self.read)
        return check.objection(attacks, clips) or self._untried_quiet_clips(requirement, clips)

    def _untried_quiet_clips(self, requirement: Requirement, clips: Records) -> str | None:
        """A clip or a window that is wrong but raises no alarm isn't attacked, though an attack
        might have made it alarm. The requirement has to hold even if each of those had.
        """
        if requirement.metric != "false alarms":
            return None
        label = self.setup.engine.card.alarm
        wrong = {
            record.id
            for record in self.records[CLEAN]
            for part in record.windows or [record]
            if part.status == "wrong" and part.predicted != label
        }
        alarms = [record.predicted == label for record in clips]
        might = [alarm or record.id in wrong for alarm, record in zip(alarms, clips, strict=True)]
        rate = rate_of(might, [record.group for record in clips])
        if might == alarms or rate is None or requirement.meets(rate.interval[1]):
            return None
        return (
            f"It counts {counted(sum(might) - sum(alarms), 'clip')} that the model gets wrong "
            "without an alarm, and that were therefore not attacked. They might alarm too."
        )

    def _hidden_class(self, requirement: Requirement) -> str | None:
        """Where fights are rare, a model that never alarms has a high accuracy."""
        if requirement.metric not in ("accuracy", "f1") or not requirement.at_least:
            return None
        figures, alarm = self.figures[requirement.under], self.setup.engine.card.alarm
        if self.setup.alarm and not figures.missed_alarms and not requirement.where:
            return f"No clip is of {alarm}, so a model that never raised it would meet this too."
        gated = {
            "missed alarms" if other.metric == "recall" and other.label == alarm else other.metric
            for other in self.plan.requirements
            if (other.under, other.where) == (requirement.under, requirement.where)
            and other.is_on(self.setup.alarm)
        }
        errors = {"missed alarms": figures.missed_alarms, "false alarms": figures.false_alarms}
        for name, rate in errors.items():
            if rate and name not in gated and 1 - rate.rate < min(0.5, requirement.bound):
                return (
                    f"This figure hides {name} on {rate.count} of {counted(rate.of, 'clip')}; "
                    f"add a requirement on {name}."
                )
        return None


def _too_few_sources(requirement: Requirement, clips: Records, value: float, ends: Interval) -> str:
    sources = len({record.group for record in clips})
    found = f"Only part of the interval meets it, with {counted(sources, 'source')}."
    more = sources_needed(value, ends, requirement.bound, sources)
    if more is None:
        return f"{found} The figure is so near the limit that more would hardly settle it."
    outcome = "pass" if requirement.meets(value) else "fail"
    return f"{found} About {more:,} more with the same results would make it {outcome}."
