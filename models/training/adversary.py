"""The attack inside adversarial training. The one here is PGD on a batch, with no early stop."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from cabinbench.core.protocols import Clips
from cabinbench.models.training.objective import Labels
from cabinbench.models.training.trainable import TrainableModel

Memory = dict[str, Any]
"""What attacks carry from one epoch to the next. The checkpoint keeps it, so it is plain data."""


class Batch(NamedTuple):
    clips: Clips
    labels: Labels
    ids: Sequence[str] = ()
    seed: object = None
    """The epoch's. Validation has None, so that every epoch meets the same random choices."""


class Adversary(Protocol):
    @property
    def clean_share(self) -> float:
        """The share of the loss that is taken on clean clips."""

    @property
    def settings(self) -> dict[str, Any]:
        """What must stay the same for a training to be resumed."""

    def attack(self, model: TrainableModel, batch: Batch, memory: Memory | None) -> Tensor:
        """The attacked clips, as floats on the model's device. Validation has no memory."""


def pixels_of(clips: Clips, model: TrainableModel) -> Tensor:
    return torch.tensor(clips, device=model.on_clips.device).float()


@dataclass(frozen=True)
class GradientAdversary:
    eps: float
    """The budget, in grey levels."""
    steps: int
    clean_share: float
    """A half for FGSM (Goodfellow et al., 2015), and none for PGD (Madry et al., 2018)."""

    @property
    def settings(self) -> dict[str, Any]:
        return asdict(self)

    def attack(self, model: TrainableModel, batch: Batch, memory: Memory | None) -> Tensor:
        """The start is random, or a single step would teach the model to mask its gradient."""
        clean = pixels_of(batch.clips, model)
        # The noise is drawn channels first. Another order would change every seed's training.
        shape = len(clean), 1 if model.card.grey else 3, *clean.shape[1:-1]
        change = clean.new_empty(shape).uniform_(-self.eps, self.eps).movedim(1, -1)
        low, high = (-clean).clamp(min=-self.eps), (255 - clean).clamp(max=self.eps)
        if model.card.grey:  # the three channels move alike, until the last of them can't
            low, high = low.amin(-1, keepdim=True), high.amax(-1, keepdim=True)
        change, step = change.clamp(low, high), self.eps * min(1.25, 2.5 / self.steps)
        for _ in range(self.steps):
            position = (clean + change).clamp(0, 255).requires_grad_()
            loss = model.objective.loss(model.on_clips(position), batch.labels)
            gradient = torch.autograd.grad(loss, position)[0].sum_to_size(change.shape)
            change = (change + step * gradient.sign()).clamp(low, high)
        return (clean + change).clamp(0, 255).round()
