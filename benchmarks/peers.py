"""The attacks of torchattacks, Foolbox and ART, each as a function from a clip to a clip."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from cabinbench.core.protocols import Clip
from cabinbench.models.network import Network

Floats = NDArray[np.float32]
CW_SEARCHES, CW_STEPS = 5, 20


class AsImage(nn.Module):
    """The peers take images from 0 to 1, so the frames that may change are stacked as one."""

    def __init__(self, network: Network, clip: Clip, frames: Sequence[int]) -> None:
        super().__init__()
        self.network, self._clean, self._frames = network, torch.tensor(clip).float(), list(frames)
        self.anchor = nn.Parameter(torch.zeros(1))  # they find the device from a parameter
        self.image = (
            self._clean[self._frames].flatten(0, 1).permute(2, 0, 1)[None].contiguous() / 255
        )
        self.eval()

    def clip_of(self, image: Tensor) -> Tensor:
        clip = self._clean.clone()
        change = 255 * (image - self.image)[0].permute(1, 2, 0)
        clip[self._frames] += change.reshape(len(self._frames), *clip.shape[1:])
        return clip

    def forward(self, image: Tensor) -> Tensor:
        return self.network(self.clip_of(image)[None])


@dataclass(frozen=True)
class Job:
    method: str
    """fgsm, pgd or cw."""
    norm: str = "linf"
    eps: float = 0
    steps: int = 20

    @property
    def radius(self) -> float:
        return self.eps / 255

    @property
    def step(self) -> float:
        return 2.5 * self.radius / self.steps  # Madry et al.'s


def _torchattacks(model: AsImage, label: Tensor, job: Job) -> Tensor:
    import torchattacks

    if job.method == "fgsm":
        return torchattacks.FGSM(model, job.radius)(model.image, label)
    if job.method == "cw":  # it has no search over c
        return torchattacks.CW(model, steps=CW_SEARCHES * CW_STEPS)(model.image, label)
    pgd = torchattacks.PGD if job.norm == "linf" else torchattacks.PGDL2
    return pgd(model, job.radius, job.step, job.steps)(model.image, label)


def _foolbox(model: AsImage, label: Tensor, job: Job) -> Tensor:
    from foolbox import PyTorchModel, attacks

    wrapped = PyTorchModel(model, bounds=(0, 1), device=label.device)
    if job.method == "cw":
        cw = attacks.L2CarliniWagnerAttack(
            CW_SEARCHES, CW_STEPS, initial_const=1, abort_early=False
        )
        return cw.run(wrapped, model.image, label)
    pgd = attacks.LinfPGD if job.norm == "linf" else attacks.L2PGD
    return pgd(abs_stepsize=job.step, steps=job.steps).run(
        wrapped, model.image, label, epsilon=job.radius
    )


def _art(model: AsImage, label: Tensor, job: Job) -> Tensor:
    from art.attacks import evasion
    from art.estimators.classification import PyTorchClassifier

    classes = len(model.network.card.labels)
    wrapped = PyTorchClassifier(
        model,
        nn.CrossEntropyLoss(),
        model.image.shape[1:],
        classes,
        clip_values=(0, 1),
        device_type="gpu" if label.is_cuda else "cpu",
    )
    if job.method == "cw":  # each of its steps is a line search, of several passes
        attack = evasion.CarliniL2Method(
            wrapped,
            binary_search_steps=CW_SEARCHES,
            max_iter=CW_STEPS // 4,
            initial_const=1,
            verbose=False,
        )
    else:
        norm = np.inf if job.norm == "linf" else 2
        attack = evasion.ProjectedGradientDescent(
            wrapped,
            norm,
            job.radius,
            job.step,
            max_iter=job.steps,
            num_random_init=1,
            batch_size=len(label),
            verbose=False,
        )
    return torch.tensor(attack.generate(model.image.cpu().numpy(), np.eye(classes)[label.tolist()]))


PEERS: dict[str, Callable[[AsImage, Tensor, Job], Tensor]] = {
    "torchattacks": _torchattacks,
    "Foolbox": _foolbox,
    "ART": _art,
}


def attacked_by(
    peer: str, job: Job, network: Network, clip: Clip, label: int, frames: Sequence[int]
) -> Floats:
    """In grey levels, not yet rounded."""
    torch.manual_seed(0)
    np.random.seed(0)
    model = AsImage(network, clip, frames)
    return model.clip_of(PEERS[peer](model, torch.tensor([label]), job).detach()).numpy()
