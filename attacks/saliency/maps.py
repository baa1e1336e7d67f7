"""Heat maps of what a model's verdict rests on, through Captum."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cabinbench.attacks.base import Gradients, Heat, Sample
from cabinbench.attacks.criterion import Criterion
from cabinbench.attacks.loss import smooth_margin
from cabinbench.attacks.saliency.gated import Gated
from cabinbench.attacks.saliency.grad_cam import grad_cam
from cabinbench.core.errors import AttackError, cause_of
from cabinbench.core.protocols import Clip


class _Margin(nn.Module):
    """The label's lead over the rest. Its logit alone may be a constant, or shift with all."""

    def __init__(self, model: nn.Module, criterion: Criterion) -> None:
        super().__init__()
        self.model, self._criterion = model, criterion

    def forward(self, clips: Tensor) -> Tensor:
        return smooth_margin(self.model(clips)[0], self._criterion.label, self._criterion.rule)[
            None
        ]


def heat_of(sample: Sample, method: str) -> Heat:
    """Raises `AttackError` for a map that singles nothing out."""
    assert sample.gradients is not None, "a saliency method is given gradients"
    if (key := ("heat", method)) not in sample.cache:
        sample.cache[key] = heat_map(sample.gradients, sample.clip, sample.criterion, method)
    heat: Heat = sample.cache[key]
    if not np.isfinite(heat).all() or not heat.any():
        raise AttackError(f"the {method} map is {'NaN' if heat.any() else 'zero'} everywhere")
    return heat


def heat_map(network: Gradients, clip: Clip, criterion: Criterion, method: str) -> Heat:
    from captum import attr

    assert isinstance(network, nn.Module), "Captum works on a PyTorch module"
    pixels = torch.tensor(clip[None], device=network.device).float().requires_grad_()
    by_gradient: dict[str, Any] = {
        "saliency": attr.Saliency,
        "input-x-gradient": attr.InputXGradient,
    }
    by_gates: dict[str, Any] = {
        "deconvolution": attr.Deconvolution,
        "guided-backprop": attr.GuidedBackprop,
    }
    # `catch_warnings` isn't safe with several threads. A repeated filter replaces itself.
    warnings.filterwarnings("ignore", "Setting backward hooks", module="captum")
    with network.running(), torch.enable_grad():
        try:
            if method == "grad-cam":
                return _as_heat(grad_cam(_Margin(network, criterion), pixels))
            model = Gated(network) if method in by_gates else network
            explainer = (by_gradient | by_gates)[method](_Margin(model, criterion))
            return _as_heat(explainer.attribute(pixels)[0].abs().sum(-1))
        except (RuntimeError, AssertionError) as error:
            raise AttackError(f"{method}: {cause_of(error)}") from error


def _as_heat(values: Tensor) -> Heat:
    return values.detach().cpu().numpy()
