"""Percentiles with bounds, from samples in the order that they were taken."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cabinbench.bench.timing.results import LatencyPercentiles, Percentile

CONFIDENCE = 0.99
SEGMENTS = 10
"""Slow calls come in runs, so bounds allow for how this many consecutive segments differ."""


def spread_of(samples: Sequence[float]) -> LatencyPercentiles:
    p50, p90, p99 = (percentile(samples, share) for share in (0.5, 0.9, 0.99))
    return LatencyPercentiles(samples=len(samples), p50=p50, p90=p90, p99=p99, max=max(samples))


def percentile(samples: Sequence[float], share: float) -> Percentile | None:
    """Return None if an upper bound needs more samples: 459 for p99, 44 for p90 and 7 for p50."""
    from scipy import stats

    count, ordered = len(samples), np.sort(samples)
    if share**count > 1 - CONFIDENCE:
        return None
    value = float(np.quantile(ordered, share, method="higher"))
    low, high = stats.binom.ppf([1 - CONFIDENCE, CONFIDENCE], count, share) - [1, 0]
    # Slow calls come in runs, and then the ranks are less sure than for independent samples.
    error = count * _segment_error(np.greater(samples, value))
    low, high = min(low, share * count - error), max(high, share * count + error - 1)
    ranks = np.clip([np.floor(low), np.ceil(high)], 0, count - 1).astype(int)
    return Percentile(value=value, low=ordered[ranks[0]], high=ordered[ranks[1]])


def share_over(samples: Sequence[float], limit: float) -> tuple[float, float, float]:
    """The share of samples over the limit, and its bounds. Each bound is the wider of the exact
    Clopper-Pearson one and the one from the differences between segments.
    """
    from scipy import stats

    over = np.greater(samples, limit)
    hits, count = int(over.sum()), len(over)
    exact = stats.binomtest(hits, count).proportion_ci(2 * CONFIDENCE - 1)
    error = _segment_error(over)
    share = hits / count
    return share, max(0, min(exact.low, share - error)), min(1, max(exact.high, share + error))


def _segment_error(over: NDArray[np.bool_]) -> float:
    segments = np.array_split(over, min(SEGMENTS, len(over)))
    return half_width([float(segment.mean()) for segment in segments])


def half_width(values: Sequence[float]) -> float:
    """The half-width of Student's t interval for the mean of these values."""
    from scipy import stats

    if len(values) < 2:
        return float("inf")
    error = np.std(values, ddof=1) / np.sqrt(len(values))
    return float(stats.t.ppf(CONFIDENCE, len(values) - 1) * error)
