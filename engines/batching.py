"""Answering the queries of several clips in one call of a GPU's engine."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from cabinbench.attacks.base import Query, frames_of
from cabinbench.attacks.bsc.canvas import CommentedClip
from cabinbench.core.errors import EngineError
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.protocols import Backend, Logits, ResidentBackend
from cabinbench.device_profiles.host import describe_host

if TYPE_CHECKING:
    from cabinbench.attacks.bsc.painter import Painter

_SAME = 1e-3  # logits
_MOST_CLIPS, _MOST_VALUES = 16, 20_000_000


@dataclass(frozen=True)
class Batching:
    size: int = 1
    padded: bool = False
    """For a library that picks its kernels, and so its rounding, by the batch's size."""
    find_device: Callable[[], str | None] | None = None
    """Of PyTorch, which the engine reads from. Comments are then drawn there."""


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


class BatchedEngine:
    def __init__(self, engine: Backend, batching: Batching) -> None:
        self._engine, self._batching, self._is_checked = engine, batching, False
        self._painter: Painter | None = None
        if device := batching.find_device and batching.find_device():
            from cabinbench.attacks.bsc import painter

            self._painter = painter.Painter(device)

    def answer(self, queries: Sequence[Query]) -> Logits:
        size = self._batching.size if self._batching.padded else len(queries)
        commented = [query for query in queries if isinstance(query, CommentedClip)]
        if not (
            self._painter
            and len(commented) == len(queries)
            and isinstance(self._engine, ResidentBackend)
        ):
            return self._from_host(queries, size)
        clips: Any = self._painter.paint(commented, size)
        logits: Logits = self._engine.run_resident(clips)[: len(queries)]
        # Wrong answers would mislead every search, and the model would look robust.
        if not self._is_checked and not np.allclose(
            logits, self._from_host(queries, size), rtol=_SAME, atol=_SAME
        ):
            raise EngineError("it answers otherwise for comments that are drawn on the GPU")
        self._is_checked = True
        return logits

    def _from_host(self, queries: Sequence[Query], size: int) -> Logits:
        clips = [frames_of(query) for query in queries]
        blanks = [np.zeros_like(clips[0])] * (size - len(clips))
        return self._engine.run(np.stack(clips + blanks))[: len(queries)]
