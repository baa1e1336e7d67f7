"""`cabinbench demo`: draw some clips, train a model on them, and evaluate it."""

from itertools import count
from pathlib import Path

from typing_extensions import Unpack

from cabinbench.bench.runs.results import Results
from cabinbench.core.extras import require
from cabinbench.core.options import ProgressOptions
from cabinbench.core.progress import no_progress
from cabinbench.core.writing import check_free, whole_folder
from cabinbench.workflows.evaluation import evaluate
from cabinbench.workflows.options import workflow

ATTACKS = ("noise:eps=8", "fgsm:eps=8", "pgd:eps=8", "bsc:queries=200")
_NOTICE = "GENERATED.txt"


def free_demo_folder() -> Path:
    names = (f"cabinbench-demo-{n}" if n > 1 else "cabinbench-demo" for n in count(1))
    return next(Path(name) for name in names if not Path(name).exists())


@workflow
def demo(out: str | Path, **options: Unpack[ProgressOptions]) -> Results:
    """Write generated clips to `out/data`, a model trained on them to `out/model`, and its
    evaluation to `out/run`.
    """
    for module in ("torch", "safetensors", "onnxruntime", "cv2"):
        require(module, "the demo")
    from cabinbench.models.training.demo import draw_clips, train_model

    out, progress = Path(out), options.get("progress", no_progress)
    check_free(out, marker=_NOTICE, what="cabinbench demo")
    with whole_folder(out, what="demo") as draft:
        (draft / _NOTICE).write_text("`cabinbench demo` drew these clips and trained this model.\n")
        draw_clips(draft / "data", progress)
        train_model(draft / "model", draft / "data/clips.csv", progress)
    return evaluate(
        out / "model/model.yaml",
        out / "data/clips.csv",
        out=out / "run",
        attacks=ATTACKS,
        split="test",
        backend="onnxruntime",
        save_clips=True,
        generated=True,
        progress=progress,
    )
