"""Answering the requests of several clips in one call on a GPU."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Generic, TypeVar
from weakref import WeakSet

import numpy as np

from cabinbench.attacks.base import Query, frames_of
from cabinbench.attacks.bsc.canvas import CommentedClip
from cabinbench.attacks.bsc.comments import Comments
from cabinbench.core.errors import AttackError, EngineError
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.protocols import Backend, Logits, ResidentBackend
from cabinbench.device_profiles.host import describe_host

if TYPE_CHECKING:
    from cabinbench.attacks.bsc.painter import Painter

Request = TypeVar("Request")
Answer = TypeVar("Answer")

_SAME = 1e-3  # logits
_MOST_CLIPS, _MOST_VALUES = 64, 20_000_000
_OUT_OF_MEMORY = "out of memory", "allocate memory", "alloc_failed"
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Batching:
    size: int = 1
    padded: bool = False
    """For a library that picks its kernels, and so its rounding, by the batch's size."""
    find_device: Callable[[], str | None] | None = None
    """Of PyTorch, which the engine reads from. Comments are then drawn there."""


def largest_batch(shape: ClipShape) -> int:
    """About what keeps a GPU busy. More would only pad the last clips' batches."""
    return min(_MOST_CLIPS, max(1, _MOST_VALUES // math.prod(shape.dims)))


def batching_on_gpu(shape: ClipShape, *, built_for: int | None = None) -> Batching:
    """A TensorRT engine has its batch, and its kernels, from when it was built."""
    size = built_for or largest_batch(shape)
    return Batching(size, padded=built_for is None, find_device=_drawing_device)


def _drawing_device() -> str | None:
    return "cuda" if gpu_memory() else None


def gpu_memory() -> tuple[int, int] | None:
    """The free and the total bytes of a GPU with memory of its own, if PyTorch has one.

    A Jetson's GPU shares the host's memory, which loading PyTorch would take much of.
    """
    if describe_host().jetson or not find_spec("torch"):
        return None
    import torch

    return torch.cuda.mem_get_info() if torch.cuda.is_available() else None


class Batcher(ABC, Generic[Request, Answer]):
    """Answers up to `size` requests in one call. It halves that if memory runs out."""

    def __init__(self, size: int) -> None:
        self.size = size

    @abstractmethod
    def _answer_together(self, requests: list[Request]) -> Sequence[Answer]: ...

    def answer(self, requests: list[Request]) -> list[Answer | Exception]:
        """An error counts only against the clip that caused it."""
        if len(requests) > (size := self.size):
            return self.answer(requests[:size]) + self.answer(requests[size:])
        try:
            return list(self._answer_together(requests))
        except (AttackError, EngineError, RuntimeError, MemoryError) as error:
            is_too_large = size > 1 and _is_out_of_memory(error)
            if not (is_too_large or requests[1:]):
                return [error]
        # Only out here has the failed call let go of its memory.
        if is_too_large:
            self.size //= 2
            _log.warning("a batch of %d clips ran out of memory; going on with %d", size, self.size)
            return self.answer(requests)
        return [self.answer([request])[0] for request in requests]

    def _padded(self, items: list[Any]) -> list[Any]:
        """With copies of the first, since some models fail on a blank clip."""
        return items + items[:1] * (self.size - len(items))


def _is_out_of_memory(error: BaseException | None) -> bool:
    """Each library has its own class for that, and a back end wraps it in an `EngineError`."""
    if error is None:
        return False
    is_said = any(words in str(error).lower() for words in _OUT_OF_MEMORY)
    return is_said or isinstance(error, MemoryError) or _is_out_of_memory(error.__cause__)


class QueryBatcher(Batcher[Query, Logits]):
    def __init__(self, engine: Backend, batching: Batching) -> None:
        super().__init__(batching.size)
        self._engine, self._pads = engine, batching.padded
        self._checked: WeakSet[Comments] = WeakSet()
        self._painter: Painter | None = None
        if device := batching.find_device and batching.find_device():
            from cabinbench.attacks.bsc import painter

            self._painter = painter.Painter(device)

    def _answer_together(self, requests: list[Query]) -> list[Logits]:
        queries = self._padded(requests) if self._pads else requests
        commented = [query for query in queries if isinstance(query, CommentedClip)]
        if not (
            self._painter
            and len(commented) == len(queries)
            and isinstance(self._engine, ResidentBackend)
        ):
            return list(self._from_host(requests))
        logits = self._engine.run_resident(self._painter.paint(commented))[: len(requests)]
        # Wrong answers would mislead every search, and the model would look robust.
        if unchecked := {query.canvas.comments for query in commented}.difference(self._checked):
            if not np.allclose(logits, self._from_host(requests), rtol=_SAME, atol=_SAME):
                raise EngineError("it answers otherwise for comments that are drawn on the GPU")
            self._checked |= unchecked
        return list(logits)

    def _from_host(self, queries: list[Query]) -> Logits:
        clips = list(map(frames_of, queries))
        return self._engine.run(np.stack(self._padded(clips) if self._pads else clips))[
            : len(clips)
        ]
