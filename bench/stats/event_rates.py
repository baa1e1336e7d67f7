"""95% intervals for false alarms an hour, which cluster by drive, and for a median delay.

Each group of drives has its own rate, drawn from a gamma distribution, so the total count is
negative binomial. The interval inverts that distribution's tails, averaged over how much the
groups may differ. A few calm drives say nothing of the rare drive with a flapping seat cover, so
the groups are never taken to be more alike than `_LEAST_DISPERSION`, however alike they look.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
from scipy.special import betainc, gammaln, softmax

from cabinbench.bench.runs.results import Interval
from cabinbench.bench.stats.intervals import Floats, rate_interval

_LEAST_DISPERSION, _HEAVY_DISPERSION = 5, 10
"""The variance of the groups' rates over their squared mean. At 5, a tenth of the groups raise
about two thirds of the false alarms, and at 10 they raise four fifths."""
_MULTIPLES = np.geomspace(1, 64, 31)
_TAIL = 0.01  # not 0.025, which leaves no room for rates that aren't quite gamma
_MOST_EVENTS = 1e12


def event_rate_interval(
    counts: Sequence[int], hours: Sequence[float], *, times: float = 1
) -> Interval:
    """The interval of the events an hour, given each group's count and hours.

    With `times`, it is that of so many times as many groups with the same results.
    """
    from scipy.optimize import brentq

    watched = np.asarray(hours) > 0
    own, exposure = np.asarray(counts, float)[watched], np.asarray(hours)[watched]
    total, groups = times * own.sum(), times * exposure.sum() ** 2 / (exposure**2).sum()
    means = own.sum() * exposure / exposure.sum()
    # The variance shows a long tail that the likelihood alone would play down.
    seen = ((own - means) ** 2 - own).sum() / (means**2).sum() if total else 0
    dispersions = max(_LEAST_DISPERSION, seen) * _MULTIPLES
    shapes, log_weights = groups / dispersions, -np.log1p((dispersions / _HEAVY_DISPERSION) ** 6)
    if total:  # how the total is shared out shows the dispersion, whatever the rate is
        each = _log_chance(own[:, None], means[:, None], 1 / dispersions).sum(axis=0)
        log_weights += times * each - _log_chance(total, total, shapes)
    weights = softmax(log_weights)

    def mean_at_which(count: float, chance: float) -> float:
        """The mean that gives `count` or fewer with this chance."""

        def excess(log_mean: float) -> float:
            at_most = betainc(shapes, count + 1, shapes / (shapes + math.exp(log_mean)))
            return float(weights @ at_most) - chance

        top = math.log(_MOST_EVENTS)
        return _MOST_EVENTS if excess(top) > 0 else math.exp(brentq(excess, -top, top, xtol=1e-4))

    low = mean_at_which(total - 1, 1 - _TAIL) if total else 0
    all_hours = float(times * exposure.sum())
    return low / all_hours, mean_at_which(total, _TAIL) / all_hours


def _log_chance(count: Floats | float, mean: Floats | float, shape: Floats) -> Floats:
    """The negative binomial's log-probability, less the term that only the count decides."""
    share = shape / (shape + mean)
    ways = gammaln(count + shape) - gammaln(shape)
    return np.asarray(ways + shape * np.log(share) + count * np.log1p(-share))


def times_needed(counts: Sequence[int], hours: Sequence[float], bound: float) -> float | None:
    """How many times as many groups with the same results would leave `bound` outside the
    interval. None if no practical number would.
    """

    def settles(times: float) -> bool:
        low, high = event_rate_interval(counts, hours, times=times)
        return not low <= bound < high

    steps = np.geomspace(1.01, 1e6, 1400).tolist()
    found = bisect_left(steps, True, key=settles)
    return steps[found] if found < len(steps) else None


def median_interval(values: Sequence[float], groups: Sequence[str]) -> Interval:
    """The values that may be the median. An end is infinite if too few groups bound it."""
    steps = sorted(set(values))

    def share_up_to(step: float) -> Interval:
        return rate_interval([value <= step for value in values], groups)

    low = bisect_left([-math.inf, *steps], True, key=lambda step: share_up_to(step)[1] >= 0.5)
    high = bisect_left(steps, True, key=lambda step: share_up_to(step)[0] > 0.5)
    return [-math.inf, *steps][low], [*steps, math.inf][high]
