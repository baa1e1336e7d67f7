"""Heat maps of what a model's verdict rests on, through Captum."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cabinbench.attacks.base import Case, Heat
from cabinbench.attacks.criterion import Criterion
from cabinbench.attacks.loss import smooth_margin
from cabinbench.attacks.saliency.gated import Gated
from cabinbench.attacks.saliency.grad_cam import grad_cam
from cabinbench.core.errors import AttackError, cause_of
from cabinbench.core.protocols import Clip
from cabinbench.models.network import Network


class _Lead(nn.Module):
    """The label's lead over the rest. Its logit alone may be a constant, or shift with all."""

    def __init__(self, model: nn.Module, goal: Criterion) -> None:
        super().__init__()
        self.model, self._goal = model, goal

    def forward(self, clips: Tensor) -> Tensor:
        return smooth_margin(self.model(clips)[0], self._goal.label, self._goal.rule)[None]


def heat_of(case: Case, method: str) -> Heat:
    """Raises `AttackError` for a map that singles nothing out."""
    network = case.network
    assert network is not None, "a saliency method is given the network"
    heat = case.once(("heat", method), lambda: heat_map(network, case.clip, case.goal, method))
    if not np.isfinite(heat).all() or not heat.any():
        raise AttackError(f"the {method} map is {'NaN' if heat.any() else 'zero'} everywhere")
    return heat


def heat_map(network: Network, clip: Clip, goal: Criterion, method: str) -> Heat:
    from captum import attr

    pixels = torch.tensor(clip[None], device=network.device).float().requires_grad_()
    by_gradient: dict[str, Any] = {
        "saliency": attr.Saliency,
        "input-x-gradient": attr.InputXGradient,
    }
    by_gates: dict[str, Any] = {
        "deconvolution": attr.Deconvolution,
        "guided-backprop": attr.GuidedBackprop,
    }
    with network.running(), torch.enable_grad(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Setting backward hooks")
        try:
            if method == "grad-cam":
                return _as_heat(grad_cam(_Lead(network, goal), pixels))
            model = Gated(network) if method in by_gates else network
            explainer = (by_gradient | by_gates)[method](_Lead(model, goal))
            return _as_heat(explainer.attribute(pixels)[0].abs().sum(-1))
        except (RuntimeError, AssertionError) as error:
            raise AttackError(f"{method}: {cause_of(error)}") from error


def _as_heat(values: Tensor) -> Heat:
    return values.detach().cpu().numpy()
