"""How much memory this process has taken. A Jetson's GPU uses the same memory as its CPU, but
outside the process's resident size.
"""

import os
import re
from dataclasses import dataclass

from cabinbench.device_profiles.host import read_system_file
from cabinbench.device_profiles.limits import usable_memory

_NVMAP = "sys/kernel/debug/nvmap/iovmm/maps"  # only root may read it
# The GPU's driver keeps freed pages in a pool of up to this share of all memory. What it hands
# out from there doesn't show as a fall in the available memory.
_POOL_SHARE = 1 / 8
_FILLED = 0.8


@dataclass(frozen=True)
class MemoryPeak:
    megabytes: float | None
    """It is None if it couldn't be measured."""
    unseen_megabytes: float = 0
    """By how much the real peak could be higher."""


class MemoryMeter:
    """Make it before the engine is opened. `gpu_shares_memory` is for a Jetson's GPU."""

    def __init__(self, *, gpu_shares_memory: bool) -> None:
        self._gpu_shares_memory = gpu_shares_memory
        self._resident_before, self._available_before = _resident_peak(), _available()
        self._largest_fall = self._nvmap_peak = self._engine_peak = 0.0
        self._released: float | None = None

    def engine_opened(self, peak_megabytes: float = 0, released_megabytes: float = 0) -> None:
        """Note what the engine says it took on the GPU, and how much of that it has freed again."""
        self._engine_peak, self._released = peak_megabytes, released_megabytes
        self.sample()

    def sample(self) -> None:
        """The system keeps no peak of the GPU's share, so call this now and then."""
        if not self._gpu_shares_memory or self._released is None:
            return
        if listed := _nvmap_megabytes():
            self._nvmap_peak = max(self._nvmap_peak, listed + self._released)
        if self._available_before and (available := _available()):
            self._largest_fall = max(self._largest_fall, self._available_before - available)

    def own_peak(self) -> float | None:
        """The peak of what is surely this process's memory, even with another model beside it."""
        self.sample()
        resident, on_gpu = _resident_peak(), max(self._nvmap_peak, self._engine_peak)
        if not self._gpu_shares_memory:
            return resident
        return resident + on_gpu if resident and on_gpu else None

    def peak_alone(self) -> MemoryPeak:
        """The peak of a process that ran alone. It includes CUDA's own memory."""
        own, total = self.own_peak(), _megabytes("proc/meminfo", "MemTotal")
        if own is None or self._nvmap_peak or not self._gpu_shares_memory:
            return MemoryPeak(own)
        if not (total and self._resident_before):
            return MemoryPeak(None)
        return MemoryPeak(max(own, self._resident_before + self._largest_fall), _POOL_SHARE * total)


def processes_that_fit() -> int:
    """How many more processes as large as this one has been there is memory for."""
    own, available = _resident_peak(), _available()
    if not (own and available):
        return 0
    return int(_FILLED * min(available, usable_memory() / 2**20 - own) / own)


def _resident_peak() -> float | None:
    return _megabytes("proc/self/status", "VmHWM")


def _available() -> float | None:
    return _megabytes("proc/meminfo", "MemAvailable")


def _nvmap_megabytes() -> float:
    """A client's row has its kind, its process's name and id, and its size. Rows below it, for
    each of its buffers, are indented.
    """
    rows = re.findall(rf"^\S.* {os.getpid()} +(\d+)K *$", read_system_file(_NVMAP), re.MULTILINE)
    return sum(map(int, rows)) / 1024


def _megabytes(file: str, key: str) -> float | None:
    match = re.search(rf"^{key}:\s*(\d+) kB", read_system_file(file), re.MULTILINE)
    return match and int(match[1]) / 1024
