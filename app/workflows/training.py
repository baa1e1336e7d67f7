"""`cabinbench train`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typing_extensions import Unpack

from cabinbench.bench.report.findings import cautions_of
from cabinbench.bench.runs.results import Results
from cabinbench.core.errors import InputError
from cabinbench.core.extras import require
from cabinbench.core.settings import validate
from cabinbench.engines.loader import find_opener
from cabinbench.models.training.settings import FINE_TUNING, Hyperparameters, TrainOptions
from cabinbench.workflows.evaluation import evaluate
from cabinbench.workflows.options import workflow

if TYPE_CHECKING:
    from cabinbench.models.training.folder import HeldOutScore, HeldOutTest, Training


@workflow
def train(
    data: str | Path,
    *,
    out: str | Path,
    arch: str | None = None,
    from_model: str | Path | None = None,
    **options: Unpack[TrainOptions],
) -> "Training":
    """Train an architecture, or fine-tune a `model.yaml`, and write `out/model.yaml`.

    After fine-tuning or training against an attack, the result's `test` has what that gained and
    cost. Calling it again resumes from the last whole epoch, also with more `epochs`.
    """
    if (arch is None) == (from_model is None):
        raise InputError("give either --arch NAME, or --from with the model.yaml to fine-tune")
    given = {key: value for key, value in options.items() if key in Hyperparameters.model_fields}
    defaults = FINE_TUNING if from_model else {}
    settings = validate(Hyperparameters, {"arch": arch, **defaults, **given}, where="train")
    for module in ("torch", "safetensors", "cv2"):
        require(module, "training")
    from cabinbench.attacks.training import adversary_for, spec_to_test
    from cabinbench.models.training.job import TrainingJob, choose_device

    named = options.get("adversarial") or ()
    specs = list(dict.fromkeys([named] if isinstance(named, str) else named))
    on_gpu = choose_device(options.get("device")).type == "cuda"
    testing: dict[str, Any] = {k: v for k, v in options.items() if k in ("fps", "seed", "progress")}
    testing["backend"] = options.get("backend") or ("torch-cuda" if on_gpu else None)
    if testing["backend"]:  # a wrong name is refused before the training, not after it
        find_opener(testing["backend"])
    attacks = list(dict.fromkeys(map(spec_to_test, specs)))
    testing |= {"attacks": attacks} if attacks else {"suite": "clean"}
    job = TrainingJob(
        Path(data),
        settings,
        options,
        Path(from_model) if from_model else None,
        lambda card: [adversary_for(spec, card) for spec in specs],
        partial(_compare, testing),
    )
    return job.run(Path(out))


def _compare(options: dict[str, Any], before: Path, after: Path, clips: Path) -> "HeldOutTest":
    """Each model meets a search of its own, as `evaluate` runs it."""
    from cabinbench.models.training.folder import HeldOutTest

    runs = {
        "before": evaluate(before, clips, **options),
        "after": evaluate(after, clips, **options),
    }
    cautions = [caution for results in runs.values() for caution in cautions_of(results)] + [
        f"A self-check fired on the model {when}: {check.claim}. {check.detail}"
        for when, results in runs.items()
        for check in results.fired_checks
    ]
    scores = {when: _scores_in(results) for when, results in runs.items()}
    return HeldOutTest(**scores, cautions=list(dict.fromkeys(cautions)))


def _scores_in(results: Results) -> "list[HeldOutScore]":
    from cabinbench.models.training.folder import HeldOutScore

    return [
        HeldOutScore(
            condition=found.name,
            alarm=alarm,
            correct=found.correct,
            clips=found.clips,
            interval=found.accuracy_interval,
            missed_alarms=(missed.count, missed.of) if (missed := found.missed_alarms) else None,
            false_alarms=(false.count, false.of) if (false := found.false_alarms) else None,
        )
        for alarm, own in results.by_alarm().items()
        for found in own.conditions
    ]
