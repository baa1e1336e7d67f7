"""Missed incidents and false alarms at every threshold at once.

An alarm that is on at one threshold is on at every lower one. So each verdict has a level: the
highest threshold at which `AlarmState` would have the alarm on. One pass finds all the levels.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cabinbench.bench.stats.intervals import Floats
from cabinbench.bench.streams.findings import LONG_ALARM
from cabinbench.bench.streams.matching import AlarmMatcher, Verdicts
from cabinbench.bench.streams.results import OperatingCurve

Levels = NDArray[np.int16]
"""How many of `THRESHOLDS` something reaches."""

_SMALL = np.concatenate([np.arange(10, 100) / 10**digits for digits in range(4, 10)])
THRESHOLDS = np.unique(np.concatenate([_SMALL, np.arange(10, 991) / 1000, 1 - _SMALL]).round(9))
"""Each thousandth, and finer steps towards 0 and 1, where a confident model's answers are."""
_STUCK = 0.25  # of the quiet time


def alarm_levels(verdicts: Verdicts, own: Levels, in_a_row: int, hold: float) -> Levels:
    """The alarm's level after each verdict. `own` is the level of each verdict's probability."""
    runs, starts, keeps = np.cumsum(verdicts.restart), own.copy(), own.copy()
    for lag in range(1, in_a_row):
        starts[:lag] = 0
        starts[lag:] = np.minimum(starts[lag:], own[:-lag] * (runs[lag:] == runs[:-lag]))
    for lag in range(1, len(own)):
        held = (verdicts.time[lag:] - verdicts.time[:-lag]).round(6) < hold
        if not held.any():
            break
        keeps[lag:] = np.maximum(keeps[lag:], own[:-lag] * held)
    keeps[verdicts.faulty], keeps[verdicts.restart] = len(THRESHOLDS), 0
    # level = max(start, min(the level before, keep)). Two such steps make one of the same form,
    # so doubling their reach solves it in a few operations on whole arrays.
    for lag in (1 << power for power in range(len(own).bit_length())):
        starts[lag:] = np.maximum(starts[lag:], np.minimum(starts[:-lag], keeps[lag:]))
        keeps[lag:] = np.minimum(keeps[lag:], keeps[:-lag])
    return starts


def _reaching(levels: NDArray[Any]) -> NDArray[np.int64]:
    """For each threshold, how many of the levels reach it."""
    counts = np.bincount(levels.astype(np.intp), minlength=len(THRESHOLDS) + 1)
    return np.asarray(counts[:0:-1].cumsum()[::-1])


@dataclass
class Sweep:
    """The totals of any number of drives at each of `THRESHOLDS`."""

    in_a_row: int
    incidents: int = 0
    _totals: Floats = field(default_factory=lambda: np.zeros((4, len(THRESHOLDS))))

    def add(self, matcher: AlarmMatcher) -> None:
        verdicts, quiet, step = matcher.verdicts, matcher.quiet, matcher.log.step or 0
        probability = np.nan_to_num(verdicts.probability)
        own = np.searchsorted(THRESHOLDS, probability, "right").astype(np.int16)
        level = alarm_levels(verdicts, own, self.in_a_row, matcher.hold)
        before = np.where(verdicts.restart, 0, np.roll(level, 1))
        seeing = np.where(verdicts.faulty, own, len(THRESHOLDS))
        alarming = np.minimum(level, seeing)
        peaks = [alarming[at].max(initial=0) for *_, at in matcher.incidents() if at is not None]
        self.incidents += len(peaks)
        self._totals += [
            len(peaks) - _reaching(np.array(peaks)),
            _reaching(level[quiet]) - _reaching(np.minimum(level, before)[quiet]),
            step * _reaching(seeing[quiet]),
            step * _reaching(alarming[quiet]),
        ]

    @property
    def missed(self) -> NDArray[np.int64]:
        return np.asarray(self._totals[0], np.int64)

    @property
    def false_alarms(self) -> NDArray[np.int64]:
        return np.asarray(self._totals[1], np.int64)

    @property
    def per_hour(self) -> Floats:
        return np.asarray(3600 * self._totals[1] / self._totals[2].clip(1e-9))

    @property
    def time_in_alarm(self) -> Floats:
        return np.asarray(self._totals[3] / self._totals[2].clip(1e-9))

    @property
    def has_quiet_time(self) -> bool:
        return bool(self._totals[2, -1])

    def keeps_to(self, limit: float) -> NDArray[np.bool_]:
        """Whether each threshold does. At low ones, false alarms merge and only seem to be few."""
        within = (self.per_hour <= limit) & (self.time_in_alarm <= LONG_ALARM)
        return np.asarray(np.logical_and.accumulate(within[::-1])[::-1])

    def curve(self) -> OperatingCurve | None:
        """It ends where the alarm comes to be on for much of the quiet time."""
        if not (self.incidents and self._totals[2].any()):
            return None
        lowest = np.flatnonzero(self.time_in_alarm > _STUCK).max(initial=0)
        changes = np.abs(np.diff(self._totals[:2], append=-1)).sum(axis=0)
        kept = (np.flatnonzero(changes[lowest:]) + lowest)[::-1]
        return OperatingCurve(
            threshold=THRESHOLDS[kept].tolist(),
            missed=self.missed[kept].tolist(),
            false_alarms_per_hour=self.per_hour[kept].round(6).tolist(),
        )
