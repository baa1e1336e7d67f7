"""`cabinbench evaluate`."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from typing_extensions import Unpack

from cabinbench.attacks.specs import Spec
from cabinbench.bench.evaluation.evaluator import Evaluator
from cabinbench.bench.evaluation.executors import Workers
from cabinbench.bench.evaluation.runner import Run
from cabinbench.bench.evaluation.selection import Data, select_clips
from cabinbench.bench.evaluation.self_checks import run_self_checks
from cabinbench.bench.evaluation.self_checks.preprocessing import check_preprocessing
from cabinbench.bench.evaluation.summary import source_logits, summarise_run
from cabinbench.bench.report.publishing import write_pages
from cabinbench.bench.runs.results import Results
from cabinbench.bench.runs.saved_clips import SavedClips
from cabinbench.bench.runs.writer import RunWriter
from cabinbench.bench.suites.plan import Planner
from cabinbench.core.cleanup import scratch_folder
from cabinbench.core.errors import InputError
from cabinbench.core.extras import require
from cabinbench.core.loader import check_loader
from cabinbench.core.options import CalibrationOptions, EngineAndDataOptions
from cabinbench.engines.in_memory import Model, ModelLike
from cabinbench.engines.loader import EngineLoader
from cabinbench.workflows.options import workflow


class EvaluateOptions(EngineAndDataOptions, CalibrationOptions, total=False):
    source: ModelLike | None
    workers: int | None
    scheduler: str | None
    generated: bool
    """Makes the report say that the clips aren't real footage."""


@workflow
def evaluate(
    model: ModelLike,
    data: Data | None = None,
    *,
    out: str | Path | None = None,
    attacks: Sequence[Spec] | None = None,
    suite: str | Path | None = None,
    defences: Sequence[Spec] = (),
    from_run: str | Path | None = None,
    split: str | None = None,
    by: Sequence[str] | None = None,
    limit: int | None = None,
    seed: int = 0,
    save_clips: bool = False,
    frames: bool = True,
    **options: Unpack[EvaluateOptions],
) -> Results:
    """Judge the model's engines on labelled clips, clean and under each attack.

    With neither `attacks` nor `suite`, the suite is `quick`. The run is written to the folder
    `out`, and what that holds of the same run isn't judged again. With no `out`, nothing is kept.
    `by` names columns of the clip list, for each of whose values the figures are given too.
    """
    loader = EngineLoader.from_options(model, options, options.get("source"))
    source, workers = loader.model, Workers(options.get("workers"), options.get("scheduler"))
    saved = SavedClips(Path(from_run), source.card) if from_run and data is None else None
    if (clips := saved or data) is None or (from_run and not saved):
        raise InputError("give either DATA, with --split if you like, or --from-run RUN")
    if save_clips and out is None:
        raise InputError("save_clips needs a folder to keep them in; give out")
    with ExitStack() as held:
        path = held.enter_context(scratch_folder()) if out is None else Path(out)
        folder = held.enter_context(RunWriter(path, frames and out is not None, save_clips))
        planner = Planner(source.card, source.require_gradients, folder.is_for_reuse, saved)
        plan = planner.plan(attacks, suite, defences, folder.finished_earlier(), by or ())
        require("cv2", "scaling video")
        selection = select_clips(clips, source.card, options, split=split, limit=limit, seed=seed)
        plan.check_columns(selection.entries)
        if options.get("generated"):
            selection = replace(selection, generated=True)
        made_from = source.source.card if source.source else None
        is_settled = saved or check_loader(source.card, selection.entries, source=made_from)
        listed = data if isinstance(data, str | Path) else None
        source.set_up_export(options, listed, loader.profile.tensorrt)

        engines = held.enter_context(loader.open_all())
        if saved:
            saved.check_made_for(source_logits(loader, engines[0]))
        source_model = held.enter_context(loader.open_source_model())
        evaluator = Evaluator.for_model(source, engines, plan, seed, saved, source_model)
        code_hash = model.hash_code() if isinstance(model, Model) and loader.runs_pytorch else None
        run = Run(evaluator, loader, selection.entries, folder, code_hash)
        with workers.open(evaluator, loader, len(selection.entries)) as judging:
            if videos := run.pending_videos():
                with judging.judge(videos, path) as judged:
                    for _ in source.progress(videos, "Judging clips"):
                        run.keep(next(judged))
            records = run.records()
            checks = list(run_self_checks(evaluator, records, run.read, judging, source.progress))
        if not is_settled:
            checks += check_preprocessing(loader, engines, selection.entries, records)
        results = summarise_run(
            evaluator, loader, selection, records, folder.hashes, checks, run.read
        )
        run.keep_stills(results.worst_clips)
        folder.finish(results, records, write_pages if out else lambda *_: None)
        return results
