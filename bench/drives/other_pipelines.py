"""Scoring and gating drives whose alarms came from a pipeline that isn't ours."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cabinbench.bench.drives.fleet import Fleet, Recording
from cabinbench.bench.drives.gate import DriveGate
from cabinbench.bench.drives.pipeline_bag import write_verdicts
from cabinbench.bench.drives.plan import Condition, DrivePlan
from cabinbench.bench.drives.scoring import Scored, Watched, blank_result, score_condition
from cabinbench.bench.drives.timelines import steps_for
from cabinbench.bench.streams.alarm_logs import USUAL_WINDOW, AlarmLog
from cabinbench.bench.streams.matching import Verdicts
from cabinbench.bench.streams.results import FORMAT, PipelineLatency, StreamResults
from cabinbench.core.data.times import RELATIVE


class Heard(NamedTuple):
    """What a pipeline said while one drive was played under one condition."""

    drive: Recording
    condition: Condition
    log: AlarmLog
    """It has one source, timed in seconds from the drive's first frame."""
    edges: Sequence[float]
    """In the same seconds: when each of the drive's joined videos began, and then its end."""
    latency_ms: Sequence[float] = ()


class NoResult(NamedTuple):
    """The pipeline never subscribed, said nothing or died. That is neither a miss nor calm."""

    drive: Recording
    condition: Condition
    why: str


def score_pipeline(
    fleet: Fleet,
    plan: DrivePlan,
    outcomes: Sequence[Heard | NoResult],
    *,
    name: str,
    cautions: Sequence[str] = (),
    mcap: str | Path | None = None,
) -> StreamResults:
    """`name` is the pipeline's, and must be safe to print. `mcap` is a bag for its alarms."""
    heard = [each for each in outcomes if isinstance(each, Heard)]
    if mcap is not None:
        write_verdicts(
            Path(mcap), ((h.condition.name, _watched(h, fleet.alarms[0])) for h in heard)
        )
    steps = steps_for(len(heard))
    scored = [
        each
        for condition in plan.conditions
        for each in _score(fleet, condition, outcomes, name, steps)
    ]
    by_drive = {each.drive.name: each for each in heard}
    facts = [_watched(each, fleet.alarms[0]).facts() for each in by_drive.values()]
    return StreamResults(
        format=FORMAT,
        title=f"{fleet.title}, heard on {name}",
        model=None,
        engine=None,
        window_seconds=max((each.log.window for each in heard), default=USUAL_WINDOW),
        scores=[each.score for each in scored],
        conditions=[each.played for each in scored],
        drives=facts,
        independent=plan.independent,
        requirements=list(DriveGate(fleet, plan, scored, facts).judge_all()),
        cautions=[*fleet.cautions, *plan.cautions, *cautions],
        unreadable=fleet.unreadable,
    )


def _score(
    fleet: Fleet, condition: Condition, outcomes: Sequence[Heard | NoResult], name: str, steps: int
) -> list[Scored]:
    own = {each.drive.name: each for each in outcomes if each.condition.name == condition.name}
    blank, heard = blank_result(condition, fleet.alarms[0], name), []
    for drive in fleet.drives:
        outcome = own.get(drive.name) or NoResult(drive, condition, "it was never played.")
        if isinstance(outcome, NoResult):
            blank.no_result.append(f"{drive.name}: {outcome.why}")
        else:
            heard.append(outcome)
    if samples := [sample for each in heard for sample in each.latency_ms]:
        p50, p99 = np.quantile(samples, [0.5, 0.99], method="higher").tolist()
        blank.latency_ms = PipelineLatency(samples=len(samples), p50=p50, p99=p99, max=max(samples))
    watched = (_watched(each, fleet.alarms[0]) for each in heard)
    return list(score_condition(fleet, blank, watched, steps=steps))


def _watched(heard: Heard, alarm: str) -> Watched:
    (entries,) = heard.log.entries[RELATIVE].values()
    verdicts = Verdicts.of(entry.shifted(heard.drive.start) for entry in entries)
    log = replace(heard.log, entries={})
    return Watched(heard.drive, verdicts, log, heard.drive.truth(alarm, heard.edges))
