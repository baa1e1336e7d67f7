"""`cabinbench evaluate`."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from cabinbench.bench.evaluation import Evaluation
from cabinbench.bench.report.gallery import Gallery
from cabinbench.bench.results import Results
from cabinbench.bench.run import Run
from cabinbench.bench.run_folder import RunFolder
from cabinbench.bench.stored_run import StoredRun
from cabinbench.bench.suites.plan import Planner
from cabinbench.bench.summary import RunSettings
from cabinbench.core.bundle import Bundle
from cabinbench.core.clip_sets import ClipEntry, load_clip_set, sample, splits_in
from cabinbench.core.errors import InputError
from cabinbench.core.extras import require
from cabinbench.core.probes import make_probes
from cabinbench.core.progress import Progress, no_progress
from cabinbench.core.protocols import Backend
from cabinbench.runtime.agreement import run_singly
from cabinbench.workflows import options
from cabinbench.workflows.engines import choose_engine, open_engines
from cabinbench.workflows.subject import ExportOptions, Subject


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
    save_clips: bool = False,
    generated: bool = False,
    progress: Progress = no_progress,
) -> Results:
    """Judge the model's engines on labelled clips, clean and under each attack, and write the
    run to the folder `out`. `generated` makes the report say that the clips aren't real footage.

    With neither `attacks` nor `suite`, the suite is `quick`.
    """
    if (data is None) == (from_run is None) or (from_run and split):
        raise InputError("give either DATA, with --split if you like, or --from-run RUN")
    export = ExportOptions(options.parse_precisions(precision))
    subject = Subject(model, source=source, options=export, progress=progress)
    choice = choose_engine(subject, backend, profile, pins)
    device = choice.profile
    stored = StoredRun(Path(from_run), subject.card) if from_run else None
    planner = Planner(
        subject.card, subject.require_network, save_clips, stored.attacks if stored else None
    )
    plan = planner.plan(attacks, suite, defences)
    fresh = [
        attack for spec, attack in plan.attacks.items() if not (stored and spec in stored.attacks)
    ]
    require("cv2", "scaling video")

    if stored:
        entries = stored.entries()
        generated = generated or stored.results.data.generated
    else:
        entries = load_clip_set(Path(data or ""), subject.card.labels, split=split)
    clips = _calibration_clips(subject, calibration, data, chosen=calibration_split is not None)
    calibrate_on = options.calibration_data(clips, calibration_split, fps)
    subject.options = replace(export, calibration=calibrate_on, tensorrt=device.tensorrt)
    entries, folder = _limited(entries, limit, seed), RunFolder(Path(out))

    with open_engines(subject, choice) as judges, ExitStack() as held:
        identity = _source_logits(subject, judges[0].engine)
        if stored:
            stored.check_made_for(identity)
        name = str(data or from_run)
        settings = RunSettings(name, split, device.name, fps, save_clips, generated, identity, plan)
        network = subject.crafting_network() if any(a.needs_network for a in fresh) else None
        compared = subject.has_network and not choice.backend.startswith("torch")
        source_model = held.enter_context(_source_model(subject)) if compared else None
        evaluation = Evaluation(judges, plan.attacks, seed, network, stored, plan.defences)
        explained = subject.network if subject.has_network and find_spec("captum") else None
        gallery = Gallery(judges[0].card, explained)
        return Run(evaluation, settings, folder, progress, gallery, source_model).execute(entries)


def _calibration_clips(
    subject: Subject, named: str | Path | None, data: str | Path | None, *, chosen: bool
) -> str | Path | None:
    """Unless told otherwise, INT8 is calibrated on DATA's train split, never on what is judged."""
    if isinstance(subject.model, Bundle) or subject.own_engine:
        if named or chosen:
            raise InputError(f"{subject.path} is calibrated already; leave out --calibration")
        return None
    if named or "int8" not in subject.precisions:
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


def _source_logits(subject: Subject, engine: Backend) -> list[list[float]] | None:
    """None for a user's own engine with no source, whose report says that it wasn't checked."""
    if engine.info.backend.startswith("torch"):
        return [list(map(float, row)) for row in run_singly(engine, make_probes(subject.card.clip))]
    exported = subject.source if subject.own_engine else subject
    return exported.bundle.manifest.source_logits if exported else None


def _source_model(subject: Subject) -> Backend:
    from cabinbench.models.torch_backend import TorchBackend

    return TorchBackend(subject.network)
