"""The types and contracts that the folders share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import NDArray

Clip: TypeAlias = NDArray[np.uint8]
"""(T, H, W, 3), RGB, at the model's size."""

Clips: TypeAlias = NDArray[np.uint8]
"""(N, T, H, W, 3)."""

Image: TypeAlias = NDArray[np.uint8]
"""(H, W, 3), RGB."""

Logits: TypeAlias = NDArray[np.float32]
"""The last axis follows the model's labels."""

ClipFilter: TypeAlias = Callable[[Clip], Clip]
"""A defence: it gives the engine another clip of the same shape."""

Alteration: TypeAlias = Callable[[Image, float, float], Image]
"""Takes a frame of any size, its time in seconds and its shown aspect. It leaves that intact."""


@dataclass(frozen=True)
class EngineInfo:
    """Where an answer came from."""

    backend: str
    precision: str
    device: str
    hash: str
    versions: dict[str, str]
    defence: str | None = None
    """The SPEC of what stands in front of it."""

    @property
    def name(self) -> str:
        return f"{self.backend}-{self.precision}"


class Backend(Protocol):
    """A batch of clips in, logits out. It holds its resources inside a `with` block."""

    @property
    def info(self) -> EngineInfo: ...

    @property
    def stage_ms(self) -> dict[str, float]:
        """The stages of the last call, where the back end can time them apart."""

    def run(self, clips: Clips) -> Logits: ...

    def __enter__(self) -> "Backend": ...

    def __exit__(self, *error: object) -> None: ...


@runtime_checkable
class CopyableBackend(Protocol):
    """A back end that several threads can each have a copy of."""

    @property
    def suits_threads(self) -> bool:
        """Whether it runs on the CPU, and its copies share nothing that changes."""

    def copy_for_thread(self, threads: int) -> Backend:
        """The same model, not yet opened, which will compute on this many threads."""


def suits_threads(backend: Backend) -> bool:
    """Whether more copies of a back end need only cores and memory."""
    return isinstance(backend, CopyableBackend) and backend.suits_threads


class Stream(Protocol):
    """The state of a streaming model for one source. It lasts while its back end is open."""

    def feed(self, clip: Clip, start: int = 0) -> Logits:
        """Run the clip's steps from the frame `start` on, and give a row of logits for each."""

    def reset(self) -> None:
        """Go back to a state of zeros. After an error, that must come before the next `feed`."""


@runtime_checkable
class StreamingBackend(Protocol):
    """A back end whose model may carry state. Its `run` starts each clip from zeros."""

    @property
    def step_frames(self) -> int | None:
        """The frames in a step, or None if the model carries no state."""

    def open_stream(self) -> Stream: ...


class Resident(Protocol):
    """A finished, contiguous uint8 batch of clips in a GPU's memory: a PyTorch tensor."""

    def data_ptr(self) -> int: ...

    def __len__(self) -> int: ...


@runtime_checkable
class ResidentBackend(Protocol):
    """A back end that can take clips without a trip through the host."""

    def run_resident(self, clips: Resident) -> Logits: ...
