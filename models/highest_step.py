"""`over_time: max` for an attack, which has to lower every high step to lower the highest."""

from typing import Any

import torch
from torch import Tensor, nn


class _Highest(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, scores: Tensor, axis: int) -> Tensor:
        highest = scores.amax(axis, keepdim=True)
        context.save_for_backward(scores - highest)
        return highest

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        (gap,), (gradient,) = context.saved_tensors, gradients
        # Attacks lower a loss, so a positive gradient is of a score that they want lower.
        return gradient * torch.where(gradient > 0, gap.exp(), (gap == 0).to(gap.dtype)), None


class HighestStep(nn.Module):
    """The maximum over `axis`, whose gradient also reaches the steps that would take over.

    The true gradient reaches one step. PGD would then lower one frame in each iteration, and a
    clip with more frames than iterations would seem to hold.
    """

    def __init__(self, axis: int, *, keepdim: bool = False) -> None:
        super().__init__()
        self._axis, self._keepdim = axis, keepdim

    def forward(self, scores: Tensor) -> Tensor:
        highest: Tensor = _Highest.apply(scores, self._axis)
        return highest if self._keepdim else highest.squeeze(self._axis)
