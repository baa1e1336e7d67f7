"""A copy of a network whose gradients come faster.

On a CPU it keeps channels last and has its batch norms folded in. PyTorch's 3-D convolutions have
slow backward passes, so it does their sums in forms that have fast ones.
"""

import copy
import logging
from collections import Counter
from contextlib import ExitStack
from itertools import pairwise
from typing import Any, TypeGuard
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from cabinbench.core.errors import cause_of
from cabinbench.core.model.probes import moving_scene
from cabinbench.models.accelerate.replayed_network import replayed_copy
from cabinbench.models.network import Network, copy_sharing_weights

Convolution = nn.Conv2d | nn.Conv3d
Norm = nn.BatchNorm2d | nn.BatchNorm3d

_SAME_LOGITS, _SAME_GRADIENT = 1e-3, 0.1  # a rounding can tip a ReLU, and so change its gradient
_QUICK_COPIES: WeakKeyDictionary[Network, Network | None] = WeakKeyDictionary()
_log = logging.getLogger(__name__)


class _Depthwise(torch.autograd.Function):
    """At stride 1, the backward pass is the same convolution with its kernel flipped."""

    @staticmethod
    def forward(context: Any, clips: Tensor, layer: "QuickConv") -> Tensor:
        context.layer = layer
        return layer.conv3d(clips, layer.weight, layer.bias)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return context.layer.conv3d(gradients[0], context.layer.weight.flip(2, 3, 4), None), None


