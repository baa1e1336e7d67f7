"""One epoch of training or validation."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from cabinbench.core.errors import InputError
from cabinbench.core.hashes import rng_for
from cabinbench.models.pools import make_pools_repeatable
from cabinbench.models.training.adversary import Adversary, Batch, Memory, pixels_of
from cabinbench.models.training.trainable import TrainableModel


@dataclass(frozen=True)
class EpochScore:
    loss: float
    accuracy: float


class Trainer:
    """Trains a model with Adam, on the device that it is on."""

    def __init__(
        self, model: TrainableModel, *, learning_rate: float, adversaries: Sequence[Adversary] = ()
    ) -> None:
        self.module, self._model, self._adversaries = model.module, model, adversaries
        self.memory: Memory = {}
        if model.on_clips.device.type == "cuda":
            make_pools_repeatable(self.module)
        for stage in model.frozen:
            for parameter in stage.parameters():
                parameter.requires_grad_(False)
        learning = [parameter for parameter in self.module.parameters() if parameter.requires_grad]
        self.optimiser = torch.optim.Adam(learning, learning_rate)

    def run_epoch(self, batches: Iterable[Batch], *, learn: bool = False) -> EpochScore:
        """Measure the model on the batches, and with `learn` take a step on each. The adversaries
        attack the batches either way.
        """
        model, loss_sum, right, count = self._model, 0.0, 0.0, 0
        for batch in batches:
            versions = self._versions(batch, learn=learn)
            self.optimiser.zero_grad()
            for share, version in versions:
                with model.running(learn=learn), torch.set_grad_enabled(learn):
                    logits = model.on_clips(version)
                    loss = share * model.objective.loss(logits, batch.labels)
                    if not loss.isfinite():
                        raise InputError("the loss became NaN; lower --learning-rate")
                    if learn:
                        loss.backward()
                loss_sum += loss.item() * len(batch.labels)
                right += share * model.objective.count_right(logits, batch.labels)
            if learn:
                self.optimiser.step()
            count += len(batch.labels)
        return EpochScore(loss_sum / count, right / count)

    def _versions(self, batch: Batch, *, learn: bool) -> list[tuple[float, Tensor]]:
        """The clean batch and the attacked ones, each with its share of the loss.

        Of several adversaries, a batch that is learnt from meets one, and any other meets them all.
        """
        met, memory = self._adversaries, self.memory if learn else None
        if learn and met:
            met = [met[int(rng_for(batch.seed, list(batch.ids), "adversary").integers(len(met)))]]
        with self._model.running():  # or the attack's own passes would move the batch statistics
            attacked = [
                ((1 - each.clean_share) / len(met), each.attack(self._model, batch, memory))
                for each in met
            ]
        clean = sum(each.clean_share for each in met) / len(met) if met else 1
        return [(clean, pixels_of(batch.clips, self._model))] * (clean > 0) + attacked
