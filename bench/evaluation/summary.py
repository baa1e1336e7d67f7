"""From a run's records to its `results.json`."""

import platform
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict
from importlib.metadata import version

import numpy as np

from cabinbench.bench.evaluation.evaluator import Evaluator
from cabinbench.bench.evaluation.flips import precision_flips
from cabinbench.bench.evaluation.gate import RequirementGate
from cabinbench.bench.evaluation.outcomes import CleanClip
from cabinbench.bench.evaluation.real_attempt import why_too_weak
from cabinbench.bench.evaluation.selection import Selection
from cabinbench.bench.evaluation.setups import Setup
from cabinbench.bench.evaluation.slicing import sliced, weak_slices
from cabinbench.bench.evaluation.window_rule import count_unconfirmed
from cabinbench.bench.evaluation.worst_clips import worst_clips
from cabinbench.bench.runs import results as stored
from cabinbench.bench.runs.records import ClipRecord
from cabinbench.bench.runs.results import CLEAN, WORST_CASE, Condition, Results
from cabinbench.bench.stats import metrics
from cabinbench.bench.timing.latency import measure_latency
from cabinbench.core.errors import InputError
from cabinbench.core.model.decision import NO_LABEL
from cabinbench.core.model.description import ModelCard
from cabinbench.core.model.probes import make_probes
from cabinbench.core.progress import Progress
from cabinbench.core.protocols import Clip
from cabinbench.core.text import safe_text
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
    checks: list[stored.SelfCheck],
    read: Callable[[ClipRecord], CleanClip],
) -> Results:
    """It also times each engine and judges the requirements."""
    plan, progress, saved = evaluator.plan, loader.model.progress, evaluator.saved
    clips = [read(record).frames for record in _scored_everywhere(records)[:_CLIPS_TIMED]]
    setups = [(setup, setup.by_condition(records)) for setup in evaluator.setups]
    engines = [_engine_result(engine, setups, clips, progress) for engine in evaluator.engines]
    conditions, worst_case = [], []
    requirements: list[stored.JudgedRequirement] = []
    for setup, own in setups:
        figures = _figures(evaluator, setup, own)
        conditions += [figures[name] for name in own]
        worst_case += [figures[WORST_CASE]] if len(setup.attacks) > 1 else []
        requirements += RequirementGate(evaluator, setup, own, figures, checks, read).judge_all()
    shipped = [(setup, own) for setup, own in setups if plan.is_gated(setup.engine.info.defence)]
    card = evaluator.engines[0].card
    crafted_earlier_on = saved.results.crafted_on if saved else None
    libraries = ["cabinbench", "numpy", "av", *(["torch"] if evaluator.uses_gradients else [])]
    return Results(
        format=plan.format_for(card, selection.entries),
        finished=stored.timestamp(),
        model=card,
        model_path=safe_text(str(loader.model.path)) if loader.model.path.exists() else None,
        data=_data_summary(setups[-1][1][CLEAN], selection, card, bool(saved)),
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
        by=plan.by,
        weak_slices=weak_slices(shipped, plan.by),
        worst_clips=worst_clips(shipped),
        flips=precision_flips(setups),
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
    figures[CLEAN].unconfirmed = count_unconfirmed(records[CLEAN], card)
    if attacked := [record for spec in setup.attacks for record in records[spec]]:
        figures[WORST_CASE] = metrics.worst_case(attacked, card)
        records = records | {WORST_CASE: metrics.worst_for_each_clip(attacked, card)}
    for name, condition in figures.items():
        condition.slices = sliced(setup, name, records[name], evaluator.plan.by)
    return figures


def _engine_result(
    engine: Engine,
    setups: Sequence[tuple[Setup, dict[str, list[ClipRecord]]]],
    clips: Sequence[Clip],
    progress: Progress,
) -> stored.EngineResult:
    """An engine's alarms share their logits and their time, so one of them stands for all."""
    own = {
        s.engine.info.defence: (s.engine, r[CLEAN])
        for s, r in setups
        if s.engine.info.name == engine.info.name
    }
    _, clean = own.pop(None)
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
        defences=[
            stored.DefenceCost(
                name=str(spec),
                description=defended.defence.describe(),
                latency_ms=measure_latency(defended.backend, clips, progress=progress),
            )
            for spec, (defended, _) in own.items()
            if defended.defence
        ],
        **asdict(engine.info),
    )


def _data_summary(
    clean: Sequence[ClipRecord], selection: Selection, card: ModelCard, from_run: bool
) -> stored.DataSummary:
    timed = [(record.seconds, record) for record in clean if record.predicted and record.seconds]
    judged = sum(
        own if r.windows else min(own, r.clip_seconds or card.clip.seconds or own)
        for own, r in timed
    )
    return stored.DataSummary(
        path=selection.name,
        split=selection.split,
        clips=len(clean),
        groups=len({record.group for record in clean}),
        labels=Counter(label for record in clean for label in record.all_labels or [NO_LABEL]),
        splits=Counter(record.split for record in clean if record.split),
        generated=selection.generated,
        from_run=from_run,
        missing=selection.missing,
        ungrouped=sum(not record.grouped for record in clean),
        several_alarms=sum(len(card.alarms.keys() & r.all_labels) > 1 for r in clean),
        footage_judged=judged / sum(own for own, _ in timed) if timed else None,
    )