class QuickConv(nn.Module):
    """An `nn.Conv3d` that runs as a matrix product or a 2-D convolution, if its kernel allows."""

    weight: Tensor
    bias: Tensor | None

    def __init__(self, layer: nn.Conv3d) -> None:
        super().__init__()
        self._stride, self._dilation, self._groups = layer.stride, layer.dilation, layer.groups
        self._padding = tuple(map(int, layer.padding))
        self.register_buffer("weight", layer.weight.detach())
        self.register_buffer("bias", None if layer.bias is None else layer.bias.detach())
        axes = list(
            zip(layer.kernel_size, self._stride, self._padding, self._dilation, strict=True)
        )
        self._mixes = [axis[:3] != (1, 1, 0) for axis in axes]
        self._is_depthwise = layer.groups == layer.in_channels == layer.out_channels and all(
            stride == 1 and 2 * pad == spacing * (size - 1) for size, stride, pad, spacing in axes
        )

    def forward(self, clips: Tensor) -> Tensor:
        frames = clips.movedim(1, -1).contiguous()
        if not any(self._mixes) and self._groups == 1:
            return functional.linear(frames, self.weight.flatten(1), self.bias).movedim(-1, 1)
        if not self._mixes[0]:
            made: Tensor = self._conv2d(frames.flatten(0, 1), self.weight[:, :, 0], slice(1, 3))
            return torch.unflatten(made, 0, (len(clips), -1)).movedim(-1, 1)
        if not any(self._mixes[1:]):
            made = self._conv2d(frames.flatten(2, 3), self.weight[..., 0], slice(0, 2))
            return torch.unflatten(made, 2, clips.shape[3:]).movedim(-1, 1)
        if self._is_depthwise:
            result: Tensor = _Depthwise.apply(clips, self)
            return result
        return self.conv3d(clips, self.weight, self.bias)

    def conv3d(self, clips: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        clips = clips.contiguous(memory_format=torch.channels_last_3d)
        settings = self._stride, self._padding, self._dilation
        return functional.conv3d(clips, weight, bias, *settings, self._groups)

    def _conv2d(self, images: Tensor, weight: Tensor, axes: slice) -> Tensor:
        settings = self._stride[axes], self._padding[axes], self._dilation[axes]
        made = functional.conv2d(images.movedim(-1, 1), weight, self.bias, *settings, self._groups)
        return made.movedim(1, -1)


def quick_copy(network: Network) -> Network:
    """`make_quick_copy` for one clip at a time. It is made once."""
    if network not in _QUICK_COPIES:
        made = make_quick_copy(network, 1)
        _QUICK_COPIES[network] = None if made is network else made
    return _QUICK_COPIES[network] or network


def copy_with_quick(network: Network, *, make: bool) -> tuple[Network, ...]:
    """A copy for another thread. With `make`, its quick copy follows, and costs no new check."""
    own = copy_sharing_weights(network)
    if not make:
        return (own,)
    quick = quick_copy(network)
    _QUICK_COPIES[own] = None if quick is network else copy_sharing_weights(quick)
    return own, quick_copy(own)


def make_quick_copy(network: Network, batch: int) -> Network:
    """A faster copy of the network, if that gives the same logits and the same gradient.

    Otherwise it returns the network itself, and logs why. A copy can differ because a model's own
    code may rely on a layer's class, or on how a tensor lies in memory. On CUDA, the copy takes
    only batches of this size.
    """
    cuda = network.device.type == "cuda"
    if not cuda and not any(map(_is_plain_conv, network.modules())):
        return network
    clip = torch.tensor(moving_scene(network.card.clip, 0)[None]).float()
    clip += torch.rand(clip.shape, generator=torch.Generator().manual_seed(0))  # so none tie
    clip = clip.to(network.device).repeat(batch if cuda else 1, 1, 1, 1, 1)
    try:
        with network.running(), torch.enable_grad():
            if cuda:  # recorded on another clip than it is checked on
                quick = replayed_copy(network, 255 - clip)
            else:
                quick = _rewrite_layers(copy.deepcopy(network), clip)
            found, expected = _logits_and_gradient(quick, clip), _logits_and_gradient(network, clip)
            errors = [(a - b).norm() / b.norm() for a, b in zip(found, expected, strict=True)]
    except Exception as error:  # the user's code may raise anything
        reason = f"trying it raised {type(error).__name__}: {cause_of(error, 150)}"
    else:
        if errors[0] <= _SAME_LOGITS and errors[1] <= _SAME_GRADIENT:
            return quick
        reason = f"its {'gradient' if errors[0] <= _SAME_LOGITS else 'logits'} didn't match"
    _log.info("gradients come from the model as it is, and not from a faster copy: %s", reason)
    return network


def _is_plain_conv(layer: nn.Module) -> TypeGuard[Convolution]:
    return (
        type(layer) in (nn.Conv2d, nn.Conv3d)
        and layer.padding_mode == "zeros"
        and not isinstance(layer.padding, str)
    )


def _rewrite_layers(network: Network, clip: Tensor) -> Network:
    swaps: dict[nn.Module, nn.Module] = {}
    for layer, norm in _conv_norm_pairs(network, clip).items():
        swaps |= {layer: _faster_conv(fuse_conv_bn_eval(layer, norm)), norm: _activation_in(norm)}
    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if child in swaps:
                setattr(parent, name, swaps[child])
            elif _is_plain_conv(child):
                setattr(parent, name, _faster_conv(child))
            elif type(child).__module__ == "pytorchvideo.layers.swish":
                setattr(parent, name, nn.SiLU())
            elif type(child) is nn.ReLU:  # in place on a view, its backward pass copies everything
                child.inplace = False
    return network


def _faster_conv(layer: Convolution) -> nn.Module:
    if isinstance(layer, nn.Conv3d):
        return QuickConv(layer)
    layer.weight.data = layer.weight.data.to(memory_format=torch.channels_last)
    return layer


def _activation_in(norm: Norm) -> nn.Module:
    """What remains of a batch norm once it is folded: timm's hold their activation."""
    return nn.Sequential(*norm.children())


def _conv_norm_pairs(network: Network, clip: Tensor) -> dict[Convolution, Norm]:
    """Each convolution whose result goes straight to a batch norm, where both run just once."""
    calls: list[tuple[nn.Module, bool]] = []
    latest: list[object] = [None]

    def record(layer: nn.Module, inputs: tuple[object, ...], output: object) -> None:
        calls.append((layer, bool(inputs) and inputs[0] is latest[0]))
        latest[0] = output

    layers = (part for part in network.modules() if isinstance(part, Convolution | Norm))
    with ExitStack() as hooks, torch.no_grad():
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(record))
        network(clip)
    runs = Counter(layer for layer, _ in calls)
    return {
        layer: norm
        for (layer, _), (norm, follows) in pairwise(calls)
        if follows and runs[layer] == runs[norm] == 1
        if _is_plain_conv(layer) and isinstance(norm, Norm) and norm.running_var is not None
    }


def _logits_and_gradient(network: Network, clip: Tensor) -> tuple[Tensor, Tensor]:
    clip = clip.detach().requires_grad_()
    logits = network(clip)[0]
    return logits.detach(), torch.autograd.grad(logits[0] - logits[1:].mean(), clip)[0][0]
