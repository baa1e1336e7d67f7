"""A model as training holds it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import nn
from torch.nn.modules.dropout import _DropoutNd

from cabinbench.core.model.description import ModelCard
from cabinbench.core.user_code import running_user_code
from cabinbench.models.network import ClipModel
from cabinbench.models.training.objective import Objective


@dataclass(frozen=True)
class TrainableModel:
    module: nn.Module
    """The part whose weights are saved."""
    on_clips: ClipModel
    """The module from clips to logits."""
    card: ModelCard
    frozen: Sequence[nn.Module] = ()
    """Stages that keep their weights and their batch statistics."""
    is_users: bool = False
    """The user's own module stays in eval mode, except for its dropout. So it keeps its batch
    statistics, and doesn't skip its last softmax or add outputs, as many do in training mode."""

    @cached_property
    def objective(self) -> Objective:
        return Objective(self.card)

    @contextmanager
    def running(self, *, learn: bool = False) -> Iterator[None]:
        """Put it in the mode for learning or for answering, with repeatable kernels."""
        learns_whole = learn and not self.is_users
        self.module.train(learns_whole)
        for layer in self.module.modules():
            if isinstance(layer, _DropoutNd):
                layer.train(learn)
        for stage in self.frozen:
            stage.eval()
        use_cudnn = learns_whole or not self.on_clips.is_recurrent
        with (
            torch.backends.cudnn.flags(enabled=use_cudnn, deterministic=True),
            running_user_code(f"training {self.card.name}"),
        ):
            yield
        self.module.eval()
