"""How many clips' queries share a call on a GPU, and where their comments are drawn."""

import math
from importlib.util import find_spec

from cabinbench.bench.batching import Batching
from cabinbench.core.description import ClipShape
from cabinbench.device_profiles.host import describe_host

_MOST_CLIPS, _MOST_VALUES = 16, 20_000_000


def batching_on_gpu(shape: ClipShape, *, built_for: int | None = None) -> Batching:
    """A TensorRT engine has its batch, and its kernels, from when it was built."""
    size = built_for or min(_MOST_CLIPS, max(1, _MOST_VALUES // math.prod(shape.dims)))
    return Batching(size, padded=built_for is None, find_device=_drawing_device)


def _drawing_device() -> str | None:
    """A Jetson's GPU reads the host's memory, which PyTorch would take much of."""
    if describe_host().jetson or not find_spec("torch"):
        return None
    import torch

    return "cuda" if torch.cuda.is_available() else None
