"""Grad-CAM (Selvaraju et al., 2017) on the last feature map of any convolutional model."""

from collections import Counter
from contextlib import ExitStack

import torch
from torch import Tensor, nn

from cabinbench.core.errors import AttackError

_LAYERS_TRIED = 8


def grad_cam(model: nn.Module, pixels: Tensor) -> Tensor:
    """The heat map (T, H, W) of a model with one output, for `pixels` of (1, T, H, W, 3)."""
    from captum.attr import LayerGradCam

    for layer in _feature_layers(model, pixels)[:_LAYERS_TRIED]:
        coarse = LayerGradCam(model, layer).attribute(pixels)
        assert isinstance(coarse, Tensor)
        if coarse.any():  # a transformer's last maps may not reach its class token
            break
    if coarse.ndim == 5:  # attention that pools with a convolution has its heads as the batch
        coarse = coarse.sum(0, keepdim=True)
    # A class that is only the absence of another has no evidence for it, but less against.
    coarse = coarse.relu() if coarse.max() > 0 else coarse - coarse.min()
    by_time = coarse.reshape(1, 1, -1, *coarse.shape[-2:])  # a 2-D network has time as its batch
    return nn.functional.interpolate(by_time, pixels.shape[1:4], mode="trilinear")[0, 0]


def _feature_layers(model: nn.Module, pixels: Tensor) -> list[nn.Module]:
    """The last layer whose output has the shape of the last spatial convolution's, which is the
    end of that convolution's block. Then the spatial convolutions, from the last one back.

    A layer that is called twice can't be hooked.
    """
    calls: list[tuple[nn.Module, tuple[int, ...]]] = []

    def record_call(layer: nn.Module, inputs: object, output: object) -> None:
        calls.append((layer, tuple(output.shape) if isinstance(output, Tensor) else ()))

    with ExitStack() as hooks, torch.no_grad():
        for layer in model.modules():
            hooks.enter_context(layer.register_forward_hook(record_call))
        model(pixels)
    convolved = [call for call in calls if isinstance(call[0], nn.Conv2d | nn.Conv3d)]
    spatial = [(layer, shape) for layer, shape in convolved if min(shape[-2:]) > 1]
    times_called = Counter(layer for layer, _ in calls)
    once = [(layer, shape) for layer, shape in calls if times_called[layer] == 1]
    ends = [layer for layer, shape in once if spatial and shape == spatial[-1][1]]
    if not ends:
        raise AttackError(
            "grad-cam needs a convolution that is called once and gives a spatial map"
        )
    return [ends[-1], *(layer for layer, _ in reversed(spatial) if times_called[layer] == 1)]
