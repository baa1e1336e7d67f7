"""Pooling whose gradient on CUDA is the same each time."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.utils import _triple


class _TwoStepMaxPool(nn.MaxPool3d):
    """Pools within frames, then across them. The 3-D pool's backward pass adds in any order."""

    def forward(self, clips: Tensor) -> Tensor:
        shape = list(map(_triple, (self.kernel_size, self.stride, self.padding, self.dilation)))
        frames = self._pool(clips.flatten(-4, -3), [sizes[1:] for sizes in shape])
        rows = frames.flatten(-2).unflatten(-2, clips.shape[-4:-2])
        across = [(sizes[0], still) for sizes, still in zip(shape, (1, 1, 0, 1), strict=True)]
        return torch.unflatten(self._pool(rows, across), -1, frames.shape[-2:])

    def _pool(self, images: Tensor, shape: list[tuple[int, int]]) -> Tensor:
        size, stride, padding, dilation = shape
        return functional.max_pool2d(images, size, stride, padding, dilation, self.ceil_mode)


def make_pools_repeatable(module: nn.Module) -> None:
    for layer in module.modules():
        if type(layer) is nn.MaxPool3d and not layer.return_indices:
            layer.__class__ = _TwoStepMaxPool
