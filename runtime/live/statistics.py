"""The loop's summary, kept in memory that doesn't grow."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from pydantic import BaseModel

from cabinbench.core.protocols import EngineInfo
from cabinbench.device_profiles.host import Host

FORMAT = 1
SAMPLES_FOR_P99 = 100
_BIN = math.log(1.01)
_TIMINGS = ("latency_ms", "processing_ms", "engine_ms", "age_ms")


class Spread(BaseModel):
    """Milliseconds. Percentiles are rounded up, by at most 1%."""

    p50: float | None
    p99: float | None
    max: float | None
    samples: int


class Totals(BaseModel):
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
    latency_ms: Spread
    processing_ms: Spread
    engine_ms: Spread
    age_ms: Spread


class SourceTotals(Totals):
    source: str
    error: str | None
    """Why a file couldn't be played to its end."""

    @property
    def unseen(self) -> bool:
        """No window of it was judged without a fault."""
        return self.windows in (self.windows_blind, self.windows_faulty)


class Summary(Totals):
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
        """Some source never got a sound verdict."""
        return any(source.unseen for source in self.sources)


@dataclass
class Tally:
    """One source's counts. Its owner guards it with a lock."""

    counts: Counter[str] = field(default_factory=Counter)
    faults: Counter[str] = field(default_factory=Counter)
    bins: dict[str, Counter[int]] = field(default_factory=lambda: {n: Counter() for n in _TIMINGS})
    largest: dict[str, float] = field(default_factory=dict)

    def time(self, name: str, milliseconds: float) -> None:
        self.bins[name][math.ceil(math.log(max(milliseconds, 1e-3)) / _BIN)] += 1
        self.largest[name] = max(self.largest.get(name, 0), milliseconds)


def add_up(tallies: Iterable[Tally]) -> Totals:
    tallies = list(tallies)
    spreads = {
        name: _spread(
            sum((tally.bins[name] for tally in tallies), Counter()),
            max((tally.largest.get(name, 0) for tally in tallies), default=0),
        )
        for name in _TIMINGS
    }
    counts = sum((tally.counts for tally in tallies), Counter[str]())
    faults = sum((tally.faults for tally in tallies), Counter[str]())
    return Totals.model_validate({**counts, **spreads, "faults": faults})


def _spread(bins: Counter[int], largest: float) -> Spread:
    samples = bins.total()

    def percentile(share: float) -> float | None:
        seen = 0
        for index in sorted(bins):
            seen += bins[index]
            if seen > share * samples:
                return round(min(math.exp(index * _BIN), largest), 3)
        return None

    p99 = percentile(0.99) if samples >= SAMPLES_FOR_P99 else None
    return Spread(
        p50=percentile(0.5), p99=p99, max=round(largest, 3) if samples else None, samples=samples
    )
