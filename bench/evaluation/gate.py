"""Deciding whether each requirement passes, fails or is inconclusive."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from cabinbench.bench.evaluation.evaluator import Evaluator, Setup
from cabinbench.bench.evaluation.outcomes import CleanClip
from cabinbench.bench.evaluation.real_attempt import AttemptCheck
from cabinbench.bench.runs.results import (
    CLEAN,
    WORST_CASE,
    ClipRecord,
    Condition,
    Interval,
    JudgedRequirement,
    SelfCheck,
)
from cabinbench.bench.stats.intervals import sources_needed
from cabinbench.bench.stats.metrics import rate_of, worst_for_each_clip
from cabinbench.bench.suites.plan import Plan
from cabinbench.bench.suites.requirements import Requirement
from cabinbench.core.text import counted

Records = Sequence[ClipRecord]
Decision = tuple[Literal["pass", "fail", "inconclusive"], str]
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
        info, card = self.setup.engine.info, self.setup.engine.card
        for requirement in self.plan.requirements if self.plan.is_gated(info.defence) else ():
            attacks = self._attacks_behind(requirement)
            records = [r for own in attacks.values() for r in own] or self.records[CLEAN]
            if requirement.under == WORST_CASE:
                records = worst_for_each_clip(records, card)
            clips = [record for record in records if requirement.counts(record, card)]
            value, interval = requirement.measure(self.figures[requirement.under], clips)
            outcome, reason = self._decide(requirement, clips, value, interval)
            yield JudgedRequirement(
                text=requirement.text,
                engine=info.name,
                defence=info.defence,
                outcome=outcome,
                value=value,
                interval=interval,
                reason=reason,
            )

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
        own = ((figures.engine, None), (figures.engine, figures.defence))
        if figures.unscored:
            unscored = counted(sum(figures.unscored.values()), "clip")
            return "inconclusive", f"{unscored} went unscored."
        if any(c.outcome == "fired" and (c.engine, c.defence) in own for c in self.self_checks):
            return "inconclusive", "A self-check fired, so the attacks may be too weak."
        if value is None or ends is None:
            return "inconclusive", "No clip measures it."
        if not any(map(requirement.meets, ends)):
            return "fail", "None of the interval meets it."
        objections = [self._hidden_class(requirement), self._weak_attack(requirement, clips)]
        objections.append(self._seen_before(clips))
        if not all(map(requirement.meets, ends)) and not any(objections):
            objections.append(_too_few_sources(requirement, clips, value, ends))
        if not (self.plan.independent or all(record.grouped for record in clips)):
            objections.append(_NO_GROUPS)
        if any(objections):
            return "inconclusive", " ".join(filter(None, objections))
        return "pass", "The whole interval meets it."

    def _seen_before(self, clips: Records) -> str | None:
        """A model does better on the clips that it was made from than it will in the car."""
        if trained := sum("train" in record.split for record in clips):
            return (
                f"It counts {counted(trained, 'clip')} of the train split; pick one with --split."
            )
        if seen := sum(record.file_hash in self.setup.engine.calibrated_on for record in clips):
            return f"It counts {counted(seen, 'clip')} that calibrated this engine; use others."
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
        wrong = {
            record.id
            for record in self.records[CLEAN]
            if any(part.status == "wrong" for part in record.windows or [record])
        }
        alarms = [record.predicted == self.setup.engine.card.alarm for record in clips]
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
        gated = {
            "missed alarms" if other.metric == "recall" and other.label == alarm else other.metric
            for other in self.plan.requirements
            if other.under == requirement.under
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
