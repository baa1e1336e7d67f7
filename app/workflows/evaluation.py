"""`cabinbench evaluate`."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from cabinbench.bench.evaluation.clip_work import InProcess
from cabinbench.bench.evaluation.evaluator import Evaluation
from cabinbench.bench.evaluation.executors import Workers
from cabinbench.bench.evaluation.executors.job import Job, describe_device
from cabinbench.bench.evaluation.gallery import Gallery
from cabinbench.bench.evaluation.runner import Run
from cabinbench.bench.evaluation.summary import RunSettings
from cabinbench.bench.report.publishing import write_pages
from cabinbench.bench.runs.results import Results
from cabinbench.bench.runs.saved_clips import SavedClips
from cabinbench.bench.runs.writer import RunWriter
from cabinbench.bench.suites.plan import Planner
from cabinbench.core.data.clip_sets import ClipEntry, load_clip_set, sample, splits_in
from cabinbench.core.errors import InputError
from cabinbench.core.extras import require
from cabinbench.core.model.bundle import Bundle
from cabinbench.core.model.probes import make_probes
from cabinbench.core.options import DataOptions
from cabinbench.core.progress import Progress, no_progress
from cabinbench.core.protocols import Backend
from cabinbench.core.secrets import keeps_secrets
from cabinbench.engines.loader import EngineLoader
from cabinbench.engines.model_source import ModelSource
from cabinbench.export.calibration import CalibrationData
from cabinbench.runtime.agreement import run_singly

_log = logging.getLogger(__name__)


@keeps_secrets
def evaluate(
    model: str | Path,
    data: str | Path | None = None,
    *,
    out: str | Path,
    attacks: Sequence[str] | None = None,
    suite: str | Path | None = None,
    defences: Sequence[str] = (),
    from_run: str | Path | None = None,
    split: str | None = None,
    backend: str | None = None,
    precision: str | Sequence[str] | None = None,
    profile: str | Path | None = None,
    pins: Sequence[str] = (),
    calibration: str | Path | None = None,
    calibration_split: str | None = None,
    source: str | Path | None = None,
    limit: int | None = None,
    seed: int = 0,
    fps: float | None = None,
    track: int | None = None,
    skip_missing: bool = False,
    save_clips: bool = False,
    frames: bool = True,
    workers: int = 1,
    scheduler: str | None = None,
    generated: bool = False,
    progress: Progress = no_progress,
) -> Results:
    """Judge the model's engines on labelled clips, clean and under each attack, and write the
    run to the folder `out`. `generated` makes the report say that the clips aren't real footage.

    With neither `attacks` nor `suite`, the suite is `quick`. What `out` holds of this same run
    is kept, and not judged again.
    """
    if (data is None) == (from_run is None) or (from_run and split):
        raise InputError("give either DATA, with --split if you like, or --from-run RUN")
    loader = EngineLoader.from_options(
        model,
        {
            "backend": backend,
            "precision": precision,
            "profile": profile,
            "pins": pins,
            "progress": progress,
        },
        source,
    )
    subject, choice, where = loader.model, loader, Workers(workers, scheduler)
    reading: DataOptions = {"fps": fps, "track": track, "skip_missing": skip_missing}
    stored = SavedClips(Path(from_run), subject.card) if from_run else None
    with RunWriter(Path(out), frames=frames) as folder, ExitStack() as held:
        if save_clips and not folder.keeps_frames:
            if not folder.holds_verdicts:
                raise InputError("--save-clips keeps footage, and --no-frames keeps none; drop one")
            _log.warning("%s keeps no footage, so no clips are saved", out)
        saved, earlier = stored.attacks if stored else {}, folder.finished_earlier()
        planner = Planner(
            subject.card, subject.require_network, save_clips, saved if stored else None, earlier
        )
        plan = planner.plan(attacks, suite, defences)
        require("cv2", "scaling video")
        missing: list[str] = []
        if stored:
            entries, generated = stored.entries(), generated or stored.results.data.generated
        else:
            entries = load_clip_set(
                Path(data or ""),
                subject.card.labels,
                reading,
                split=split,
                on_missing=missing.extend,
            )
        entries = _limited(entries, limit, seed)
        clips = _calibration_clips(subject, calibration, data, chosen=calibration_split is not None)
        calibrate_on = CalibrationData.from_options(
            {**reading, "calibration": clips, "calibration_split": calibration_split}
        )
        subject.options = replace(
            subject.options, calibration=calibrate_on, tensorrt=choice.profile.tensorrt
        )

        engines = held.enter_context(loader.open_all())
        identity = _source_logits(subject, engines[0].backend)
        if stored:
            stored.check_made_for(identity)
        crafts = any(a.needs_network for spec, a in plan.attacks.items() if spec not in saved)
        network = subject.crafting_network() if crafts else None
        evaluation = Evaluation(engines, plan.attacks, seed, network, stored, plan.defences)
        settings = RunSettings(
            data=str(data or from_run),
            split=split,
            profile=choice.profile.name,
            fps=fps,
            save_clips=save_clips,
            generated=generated,
            source_logits=identity,
            plan=plan,
            device=describe_device(engines),
            missing=stored.results.data.missing if stored else len(missing),
        )
        compared = subject.has_network and not choice.backend.startswith("torch")
        source_model = held.enter_context(_source_model(subject)) if compared else None
        explained = subject.network if subject.has_network and find_spec("captum") else None
        gallery = Gallery(engines[0].card, explained)
        load_network = subject.crafting_network if subject.has_network else None
        run = Run(evaluation, settings, folder, progress, gallery, source_model, load_network)
        here = InProcess(evaluation, fps)
        tasks = run.prepare(entries)
        if len(tasks) < len(entries):
            _log.info(
                "%s has %d of the %d clips already", out, len(entries) - len(tasks), len(entries)
            )
        if tasks:
            with where.open(here, lambda: Job.like(here, loader), folder.path) as executor:
                run.judge(tasks, executor)
        return run.finish(write_pages)


def _calibration_clips(
    subject: ModelSource, named: str | Path | None, data: str | Path | None, *, chosen: bool
) -> str | Path | None:
    """Unless told otherwise, INT8 is calibrated on DATA's train split, never on what is judged."""
    if isinstance(subject.model, Bundle) or subject.own_engine:
        if named or chosen:
            raise InputError(f"{subject.path} is calibrated already; leave out --calibration")
        return None
    if named or not subject.needs_calibration:
        return named
    if data is None or not (chosen or "train" in splits_in(Path(data))):
        raise InputError(
            "int8 is calibrated on a train split, and there is none; give --calibration"
        )
    return data


def _limited(entries: list[ClipEntry], limit: int | None, seed: int) -> list[ClipEntry]:
    if limit is not None and limit < 1:
        raise InputError(f"--limit must be 1 or more, not {limit}")
    return entries if limit is None else sample(entries, limit, seed=seed)


def _source_logits(subject: ModelSource, engine: Backend) -> list[list[float]] | None:
    """None for a user's own engine with no source, whose report says that it wasn't checked."""
    if engine.info.backend.startswith("torch"):
        return [list(map(float, row)) for row in run_singly(engine, make_probes(subject.card.clip))]
    exported = subject.source if subject.own_engine else subject
    return exported.bundle.manifest.source_logits if exported else None


def _source_model(subject: ModelSource) -> Backend:
    from cabinbench.models.torch_backend import TorchBackend

    return TorchBackend(subject.network)
