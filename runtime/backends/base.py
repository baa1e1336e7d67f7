"""What every back end does around its own computation."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from cabinbench.core.errors import EngineError
from cabinbench.core.model.description import ModelCard
from cabinbench.core.model.steps import pool_steps
from cabinbench.core.protocols import Clip, Clips, EngineInfo, Logits, Stream

Opened = TypeVar("Opened", bound="CheckedBackend")


class RunsClips(Protocol):
    """Anything that gives logits for a batch of clips."""

    def run(self, clips: Clips) -> Logits: ...


class Stepper(Protocol):
    """One state of a streaming model, where its back end computes. It starts at zero."""

    def run(self, steps: Clips) -> Logits:
        """Take the next steps in order, as (steps, frames, H, W, 3), and give a row for each."""

    def reset(self) -> None: ...


@dataclass(frozen=True)
class SteppedStream:
    feed: Callable[..., Logits]
    reset: Callable[[], None]


class CheckedBackend(ABC):
    """Refuses anything but the model's clips, and never returns a NaN as an answer."""

    info: EngineInfo
    """`_open` sets it."""

    def __init__(self, card: ModelCard) -> None:
        self._dims = card.clip.dims
        self._classes = len(card.labels)
        self._is_open = False
        self.stage_ms: dict[str, float] = {}
        self.step_frames = card.state.frames if card.state else None
        self._over_time = card.over_time
        self._stepper: Stepper | None = None

    def __enter__(self: Opened) -> Opened:
        self._open()
        self._is_open = True
        return self

    def __exit__(self, *error: object) -> None:
        self._is_open, self._stepper = False, None
        self._close()

    def run(self, clips: Clips) -> Logits:
        self._check_input(clips)
        if len(clips) == 0:
            return np.empty((0, self._classes), np.float32)
        return self._checked(self.unchecked(clips), len(clips))

    def run_unrounded(self, clips: NDArray[np.float32]) -> Logits:
        """Run grey levels that may lie outside 0-255. Only a back end with float input can."""
        return self._checked(self.unchecked(clips), len(clips))

    def unchecked(self, clips: NDArray[Any]) -> Logits:
        """As `run`, but the answer may hold NaN or infinity."""
        return self._compute(np.ascontiguousarray(clips))

    def open_stream(self) -> Stream:
        stepper = self._new_stepper()

        def feed(clip: Clip, start: int = 0) -> Logits:
            self._check_input(clip[None])
            logits = stepper.run(self._split(clip[start:]))
            return self._checked(logits, len(logits))

        return SteppedStream(feed, stepper.reset)

    def _in_steps(self, clips: Clips) -> Logits:
        """`_compute` for a streaming model. It leaves the states of `open_stream` alone."""
        self._stepper = stepper = self._stepper or self._new_stepper()
        rows = []
        for clip in clips:
            stepper.reset()
            rows.append(pool_steps(stepper.run(self._split(clip)), self._over_time))
        return np.stack(rows)

    def _split(self, frames: Clip) -> Clips:
        """The frames of each call of the graph."""
        per_call = self.step_frames or len(frames)
        return np.ascontiguousarray(frames).reshape(-1, per_call, *frames.shape[1:])

    def _new_stepper(self) -> Stepper:
        raise EngineError(f"{self.info.name} can't carry a streaming model's state")

    def _check_input(self, clips: Clips) -> None:
        if not self._is_open:
            raise EngineError("a back end runs only inside its 'with' block")
        if clips.dtype != np.uint8 or clips.shape[1:] != self._dims:
            raise EngineError(
                f"the engine takes uint8 clips of shape {self._dims}, "
                f"not {clips.dtype} of shape {clips.shape[1:]}"
            )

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
