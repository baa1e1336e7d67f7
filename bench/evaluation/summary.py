"""From a run's records to its `results.json`."""

import platform
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version

import numpy as np

from cabinbench.bench.evaluation.evaluator import Evaluator, Setup
from cabinbench.bench.evaluation.gate import RequirementGate
from cabinbench.bench.evaluation.outcomes import CleanClip
from cabinbench.bench.evaluation.real_attempt import why_too_weak
from cabinbench.bench.evaluation.selection import Selection
from cabinbench.bench.evaluation.self_checks import run_self_checks
from cabinbench.bench.runs import results as stored
from cabinbench.bench.runs.results import CLEAN, WORST_CASE, ClipRecord, Condition, Results
from cabinbench.bench.stats import metrics
from cabinbench.bench.timing.latency import measure_latency
from cabinbench.core.errors import InputError
from cabinbench.core.model.probes import make_probes
from cabinbench.core.progress import Progress
from cabinbench.core.protocols import Clip
from cabinbench.device_profiles import sampling
from cabinbench.device_profiles.host import describe_host
from cabinbench.engines.engine import Engine
from cabinbench.engines.loader import EngineLoader
from cabinbench.runtime.agreement import measure_agreement

_CLIPS_TIMED = 4


def source_logits(loader: EngineLoader, engine: Engine) -> list[list[float]] | None:
    """The source model's answers on the probes, which tell its weights from others."""
    if loader.runs_pytorch:
        return [engine.logits(probe).tolist() for probe in make_probes(engine.card.clip)]
    return loader.model.source_logits


def summarise_run(
    evaluator: Evaluator,
    loader: EngineLoader,
    selection: Selection,
    records: Sequence[ClipRecord],
    hashes: stored.Hashes,
) -> Results:
    """It also runs the self-checks, times each engine and judges the requirements."""
    plan, progress, saved = evaluator.plan, loader.model.progress, evaluator.saved
    entries = {entry.id: entry for entry in selection.entries}

    def read(record: ClipRecord) -> CleanClip:
        return evaluator.read_clip(entries[record.id], record.start)

    clips = [read(record).frames for record in _scored_everywhere(records)[:_CLIPS_TIMED]]
    checks = list(run_self_checks(evaluator, records, read, progress))
    engines, conditions, worst_case = [], [], []
    requirements: list[stored.JudgedRequirement] = []
    for setup in evaluator.setups:
        engine, own = setup.engine, setup.by_condition(records)
        if engine.defence is None:
            engines.append(_engine_result(engine, own[CLEAN], clips, progress))
        else:
            cost = stored.DefenceCost(
                name=str(engine.info.defence),
                description=engine.defence.describe(),
                latency_ms=measure_latency(engine.backend, clips, progress=progress),
            )
            engines[-1].defences.append(cost)
        figures = _figures(evaluator, setup, own)
        conditions += [figures[name] for name in own]
        worst_case += [figures[WORST_CASE]] if len(setup.attacks) > 1 else []
        requirements += RequirementGate(evaluator, setup, own, figures, checks, read).judge_all()
    crafted_earlier_on = saved.results.crafted_on if saved else None
    libraries = ["cabinbench", "numpy", "av", *(["torch"] if evaluator.uses_gradients else [])]
    return Results(
        format=stored.FORMAT,
        finished=stored.timestamp(),
        model=engine.card,
        data=_data_summary(own[CLEAN], selection, engine.card.clip.seconds, bool(saved)),
        seed=evaluator.seed,
        hashes=hashes,
        host=describe_host(),
        profile=loader.profile.name,
        versions={"python": platform.python_version()} | {n: version(n) for n in libraries},
        crafted_on=evaluator.network.device_name
        if evaluator.uses_gradients
        else crafted_earlier_on,
        source_logits=source_logits(loader, evaluator.engines[0]),
        engines=engines,
        conditions=conditions,
        worst_case=worst_case,
        suite=plan.suite,
        independent=plan.independent,
        left_out=plan.left_out,
        user_code=plan.user_code(),
        self_checks=checks,
        requirements=requirements,
    )


def _scored_everywhere(records: Sequence[ClipRecord]) -> list[ClipRecord]:
    """A clean record for each clip that every engine answered."""
    clean = [record for record in records if record.condition == CLEAN]
    failed = {record.id: record.reason for record in clean if not record.predicted}
    scored = {record.id: record for record in clean if record.id not in failed}
    if not scored:
        raise InputError(f"no clip could be scored: {next(iter(failed.values()))}")
    return list(scored.values())


def _figures(
    evaluator: Evaluator, setup: Setup, records: dict[str, list[ClipRecord]]
) -> dict[str, Condition]:
    card = setup.engine.card
    figures = {CLEAN: metrics.clean_condition(records[CLEAN], card)}
    for spec, attack in setup.attacks.items():
        figures[spec] = metrics.attack_condition(
            spec, attack, records[spec], card, crafted_earlier=evaluator.is_saved(spec)
        )
        figures[spec].too_weak = why_too_weak(spec, attack, card, records[spec])
    if attacked := [record for spec in setup.attacks for record in records[spec]]:
        figures[WORST_CASE] = metrics.worst_case(attacked, card)
    return figures


def _engine_result(
    engine: Engine, clean: Sequence[ClipRecord], clips: Sequence[Clip], progress: Progress
) -> stored.EngineResult:
    with sampling.sampling() as readings:
        latency = measure_latency(engine.backend, clips, progress=progress)
    compared = [record for record in clean if record.source_logits]
    ours = np.array([record.logits for record in compared], np.float32)
    theirs = np.array([record.source_logits for record in compared], np.float32)
    return stored.EngineResult(
        name=engine.info.name,
        variant=engine.variant,
        latency_ms=latency,
        device_load=sampling.summarise(readings),
        against_source=measure_agreement(ours, theirs, engine.rule) if compared else None,
        calibration_clips_evaluated=sum(r.file_hash in engine.calibrated_on for r in clean),
        cautions=list(engine.cautions),
        defences=[],
        **asdict(engine.info),
    )


def _data_summary(
    clean: Sequence[ClipRecord], selection: Selection, clip_seconds: float | None, from_run: bool
) -> stored.DataSummary:
    timed = [
        (record.seconds, record.windows) for record in clean if record.predicted and record.seconds
    ]
    judged = sum(own if windows else min(own, clip_seconds or own) for own, windows in timed)
    return stored.DataSummary(
        path=selection.name,
        split=selection.split,
        clips=len(clean),
        groups=len({record.group for record in clean}),
        labels=Counter(record.label for record in clean),
        splits=Counter(record.split for record in clean if record.split),
        generated=selection.generated,
        from_run=from_run,
        missing=selection.missing,
        ungrouped=sum(not record.grouped for record in clean),
        footage_judged=judged / sum(own for own, _ in timed) if timed else None,
    )
