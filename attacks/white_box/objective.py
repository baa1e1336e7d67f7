"""The loss that white-box attacks lower, and its gradient."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cabinbench.attacks.criterion import Criterion
from cabinbench.attacks.loss import checked_gradient, smooth_margin
from cabinbench.core.errors import AttackError
from cabinbench.core.protocols import Clip, ClipFilter
from cabinbench.models.network import Network

_NUDGE, _NUDGES = 0.25, 4  # grey levels, and how many random directions


@dataclass(frozen=True)
class Reading:
    """The model's response to one clip."""

    pixels: Tensor
    loss: Tensor
    margin: float
    """Negative once the goal is met."""

    def gradient(self) -> Tensor:
        return checked_gradient(self.loss, self.pixels)


@dataclass(frozen=True)
class Objective:
    network: Network
    goal: Criterion
    defence: ClipFilter | None = None

    def read(self, pixels: Tensor, *, for_gradient: bool = True) -> Reading:
        """A defence runs as it is, and counts as the identity on the way back: BPDA, of
        Athalye et al. (2018).
        """
        if self.defence is not None:
            pixels = torch.tensor(self.defence(as_clip(pixels)), device=pixels.device).float()
        pixels = pixels.detach().requires_grad_(for_gradient)
        logits = self.network(pixels[None])[0]
        if not logits.isfinite().all():
            raise AttackError("the PyTorch model gave NaN or infinity")
        rule, target = self.goal.rule, self.goal.target
        loss = (
            smooth_margin(logits, self.goal.label, rule)
            if target is None
            else -smooth_margin(logits, target, rule)
        )
        return Reading(pixels, loss, self.goal.margin(logits.detach().cpu().numpy()))

    def gradient_is_whole(self, clean: Tensor) -> bool:
        """A failed attack means something only if the gradient explains how the output moves.
        It doesn't where part of the model runs under `no_grad`.
        """
        rng = np.random.default_rng(0)

        def random() -> Tensor:
            draws = rng.random(clean.shape, np.float32) - 0.5
            return torch.tensor(draws, device=clean.device)

        def loss_at(pixels: Tensor) -> float:
            return self.read(pixels, for_gradient=False).loss.item()

        # Off the grid of whole levels, where flat frames sit on the kinks of abs() and max().
        point = clean + random()
        here = self.read(point)
        explained = _NUDGE * float(here.gradient().norm())
        nudges = (_NUDGE * random().sign() for _ in range(_NUDGES))
        moves = [(loss_at(point + by) - loss_at(point - by)) / 2 for by in nudges]
        rounding = 1e-5 * (1 + abs(here.loss.item()))
        return math.hypot(*moves) / math.sqrt(_NUDGES) <= 3 * explained + rounding


def as_clip(pixels: Tensor) -> Clip:
    return pixels.detach().to(torch.uint8).cpu().numpy()
