"""Finding the steps and the creep in a series of noisy measurements."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from cabinbench.core.extras import require

Values = NDArray[np.float64]

SHORTEST_STEP, SHORTEST_CREEP = 2, 6
_STEPS_TO_LOOK_AHEAD = 3  # a slow stretch that was mended explains nothing until its second step
_SPIKE = 3.0  # times the noise
_RESULTS_BESIDE_A_LONE_STEP, _LONE_STEP = 8, 3.0


class Change(NamedTuple):
    """A step is a jump that lasts. A creep is a steady slope, up to the next change."""

    kind: Literal["step", "creep"]
    start: int
    """The first value that has it."""


@dataclass(frozen=True)
class Trend:
    """The fewest changes that explain a series."""

    changes: Sequence[Change]
    fitted: Values
    noise: float
    """The standard deviation of the values about `fitted`, without lone spikes."""

    def smallest_visible_step(self, lasting: float) -> float:
        """About the size of a step that is found half of the time, if so many values follow it."""
        count = len(self.fitted)
        return self.noise * math.sqrt(_penalty(count) * count / (lasting * (count - lasting)))

    def end_of(self, change: Change) -> int:
        """The value at which it has had its whole effect."""
        return _end_of(change, self.changes, len(self.fitted))


def find_trend(values: Values, least_noise: float) -> Trend:
    """`least_noise` is how much the values would vary even if nothing changed."""
    steady = _without_spikes(values, least_noise)

    def cost(trend: Trend) -> float:
        fit = 2 * len(values) * math.log(trend.noise)
        return fit + _penalty(len(values)) * len(trend.changes)

    best = _fit(steady, [], least_noise)
    for steps in _best_steps(steady):
        if len(steps) > len(best.changes) + _STEPS_TO_LOOK_AHEAD:
            break
        best = min(best, _fit(steady, steps, least_noise), key=cost)
    # A creep looks like a staircase, so it may replace the steps that lie on it.
    creeping = (
        [*(step for step in best.changes if step.start < start), Change("creep", start)]
        for start in range(1, len(values) - SHORTEST_CREEP + 1)
    )
    best = min([best, *(_fit(steady, changes, least_noise) for changes in creeping)], key=cost)
    if best.changes and (last := best.changes[-1]).kind == "creep":
        starts = range(last.start + SHORTEST_CREEP, len(values) - SHORTEST_STEP + 1)
        ended = ([*best.changes, Change("step", start)] for start in starts)
        best = min([best, *(_fit(steady, changes, least_noise) for changes in ended)], key=cost)
    # A first value that is better, or a last one that is worse, must not pass for a spike.
    for edge, start in ((0, 1), (len(values) - 1, len(values) - 1)):
        is_worse = values[edge] > best.fitted[edge]
        if is_worse == (edge > 0) and _stands_alone(edge, values, best):
            steady[edge] = values[edge]
            changes = sorted({*best.changes, Change("step", start)}, key=lambda each: each.start)
            best = _fit(steady, changes, least_noise)
    return best


def is_spike(distance: float, trend: Trend) -> bool:
    """Whether a value this far from the trend is more than ordinary noise."""
    return distance > _SPIKE * trend.noise


def _penalty(count: int) -> float:
    """By how much a change must raise twice the log-likelihood. It sets the false alarms."""
    return 8 + 2 * math.log(count)


def _without_spikes(values: Values, least_noise: float) -> Values:
    """A value far from both neighbours is the machine's doing, and would pass for two steps."""
    from scipy import stats

    if len(values) < 3:
        return values.copy()
    noise = stats.median_abs_deviation(np.diff(values), scale="normal") / math.sqrt(2)
    typical = np.pad(np.median(sliding_window_view(values, 3), axis=1), 1, mode="edge")
    return np.where(abs(values - typical) > _SPIKE * max(noise, least_noise), typical, values)


def _best_steps(values: Values) -> Iterator[list[Change]]:
    """The places of one step, of two, and so on, that leave the least squared error."""
    require("ruptures", "history")
    import ruptures

    search = ruptures.KernelCPD("linear", min_size=SHORTEST_STEP).fit(values - values.mean())
    for count in range(1, len(values) // SHORTEST_STEP):
        yield [Change("step", int(index)) for index in search.predict(n_bkps=count)[:-1]]


def _fit(values: Values, changes: Sequence[Change], least_noise: float) -> Trend:
    places = np.arange(len(values))
    shapes = [
        np.clip(places, change.start - 1, _end_of(change, changes, len(values)))
        for change in changes
    ]
    design = np.column_stack([np.ones(len(values)), *shapes])
    fitted = design @ np.linalg.lstsq(design, values, rcond=None)[0]
    return Trend(changes, fitted, math.hypot(float(np.std(values - fitted)), least_noise))


def _end_of(change: Change, changes: Sequence[Change], count: int) -> int:
    later = (other.start for other in changes if other.start > change.start)
    return change.start if change.kind == "step" else min(later, default=count) - 1


def _stands_alone(index: int, values: Values, trend: Trend) -> bool:
    """The first or last value is a level of its own only if no spike was anything like it."""
    if len(values) <= _RESULTS_BESIDE_A_LONE_STEP:
        return False
    distances = abs(values - trend.fitted)
    others = np.delete(distances, index).max()
    return bool(distances[index] > _LONE_STEP * max(others, 2 * trend.noise))
