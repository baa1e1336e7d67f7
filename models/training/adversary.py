"""The attack inside adversarial training: PGD on a whole batch, with no early stop."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Adversary:
    eps: float
    """The budget, in grey levels."""
    steps: int
    clean_share: float
    """The share of the loss that is taken on clean clips: a half for FGSM (Goodfellow et al.,
    2015), and none for PGD (Madry et al., 2018)."""

    def attack(
        self, logits_of: Callable[[Tensor], Tensor], clean: Tensor, labels: Tensor
    ) -> Tensor:
        """The start is random, or a single step would teach the model to mask its gradient."""
        low, high = (clean - self.eps).clamp(min=0), (clean + self.eps).clamp(max=255)
        # The noise is drawn channels first. Another order would change every seed's training.
        noise = clean.new_empty(clean.movedim(-1, 1).shape).uniform_(-self.eps, self.eps)
        position = (clean + noise.movedim(1, -1)).clamp(low, high)
        step = self.eps * min(1.25, 2.5 / self.steps)
        for _ in range(self.steps):
            loss = nn.functional.cross_entropy(logits_of(position.requires_grad_()), labels)
            (gradient,) = torch.autograd.grad(loss, position)
            position = (position.detach() + step * gradient.sign()).clamp(low, high)
        return position.round()
