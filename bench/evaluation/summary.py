"""From what a run observed to its `results.json`."""

import platform
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version

import numpy as np

from cabinbench.bench.evaluation.evaluator import Evaluation, Setup
from cabinbench.bench.evaluation.gate import RequirementGate
from cabinbench.bench.evaluation.judge import Judge
from cabinbench.bench.evaluation.real_attempt import AttemptCheck
from cabinbench.bench.runs.results import (
    CLEAN,
    FORMAT,
    ClipRecord,
    Condition,
    DataSummary,
    DefenceCost,
    EngineResult,
    Hashes,
    JudgedRequirement,
    Results,
    SelfCheck,
    timestamp,
)
from cabinbench.bench.stats import metrics
from cabinbench.bench.stats.metrics import WORST_CASE
from cabinbench.bench.suites.plan import Plan
from cabinbench.bench.timing.latency import measure_latency
from cabinbench.core.model.description import ClipShape
from cabinbench.core.progress import Progress
from cabinbench.core.protocols import Clip
from cabinbench.core.text import safe_text
from cabinbench.device_profiles import sampling
from cabinbench.device_profiles.host import describe_host
from cabinbench.runtime.agreement import measure_agreement


@dataclass(frozen=True)
class RunSettings:
    data: str
    split: str | None
    profile: str
    fps: float | None
    save_clips: bool
    generated: bool
    source_logits: list[list[float]] | None
    plan: Plan
    device: dict[str, str]
    missing: int = 0


@dataclass(frozen=True)
class Observed:
    records: list[ClipRecord]
    clips_to_time: list[Clip]
    self_checks: list[SelfCheck]
    attempts: AttemptCheck


def summarise_run(
    evaluation: Evaluation,
    observed: Observed,
    settings: RunSettings,
    hashes: Hashes,
    progress: Progress,
) -> Results:
    """Times each engine too."""
    card, stored, plan = evaluation.engines[0].card, evaluation.stored, settings.plan
    engines, conditions, worst_case = [], [], []
    requirements: list[JudgedRequirement] = []
    for setup in evaluation.setups:
        judge, records = setup.judge, setup.own(observed.records)
        if (spec := judge.engine.info.defence) is None:
            engines.append(_engine(judge, records[CLEAN], observed, progress))
        else:
            latency = measure_latency(
                judge.engine.backend, observed.clips_to_time, progress=progress
            )
            words = plan.defences[spec].defence.describe()
            engines[-1].defences.append(
                DefenceCost(name=spec, description=words, latency_ms=latency)
            )
        figures = _figures(evaluation, setup, records)
        conditions += [figures[name] for name in records]
        worst_case += [figures[WORST_CASE]] if len(setup.attacks) > 1 else []
        gate = RequirementGate(
            plan, setup, records, figures, observed.self_checks, observed.attempts
        )
        requirements += gate.judge_all()
    network = evaluation.network
    crafted_earlier_on = stored.results.crafted_on if stored else None
    libraries = ["cabinbench", "numpy", "av", *(["torch"] if network else [])]
    return Results(
        format=FORMAT,
        finished=timestamp(),
        model=card,
        data=_data(records[CLEAN], card.clip, settings, from_run=stored is not None),
        seed=evaluation.seed,
        hashes=hashes,
        host=describe_host(),
        profile=settings.profile,
        versions={"python": platform.python_version()} | {n: version(n) for n in libraries},
        crafted_on=network.device_name if network else crafted_earlier_on,
        source_logits=settings.source_logits,
        engines=engines,
        conditions=conditions,
        worst_case=worst_case,
        suite=plan.suite,
        independent=plan.independent,
        left_out=plan.left_out,
        self_checks=observed.self_checks,
        requirements=requirements,
    )


def _figures(
    evaluation: Evaluation, setup: Setup, records: dict[str, list[ClipRecord]]
) -> dict[str, Condition]:
    card = setup.judge.card
    figures = {CLEAN: metrics.clean_condition(records[CLEAN], card)}
    for spec, attack in setup.attacks.items():
        earlier = evaluation.is_stored(spec)
        figures[spec] = metrics.attack_condition(
            spec, attack, records[spec], card, crafted_earlier=earlier
        )
    if attacked := [record for spec in setup.attacks for record in records[spec]]:
        figures[WORST_CASE] = metrics.worst_case(attacked, card)
    return figures


def _engine(
    judge: Judge, clean: Sequence[ClipRecord], observed: Observed, progress: Progress
) -> EngineResult:
    with sampling.sampling() as readings:
        latency = measure_latency(judge.engine.backend, observed.clips_to_time, progress=progress)
    compared = [record for record in clean if record.source_logits]
    ours = np.array([record.logits for record in compared], np.float32)
    theirs = np.array([record.source_logits for record in compared], np.float32)
    return EngineResult(
        name=judge.engine.info.name,
        variant=judge.engine.variant,
        latency_ms=latency,
        device_load=sampling.summarise(readings),
        against_source=measure_agreement(ours, theirs, judge.rule) if compared else None,
        calibration_clips_evaluated=sum(r.file_hash in judge.engine.calibrated_on for r in clean),
        cautions=list(judge.engine.cautions),
        defences=[],
        **asdict(judge.engine.info),
    )


def _data(
    clean: Sequence[ClipRecord], shape: ClipShape, settings: RunSettings, *, from_run: bool
) -> DataSummary:
    return DataSummary(
        path=safe_text(settings.data),
        split=settings.split,
        clips=len(clean),
        groups=len({record.group for record in clean}),
        labels=Counter(record.label for record in clean),
        splits=Counter(record.split for record in clean if record.split),
        generated=settings.generated,
        from_run=from_run,
        missing=settings.missing,
        ungrouped=sum(not record.grouped for record in clean),
        footage_judged=_footage_judged(clean, shape),
    )


def _footage_judged(clean: Sequence[ClipRecord], shape: ClipShape) -> float | None:
    timed = [(r.seconds, r.windows) for r in clean if r.predicted and r.seconds]
    judged = sum(own if windows else min(own, shape.seconds or own) for own, windows in timed)
    return judged / sum(own for own, _ in timed) if timed else None
