"""Taking the gradients of several clips in one pass of the network."""

from typing import NamedTuple

import torch
from torch import Tensor

from cabinbench.attacks.base import Loss
from cabinbench.attacks.loss import gradient_of
from cabinbench.engines.batching import Batcher
from cabinbench.models.accelerate.quick_network import make_quick_copy
from cabinbench.models.network import Network


class PassRequest(NamedTuple):
    pixels: Tensor
    loss: Loss | None
    """Of the clip's logits. With None, no gradient is wanted."""


class GradientBatcher(Batcher[PassRequest, tuple[Tensor, Tensor | None]]):
    """Every pass has the same size and kernels, so a clip's rounding is the same in any company."""

    def __init__(self, network: Network, size: int) -> None:
        super().__init__(size)
        self._network = network
        self._quick: Network | None = None
        self._quick_size = 0

    def _answer_together(self, requests: list[PassRequest]) -> list[tuple[Tensor, Tensor | None]]:
        if self._quick is None or self._quick_size != self.size:
            self._quick = None  # first, since a recording holds its batch's memory
            self._quick, self._quick_size = make_quick_copy(self._network, self.size), self.size
        network = self._quick
        pixels = torch.stack(self._padded([request.pixels for request in requests]))
        with network.running(), torch.enable_grad():
            # Losses are a few numbers each, which a CPU adds up sooner than a GPU starts a kernel.
            logits = network(pixels.requires_grad_()).cpu()[: len(requests)]
            losses = [r.loss(row) for r, row in zip(requests, logits, strict=True) if r.loss]
            gradients = gradient_of(torch.stack(losses).sum(), pixels) if losses else pixels
        # A row is cloned, so that a clip that keeps its gradient doesn't keep the whole batch's.
        return [
            (logits[row].detach(), gradients[row].clone() if request.loss else None)
            for row, request in enumerate(requests)
        ]
