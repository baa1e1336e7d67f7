"""`cabinbench demo`: make scenes and a model, then evaluate them like anyone's."""

import csv
import shutil
from itertools import count, product
from pathlib import Path

import numpy as np

from cabinbench.bench.runs.results import Results
from cabinbench.core.data.clip_sets import load_clip_set
from cabinbench.core.extras import require
from cabinbench.core.model.description import load_description
from cabinbench.core.progress import Progress, no_progress
from cabinbench.core.video.encoding import write_h264
from cabinbench.core.writing import check_free, whole_folder
from cabinbench.models import cabin_scenes
from cabinbench.workflows.evaluation import evaluate

ATTACKS = ("noise:eps=8", "fgsm:eps=8", "pgd:eps=8", "bsc:queries=200")
_CABINS = {"train": 24, "val": 6, "test": 10}
_SCENES_PER_LABEL = 2
_NOTICE = "GENERATED.txt"

_MODEL_YAML = """\
# Paths are relative to this file.
name: demo
labels: [calm, violent]  # in the order of the model's outputs
alarm: violent
clip: {frames: 8, seconds: 2.0, height: 112, width: 112, fit: crop}
input: {layout: NTCHW, channels: rgb, mean: [0.45, 0.45, 0.45], std: [0.225, 0.225, 0.225]}
source:
  factory: network.py:build  # a function that returns the torch.nn.Module
  weights: weights.safetensors
"""


def free_demo_folder() -> Path:
    names = (f"cabinbench-demo-{n}" if n > 1 else "cabinbench-demo" for n in count(1))
    return next(Path(name) for name in names if not Path(name).exists())


def demo(out: str | Path, *, progress: Progress = no_progress) -> Results:
    """Write generated clips to `out/data`, a model trained on them to `out/model`, and its
    evaluation to `out/run`.
    """
    for module in ("torch", "safetensors", "onnxruntime", "cv2"):
        require(module, "the demo")
    out = Path(out)
    check_free(out, marker=_NOTICE, what="cabinbench demo")
    with whole_folder(out, what="demo") as draft:
        (draft / _NOTICE).write_text("`cabinbench demo` drew these clips and trained this model.\n")
        _draw_clips(draft / "data", progress)
        _train_model(draft / "model", draft / "data/clips.csv", progress)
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


def _draw_clips(folder: Path, progress: Progress) -> None:
    rng = np.random.default_rng(0)
    splits = [split for split, cabins in _CABINS.items() for _ in range(cabins)]
    rows = [("path", "label", "split", "group")]
    for number, split in enumerate(progress(splits, "Drawing cabin scenes")):
        cabin, group = cabin_scenes.Cabin.random(rng), f"cabin{number:02}"
        for label, take in product(("calm", "violent"), range(_SCENES_PER_LABEL)):
            path = f"{label}/{group}-{take}.mp4"
            scene = cabin_scenes.draw_scene(cabin, rng, violent=label == "violent")
            write_h264(folder / path, scene, fps=cabin_scenes.FPS)
            rows.append((path, label, split, group))
    with (folder / "clips.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


def _train_model(folder: Path, clip_list: Path, progress: Progress) -> None:
    import torch
    from safetensors.torch import save_file

    from cabinbench.models import small_net
    from cabinbench.models.training.demo import train_quickly
    from cabinbench.models.training.trainer import Batch

    folder.mkdir()
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        module = small_net.build()
    shutil.copyfile(small_net.__file__, folder / "network.py")
    (folder / "weights.safetensors").touch()
    (folder / "model.yaml").write_text(_MODEL_YAML, encoding="utf-8")
    description = load_description(folder / "model.yaml")

    def read(split: str) -> Batch:
        entries = load_clip_set(clip_list, description.labels, split=split)
        clips = [entry.read(description.clip) for entry in entries]
        return np.stack(clips), [entry.label for entry in entries]

    train_quickly(module, read("train"), read("val"), description.input, progress)
    save_file(module.state_dict(), folder / "weights.safetensors")
