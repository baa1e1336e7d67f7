"""`cabinbench demo`: draw some clips and a drive, train a model, and evaluate it on both."""

import logging
from itertools import count
from pathlib import Path

import numpy as np
from typing_extensions import Unpack

from cabinbench.bench.runs.results import Results
from cabinbench.bench.streams.findings import headline
from cabinbench.core.extras import require
from cabinbench.core.options import ProgressOptions
from cabinbench.core.progress import no_progress
from cabinbench.core.video.encoding import write_h264
from cabinbench.core.writing import check_free, whole_folder
from cabinbench.workflows.evaluation import evaluate
from cabinbench.workflows.options import workflow
from cabinbench.workflows.scoring import round_trip

ATTACKS = ("noise:eps=8", "fgsm:eps=8", "pgd:eps=8", "bsc:queries=200")
_NOTICE = "GENERATED.txt"
_DRIVE_SECONDS, _FIGHTS = 60, ((9, 14), (31, 35), (48, 54))
_ON_THE_DRIVE = ("glare:strength=4", "covered-lens:strength=5")
_log = logging.getLogger(__name__)


def free_demo_folder() -> Path:
    names = (f"cabinbench-demo-{n}" if n > 1 else "cabinbench-demo" for n in count(1))
    return next(Path(name) for name in names if not Path(name).exists())


@workflow
def demo(out: str | Path, **options: Unpack[ProgressOptions]) -> Results:
    """Write generated clips to `out/data`, a model trained on them to `out/model`, and its
    evaluation to `out/run`. That ends with a round trip on a generated drive.
    """
    for module in ("torch", "safetensors", "onnxruntime", "cv2"):
        require(module, "the demo")
    from cabinbench.models.training.demo import draw_clips, train_model

    out, progress = Path(out), options.get("progress", no_progress)
    check_free(out, marker=_NOTICE, what="cabinbench demo")
    with whole_folder(out, what="demo") as draft:
        (draft / _NOTICE).write_text("`cabinbench demo` drew these clips and trained this model.\n")
        draw_clips(draft / "data", progress)
        _draw_drive(draft / "data")
        train_model(draft / "model", draft / "data/clips.csv", progress)
    results = evaluate(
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
    trip = round_trip(
        out / "model/model.yaml",
        events=out / "data/drives.csv",
        out=out / "run",
        attacks=_ON_THE_DRIVE,
        backend="onnxruntime",
        generated=True,
        progress=progress,
    )
    _log.info("%s", headline(trip))
    return results


def _draw_drive(folder: Path) -> None:
    """Write a drive in a cabin that the model hasn't seen, and the list of its incidents."""
    from cabinbench.models import cabin_scenes

    rng = np.random.default_rng(1)
    frames = cabin_scenes.draw_drive(cabin_scenes.Cabin.random(rng), rng, _DRIVE_SECONDS, _FIGHTS)
    write_h264(folder / "drive.mp4", frames, fps=cabin_scenes.FPS)
    rows = "".join(f"drive.mp4,{start},{end},violent\n" for start, end in _FIGHTS)
    (folder / "drives.csv").write_text(f"video,start,end,label\n{rows}", encoding="utf-8")
