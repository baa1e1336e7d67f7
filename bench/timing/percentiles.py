"""Percentiles with bounds, from samples in the order that they were taken."""

from collections.abc import Sequence

import numpy as np

from cabinbench.bench.timing.results import Percentile, Spread

CONFIDENCE = 0.99
_STRETCHES = 10


def spread_of(samples: Sequence[float]) -> Spread:
    p50, p90, p99 = (percentile(samples, share) for share in (0.5, 0.9, 0.99))
    return Spread(samples=len(samples), p50=p50, p90=p90, p99=p99, max=max(samples))


def percentile(samples: Sequence[float], share: float) -> Percentile | None:
    """None with too few samples for an upper bound: 459 for p99, 44 for p90 and 7 for p50."""
    from scipy import stats

    count, ordered = len(samples), np.sort(samples)
    if share**count > 1 - CONFIDENCE:
        return None
    value = float(np.quantile(ordered, share, method="higher"))
    low, high = stats.binom.ppf([1 - CONFIDENCE, CONFIDENCE], count, share) - [1, 0]
    # Slow calls come in runs, and then the ranks are less sure than for independent samples.
    over = np.array_split(np.greater(samples, value), min(_STRETCHES, count))
    reach = count * half_width([float(part.mean()) for part in over])
    low, high = min(low, share * count - reach), max(high, share * count + reach - 1)
    ranks = np.clip([np.floor(low), np.ceil(high)], 0, count - 1).astype(int)
    return Percentile(value=value, low=ordered[ranks[0]], high=ordered[ranks[1]])


def share_over(samples: Sequence[float], limit: float) -> tuple[float, float, float]:
    """The share, and its bounds: the wider of Clopper and Pearson's and that between stretches."""
    from scipy import stats

    over = np.greater(samples, limit)
    hits, count = int(over.sum()), len(over)
    exact = stats.binomtest(hits, count).proportion_ci(2 * CONFIDENCE - 1)
    parts = np.array_split(over, min(_STRETCHES, count))
    reach = half_width([float(part.mean()) for part in parts])
    share = hits / count
    return share, max(0, min(exact.low, share - reach)), min(1, max(exact.high, share + reach))


def half_width(values: Sequence[float]) -> float:
    """Student's, for their mean."""
    from scipy import stats

    if len(values) < 2:
        return float("inf")
    error = np.std(values, ddof=1) / np.sqrt(len(values))
    return float(stats.t.ppf(CONFIDENCE, len(values) - 1) * error)
