"""One epoch of training or validation."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cabinbench.core.errors import InputError
from cabinbench.core.model.input_format import InputFormat
from cabinbench.core.protocols import Clips
from cabinbench.models.network import ClipModel
from cabinbench.models.pools import make_pools_repeatable
from cabinbench.models.training.adversary import Adversary

Batch = tuple[Clips, list[int]]


@dataclass(frozen=True)
class EpochScore:
    loss: float
    accuracy: float


class Trainer:
    """Trains `module` with Adam on cross-entropy, on the device that the module is on.

    The `frozen` stages keep their weights and their batch statistics.
    """

    def __init__(
        self,
        module: nn.Module,
        form: InputFormat,
        *,
        learning_rate: float,
        frozen: Sequence[nn.Module] = (),
        adversary: Adversary | None = None,
    ) -> None:
        self.module, self._frozen, self._adversary = module, frozen, adversary
        self._model = ClipModel(module, form).to(next(module.parameters()).device)
        if self._model.device.type == "cuda":
            make_pools_repeatable(module)
        for stage in frozen:
            stage.requires_grad_(False)
        learning = [parameter for parameter in module.parameters() if parameter.requires_grad]
        self.optimiser = torch.optim.Adam(learning, learning_rate)

    @torch.backends.cudnn.flags(enabled=True, deterministic=True)
    def run_epoch(self, batches: Iterable[Batch], *, learn: bool = False) -> EpochScore:
        """Measure the module on the batches, and with `learn` take a step on each. An adversary
        attacks the batches either way.
        """
        loss_sum, right, count = 0.0, 0.0, 0
        for clips, labels in batches:
            pixels = torch.tensor(clips, device=self._model.device).float()
            targets = torch.tensor(labels, device=self._model.device)
            versions = self._versions(pixels, targets)
            self.module.train(learn)
            for stage in self._frozen:
                stage.eval()
            self.optimiser.zero_grad()
            for share, version in versions:
                with torch.set_grad_enabled(learn):
                    logits = self._model(version)
                    loss = share * nn.functional.cross_entropy(logits, targets)
                if not loss.isfinite():
                    raise InputError("the loss became NaN; lower --learning-rate")
                if learn:
                    loss.backward()
                loss_sum += loss.item() * len(labels)
                right += share * int((logits.argmax(1) == targets).sum())
            if learn:
                self.optimiser.step()
            count += len(labels)
        self.module.eval()
        return EpochScore(loss_sum / count, right / count)

    def _versions(self, pixels: Tensor, targets: Tensor) -> list[tuple[float, Tensor]]:
        """The clean batch, the attacked one or both, each with its share of the loss."""
        if self._adversary is None:
            return [(1, pixels)]
        self.module.eval()  # or the attack's own passes would move the batch statistics
        with torch.backends.cudnn.flags(enabled=not self._model.is_recurrent, deterministic=True):
            attacked = self._adversary.attack(self._model, pixels, targets)
        clean = self._adversary.clean_share
        return [(share, x) for share, x in ((clean, pixels), (1 - clean, attacked)) if share]
