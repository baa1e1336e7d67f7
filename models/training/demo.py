"""The demo's clips, and its model, which is trained on them in memory."""

import csv
import math
import shutil
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

from cabinbench.core.data.clip_sets import load_clip_set
from cabinbench.core.model.description import ModelCard, load_description
from cabinbench.core.progress import Progress
from cabinbench.core.protocols import Clip
from cabinbench.core.video.encoding import write_h264
from cabinbench.models import cabin_scenes, small_net
from cabinbench.models.network import ClipModel
from cabinbench.models.training.adversary import Batch
from cabinbench.models.training.trainable import TrainableModel
from cabinbench.models.training.trainer import Trainer

_CABINS = {"train": 24, "val": 6, "test": 10}
_SCENES_PER_LABEL = 2
_EPOCHS, _BATCH, _LEARNING_RATE, _NOISE = 12, 8, 3e-3, 16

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


def draw_clips(folder: Path, progress: Progress) -> None:
    """Write the videos, and a `clips.csv` that keeps each cabin in one split."""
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


def train_model(folder: Path, clip_list: Path, progress: Progress) -> None:
    """Write the model's code, its `model.yaml`, and the weights of its best epoch."""
    folder.mkdir()
    shutil.copyfile(small_net.__file__, folder / "network.py")
    (folder / "weights.safetensors").touch()
    (folder / "model.yaml").write_text(_MODEL_YAML, encoding="utf-8")
    description = load_description(folder / "model.yaml")
    train, val = (_read_split(clip_list, split, description) for split in ("train", "val"))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        module = small_net.build()
    model = TrainableModel(module, ClipModel(module, description.input), description)
    trainer = Trainer(model, learning_rate=_LEARNING_RATE)
    lowest, rng = math.inf, np.random.default_rng(0)
    for _ in progress(range(_EPOCHS), "Training"):
        trainer.run_epoch(_shuffled(train, rng), learn=True)
        if (loss := trainer.run_epoch([val]).loss) < lowest:
            lowest = loss
            save_file(module.state_dict(), folder / "weights.safetensors")


def _read_split(clip_list: Path, split: str, card: ModelCard) -> Batch:
    entries = load_clip_set(clip_list, card.labels, split=split)
    return Batch(np.stack([e.read(card.clip) for e in entries]), [e.labels for e in entries])


def _shuffled(data: Batch, rng: np.random.Generator) -> Iterator[Batch]:
    clips, labels = data.clips, data.labels
    for batch in np.array_split(rng.permutation(len(labels)), len(labels) // _BATCH):
        augmented = np.stack([_augmented(clip, rng) for clip in clips[batch]])
        yield Batch(augmented, [labels[index] for index in batch])


def _augmented(clip: Clip, rng: np.random.Generator) -> Clip:
    """Flip the clip half of the time, and add sensor noise."""
    if rng.random() < 0.5:
        clip = clip[:, :, ::-1]
    reach = round(rng.uniform(0, _NOISE))
    grain = rng.integers(-reach, reach + 1, clip.shape, np.int16)
    return np.asarray(np.clip(clip + grain, 0, 255), np.uint8)
