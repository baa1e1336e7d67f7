"""What runs inside a fresh process that times a model."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property

import numpy as np

from cabinbench.core.protocols import Clips
from cabinbench.device_profiles.memory import MemoryMeter
from cabinbench.engines.engine import Engine
from cabinbench.runtime.backends.timing import Calls, CallTimer


class MeteredEngine:
    """Opens an engine, and measures its calls and this process's memory."""

    def __init__(
        self, open_engine: Callable[..., AbstractContextManager[Engine]], gpu_shares_memory: bool
    ) -> None:
        self._open_engine, self._gpu_shares_memory = open_engine, gpu_shares_memory

    @cached_property
    def memory(self) -> MemoryMeter:
        """It is made on first use, in the child, since it notes how much memory is in use then."""
        return MemoryMeter(gpu_shares_memory=self._gpu_shares_memory)

    @contextmanager
    def open(self, spare_cores: int = 0) -> Iterator["MeteredEngine"]:
        memory = self.memory  # before the engine takes any
        with self._open_engine(spare_cores=spare_cores) as self.engine:
            memory.engine_opened(*(size / 2**20 for size in self.engine.gpu_bytes))
            yield self

    def use_clips(self, clips: Clips) -> None:
        self._timer = CallTimer(self.engine.backend, clips)

    def time(self, most: int, seconds: float, batch: int) -> Calls:
        """Make calls until either limit is reached, and at least one."""
        calls = self._timer.time(most, {seconds: 1}, batch=batch)
        rest = np.subtract(calls.total, np.sum(list(calls.stages.values()), axis=0))
        calls.stages.setdefault("compute", rest.tolist())
        return calls

    def peak_memory(self) -> float | None:
        return self.memory.own_peak()
