"""One epoch of training, and one of validation."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cabinbench.core.errors import InputError
from cabinbench.core.model.description import InputFormat
from cabinbench.core.protocols import Clips
from cabinbench.models.pools import make_pools_repeatable
from cabinbench.models.training.adversary import Adversary

Batch = tuple[Clips, list[int]]


@dataclass(frozen=True)
class Measured:
    loss: float
    accuracy: float


def _repeatable_kernels(*, cudnn: bool = True) -> AbstractContextManager[None]:
    return torch.backends.cudnn.flags(enabled=cudnn, deterministic=True)


class Trainer:
    """Adam on cross-entropy, where `module` is. Frozen stages keep their batch statistics too."""

    def __init__(
        self,
        module: nn.Module,
        form: InputFormat,
        *,
        learning_rate: float,
        frozen: Sequence[nn.Module] = (),
        adversary: Adversary | None = None,
    ) -> None:
        self.module, self._form, self._frozen, self._adversary = module, form, frozen, adversary
        if next(module.parameters()).is_cuda:
            make_pools_repeatable(module)
        for stage in frozen:
            stage.requires_grad_(False)
        learning = [parameter for parameter in module.parameters() if parameter.requires_grad]
        self.optimiser, self._device = torch.optim.Adam(learning, learning_rate), learning[0].device
        self._offset, self._scale = map(self._tensor, form.offset_and_scale())

    def learn(self, batches: Iterable[Batch]) -> Measured:
        with _repeatable_kernels():
            return self._epoch(batches, learning=True)

    def validate(self, batches: Iterable[Batch]) -> Measured:
        """Under the same attack as the training, if there is one."""
        with _repeatable_kernels():
            return self._epoch(batches, learning=False)

    def _epoch(self, batches: Iterable[Batch], *, learning: bool) -> Measured:
        loss_sum, right, count = 0.0, 0.0, 0
        for clips, labels in batches:
            pixels, targets = (
                self._tensor(self._form.arrange(clips).copy()).float(),
                self._tensor(labels),
            )
            versions = self._versions(pixels, targets)
            self._set_mode(learning)
            self.optimiser.zero_grad()
            for share, version in versions:
                with torch.set_grad_enabled(learning):
                    logits = self._logits(version)
                    loss = share * nn.functional.cross_entropy(logits, targets)
                if not loss.isfinite():
                    raise InputError("the loss became NaN; lower --learning-rate")
                if learning:
                    loss.backward()
                loss_sum += loss.item() * len(labels)
                right += share * int((logits.argmax(1) == targets).sum())
            if learning:
                self.optimiser.step()
            count += len(labels)
        self.module.eval()
        return Measured(loss_sum / count, right / count)

    def _versions(self, pixels: Tensor, targets: Tensor) -> list[tuple[float, Tensor]]:
        """The batch as it is learnt from, each version with its share of the loss."""
        if self._adversary is None:
            return [(1, pixels)]
        self.module.eval()  # or the attack's own passes would move the batch statistics
        # cuDNN's LSTM refuses gradients in eval mode.
        recurrent = any(isinstance(layer, nn.RNNBase) for layer in self.module.modules())
        with _repeatable_kernels(cudnn=not recurrent):
            attacked = self._adversary.attack(self._logits, pixels, targets)
        clean = self._adversary.clean_share
        return [(share, x) for share, x in ((clean, pixels), (1 - clean, attacked)) if share]

    def _set_mode(self, learning: bool) -> None:
        self.module.train(learning)
        for stage in self._frozen:
            stage.eval()

    def _logits(self, pixels: Tensor) -> Tensor:
        logits: Tensor = self.module((pixels - self._offset) * self._scale)
        return logits

    def _tensor(self, values: object) -> Tensor:
        return torch.as_tensor(values, device=self._device)
