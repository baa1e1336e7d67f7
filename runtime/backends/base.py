"""What every back end does around its own computation."""

import math
from abc import ABC, abstractmethod
from typing import Protocol, TypeVar

import numpy as np

from cabinbench.core.errors import EngineError
from cabinbench.core.model.description import ModelCard
from cabinbench.core.protocols import Clips, EngineInfo, Logits

Opened = TypeVar("Opened", bound="CheckedBackend")


class RunsClips(Protocol):
    """Anything that gives logits for a batch of clips."""

    def run(self, clips: Clips) -> Logits: ...


class CheckedBackend(ABC):
    """Refuses anything but the model's clips, and never returns a NaN as an answer."""

    info: EngineInfo
    """`_open` sets it."""

    def __init__(self, card: ModelCard) -> None:
        self._dims = card.clip.dims
        self._classes = len(card.labels)
        self._is_open = False
        self.stage_ms: dict[str, float] = {}

    def __enter__(self: Opened) -> Opened:
        self._open()
        self._is_open = True
        return self

    def __exit__(self, *error: object) -> None:
        self._is_open = False
        self._close()

    def run(self, clips: Clips) -> Logits:
        if not self._is_open:
            raise EngineError("a back end runs only inside its 'with' block")
        if clips.dtype != np.uint8 or clips.shape[1:] != self._dims:
            raise EngineError(
                f"the engine takes uint8 clips of shape {self._dims}, "
                f"not {clips.dtype} of shape {clips.shape[1:]}"
            )
        if len(clips) == 0:
            return np.empty((0, self._classes), np.float32)
        return self._checked(self._compute(np.ascontiguousarray(clips)), len(clips))

    def _checked(self, logits: Logits, count: int) -> Logits:
        if logits.shape != (count, self._classes):
            raise EngineError(
                f"{self.info.name} gave shape {logits.shape} for {count} clips "
                f"of {self._classes} classes"
            )
        # With cold caches, numpy's own check takes 2% of a small model's time.
        if not math.isfinite(sum(logits.ravel().tolist())):
            raise EngineError(f"{self.info.name} gave NaN or infinity")
        return logits

    @abstractmethod
    def _open(self) -> None: ...

    @abstractmethod
    def _compute(self, clips: Clips) -> Logits: ...

    @abstractmethod
    def _close(self) -> None: ...
