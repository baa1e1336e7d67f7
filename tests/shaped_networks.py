"""Factories for tests of the forms that a model's input and output take."""

import torch
from torch import nn

from tests.networks import Lambda, _seeded, brightness


class Reader(nn.Module):
    """Every value of its inputs has a weight of its own, so a value out of place shows."""

    def __init__(self, batch_axis=0, rows_a_clip=1):
        super().__init__()
        self.batch_axis, self.rows_a_clip = batch_axis, rows_a_clip
        self.weights = nn.Parameter(torch.randn(2 * 4 * 32 * 40 * 3, 2) / 50)

    def forward(self, inputs):
        parts = [part.transpose(0, self.batch_axis) for part in listed(inputs)]
        clips = parts[-1].shape[0] // self.rows_a_clip
        values = torch.cat([part.reshape(clips, -1) for part in parts], 1)
        return values @ self.weights[: int(values.shape[1])]


def listed(inputs):
    return inputs if isinstance(inputs, list) else [inputs]


class TwoArguments(Reader):
    def forward(self, slow, fast):
        return super().forward([slow, fast])


def reader():
    return _seeded(Reader)


def two_arguments():
    return _seeded(TwoArguments)


def time_first():
    return _seeded(lambda: Reader(batch_axis=1))


def frames_as_batch():
    return _seeded(lambda: Reader(rows_a_clip=4))


def counts_in_python():
    """Takes (NT)CHW. A trace keeps the number of clips as a constant."""
    return nn.Sequential(Lambda(lambda x: x.view(len(x) // 4, 4, -1)), reader())


def one_clip_only():
    return nn.Sequential(Lambda(lambda x: x.reshape(1, -1)), reader())


def by_frame(classes=2):
    """Takes NTCHW, and gives (N, T, classes)."""
    return _seeded(lambda: nn.Sequential(nn.Flatten(2), nn.Linear(3 * 32 * 40, classes)))


def steps_last():
    return Lambda(lambda z: z.transpose(1, 2)[..., None, None], by_frame())


def steps_first():
    return Lambda(lambda z: z.transpose(0, 1), by_frame())


def steps_in_the_batch():
    return Lambda(lambda z: z.flatten(0, 1), by_frame())


def steps_outside_the_batch():
    return Lambda(lambda z: z.transpose(0, 1).flatten(0, 1), by_frame())


def two_steps():
    return Lambda(lambda z: z[:, 2:], by_frame())


def step_softmax():
    return Lambda(lambda z: (9 * z).softmax(2), by_frame())


def step_score():
    return Lambda(lambda z: z[..., 1] - z[..., 0], by_frame())


def many_classes():
    return Lambda(lambda z: z[:, 2:].transpose(1, 2), by_frame(400))


def image_network():
    """Takes NCHW."""
    layers = lambda: [nn.Conv2d(3, 4, 8, 8), nn.ReLU(), nn.Flatten(), nn.Linear(80, 2)]  # noqa: E731
    return _seeded(lambda: nn.Sequential(*layers()))


def grey_conv():
    """Takes NCTHW with one channel."""

    def build():
        layers = [nn.Conv3d(1, 4, 3, stride=2), nn.ReLU(), nn.Flatten(), nn.Linear(4 * 15 * 19, 2)]
        layers[-1].weight.data *= 8
        return nn.Sequential(*layers)

    return _seeded(build)


def grey_brightness():
    """Takes one channel. Light on the left is a fight, and on the right it is calm."""
    weights = torch.tensor([3.0] * 20 + [-1.0] * 20)
    return nn.Sequential(Lambda(lambda x: x.squeeze(1) * weights), brightness())


def bright_or_dark():
    """Calm, then `fight` above a level of 140, and `fall` below 116."""

    def logits(x):
        level = x.flatten(1).mean(1, keepdim=True) * 255
        return torch.cat([0 * level, level - 140, 116 - level], 1) / 2

    return Lambda(logits)


def bright_pathways():
    return nn.Sequential(Lambda(lambda x: torch.cat(x, 2)), brightness())


def bright_in_one_call():
    return nn.Sequential(Lambda(lambda x: x.reshape(1, -1)), brightness())


def bright_steps():
    """Takes NTCHW, and gives (N, classes, T)."""
    return Lambda(lambda x: brightness()(x.flatten(0, 1)).view(-1, 4, 2).transpose(1, 2))


def two_step_scores():
    """Takes NTCHW, and gives (N, 1, 2)."""
    return Lambda(lambda z: z[:, None, 2:], step_score())
