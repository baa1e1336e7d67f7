"""`tensor_split` as plain slices, while a model is traced.

PyTorch exports it as a loop over a sequence, which TensorRT refuses. torchvision's MViT calls it.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode


class SlicedSplits(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") == "tensor_split" and (parts := _slices(*args, **kwargs)):
            return parts
        return func(*args, **kwargs)


def _slices(
    input: Tensor, indices: object = None, dim: int = 0, **others: object
) -> tuple[Tensor, ...] | None:
    """None unless the split is at a list of indices."""
    if others or not isinstance(indices, tuple | list):
        return None
    before = [slice(None)] * (dim % input.ndim)
    return tuple(input[(*before, slice(*ends))] for ends in pairwise([0, *indices, None]))
