"""The loop's summary, kept in memory that doesn't grow."""

import math
from bisect import bisect_right
from collections import Counter
from itertools import accumulate
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from cabinbench.core.errors import InputError
from cabinbench.core.protocols import EngineInfo
from cabinbench.core.reading import read_stored
from cabinbench.core.writing import check_writable
from cabinbench.device_profiles.host import Host

FORMAT = 2
"""Of the events and the summary. From 2 on, timings start at the newest frame that was used."""
SAMPLES_FOR_P99 = 100
_BIN = math.log(1.01)
_TIMINGS = ("latency_ms", "processing_ms", "engine_ms", "age_ms")


class TimingPercentiles(BaseModel):
    """One timing, in milliseconds. Percentiles are rounded up, by at most 1%."""

    p50: float | None
    p99: float | None
    max: float | None
    samples: int


class LoopTotals(BaseModel):
    frames_read: int = 0
    frames_dropped: int = 0
    frames_scaled: int = 0
    windows: int = 0
    windows_dropped: int = 0
    windows_blind: int = 0
    windows_faulty: int = 0
    deadline_misses: int = 0
    alarms: int = 0
    reconnects: int = 0
    faults: dict[str, int]
    latency_ms: TimingPercentiles
    processing_ms: TimingPercentiles
    engine_ms: TimingPercentiles
    age_ms: TimingPercentiles


class SourceTotals(LoopTotals):
    source: str
    error: str | None
    """Why a file couldn't be played to its end."""

    @property
    def unseen(self) -> bool:
        """Whether the source never had a window without a fault."""
        return self.windows in (self.windows_blind, self.windows_faulty)


class RunSummary(LoopTotals):
    """What `run` returns and stores: the totals of all sources, and then of each."""

    format: int = FORMAT
    model: str
    engine: EngineInfo | None
    host: Host
    real_time: bool
    seconds: float
    deadline_ms: float
    lines_dropped: int
    sources: list[SourceTotals]

    @property
    def inconclusive(self) -> bool:
        """Whether some source never had a window without a fault."""
        return any(source.unseen for source in self.sources)


class SourceCounts:
    """What one source has counted so far. Its monitor guards it with a lock."""

    def __init__(self) -> None:
        self.totals, self.faults = Counter[str](), Counter[str]()
        self.histograms = {name: Counter[int]() for name in _TIMINGS}
        self.largest = dict.fromkeys(_TIMINGS, 0.0)

    def add_timing(self, name: str, milliseconds: float) -> None:
        self.histograms[name][math.ceil(math.log(max(milliseconds, 1e-3)) / _BIN)] += 1
        self.largest[name] = max(self.largest[name], milliseconds)


def add_up(sources: list[SourceCounts]) -> dict[str, Any]:
    """The fields of `LoopTotals` for these sources together."""
    totals = sum((source.totals for source in sources), Counter[str]())
    faults = sum((source.faults for source in sources), Counter[str]())
    return {**totals, "faults": faults, **{name: _percentiles(sources, name) for name in _TIMINGS}}


def _percentiles(sources: list[SourceCounts], name: str) -> TimingPercentiles:
    histogram = sum((source.histograms[name] for source in sources), Counter[int]())
    largest, samples = max(source.largest[name] for source in sources), histogram.total()
    if not samples:
        return TimingPercentiles(p50=None, p99=None, max=None, samples=0)
    bins = sorted(histogram)
    running_totals = list(accumulate(histogram[index] for index in bins))

    def percentile(share: float) -> float:
        index = bins[bisect_right(running_totals, share * samples)]
        return round(min(math.exp(index * _BIN), largest), 3)

    p99 = percentile(0.99) if samples >= SAMPLES_FOR_P99 else None
    return TimingPercentiles(p50=percentile(0.5), p99=p99, max=round(largest, 3), samples=samples)


def check_summary_path(path: Path) -> None:
    """Only an earlier summary is replaced, so that a service that restarts can keep its name."""
    if path.exists() and not (path.is_file() and path.stat().st_size == 0):
        try:
            read_stored(path, RunSummary, newest_format=FORMAT)
        except InputError:
            message = f"{path} exists and is no summary; give --summary a new file"
            raise InputError(message) from None
    check_writable(path)
