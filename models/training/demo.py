"""The demo's training, on a few clips held in memory."""

import copy
import math
from collections.abc import Iterator

import numpy as np
from torch import nn

from cabinbench.core.model.description import InputFormat
from cabinbench.core.progress import Progress
from cabinbench.core.protocols import Clip
from cabinbench.models.training.trainer import Batch, Trainer

_EPOCHS, _BATCH, _LEARNING_RATE, _NOISE = 12, 8, 3e-3, 16


def train_quickly(
    module: nn.Module, training: Batch, validation: Batch, form: InputFormat, progress: Progress
) -> None:
    """Leaves `module` at the epoch with the lowest validation loss."""
    trainer, rng = Trainer(module, form, learning_rate=_LEARNING_RATE), np.random.default_rng(0)
    lowest, best = math.inf, module.state_dict()
    for _ in progress(range(_EPOCHS), "Training"):
        trainer.learn(_shuffled(training, rng))
        if (loss := trainer.validate([validation]).loss) < lowest:
            lowest, best = loss, copy.deepcopy(module.state_dict())
    module.load_state_dict(best)


def _shuffled(data: Batch, rng: np.random.Generator) -> Iterator[Batch]:
    clips, labels = data
    for batch in np.array_split(rng.permutation(len(labels)), len(labels) // _BATCH):
        yield np.stack([_augmented(clip, rng) for clip in clips[batch]]), [labels[i] for i in batch]


def _augmented(clip: Clip, rng: np.random.Generator) -> Clip:
    """Flipped half of the time, and with sensor noise."""
    if rng.random() < 0.5:
        clip = clip[:, :, ::-1]
    reach = round(rng.uniform(0, _NOISE))
    grain = rng.integers(-reach, reach + 1, clip.shape, np.int16)
    return np.asarray(np.clip(clip + grain, 0, 255), np.uint8)
