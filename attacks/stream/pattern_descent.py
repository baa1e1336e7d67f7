"""Descending on one pattern for many clips, each seen at a random alignment."""

import numpy as np
import torch

from cabinbench.attacks.loss import checked_gradient, smooth_margin
from cabinbench.attacks.stream.base import Workshop
from cabinbench.attacks.stream.pattern import Offsets, cells, steps_at

_WINDOWS, _MOMENTUM = 8, 0.8


def descend(
    workshop: Workshop, dims: tuple[int, int, int], *, eps: int, steps: int, sign: int
) -> Offsets:
    network, rule, shape = workshop.network, workshop.rule, workshop.shape
    assert network is not None and rule.alarm is not None

    def tensor(values: object) -> torch.Tensor:
        return torch.tensor(values, device=network.device)

    rows = tensor(cells(shape.height, dims[1], 0, shape.height))
    columns = tensor(cells(shape.width, dims[2], 0, shape.width))
    # Steps that are all alike would get alike gradients, and never come apart.
    offsets = tensor(workshop.rng.uniform(-eps / 2, eps / 2, (*dims, 3))).float()
    velocity = torch.zeros_like(offsets)
    with network.running(), torch.enable_grad():
        for step in workshop.progress(range(steps), "Descending"):
            rounded, gradient = offsets.round().requires_grad_(), torch.zeros_like(offsets)
            for index, times in workshop.draw(_WINDOWS):  # singly, as a large model needs
                added = rounded[tensor(steps_at(times, shape, dims[0]))][:, rows][:, :, columns]
                logits = network((tensor(workshop.clips[index]) + added).clamp(0, 255)[None])[0]
                margin = sign * smooth_margin(logits, rule.alarm, rule)
                # Clips that are well past the line count for less.
                gradient += margin.detach().sigmoid() * checked_gradient(margin, rounded)
            velocity = _MOMENTUM * velocity + gradient / gradient.abs().mean().clamp(min=1e-30)
            size = eps / 4 * (1 - step / steps)
            offsets = (offsets - size * velocity.sign()).clamp(-eps, eps)
    return offsets.round().cpu().numpy().astype(np.int8)
