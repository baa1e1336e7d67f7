"""95% intervals that resample groups of clips, since clips of one source move together.

The method is the Bayesian bootstrap with one more group of average size, which goes wholly
against the bound being found. So the interval never shrinks to a point when all clips agree,
and for a rate over independent clips it is the exact Clopper-Pearson interval.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cabinbench.bench.runs.results import Interval

FEW_GROUPS = 20
"""With fewer sources than this, a report warns that its intervals are wide."""
Floats = NDArray[np.float64]
_DRAWS, _DRAWS_AT_ONCE = 10_000, 250


def rate_interval(hits: Sequence[bool], groups: Sequence[str]) -> Interval:
    """The interval of the share of clips that are hits. `groups` names each clip's source."""
    return _mean_interval(tuple(hits), tuple(groups), lowest=0)


def difference_interval(
    first: Sequence[bool], second: Sequence[bool], groups: Sequence[str]
) -> Interval:
    """The interval of the first rate less the second, where both are of the same clips."""
    gains = np.subtract(first, second, dtype=np.float64)
    return _mean_interval(tuple(gains), tuple(groups), lowest=-1)


@lru_cache(maxsize=256)  # the points of a curve often have the same verdicts
def _mean_interval(values: tuple[float, ...], groups: tuple[str, ...], lowest: float) -> Interval:
    """The interval of the mean of `values`, each of which lies between `lowest` and 1."""
    counts = sparse.csr_matrix(np.column_stack([values, np.ones(len(values))]))
    worst, best = np.array([lowest, 1.0]), np.array([1.0, 1.0])
    return _bootstrap(counts, groups, lambda totals: totals[:, 0] / totals[:, 1], worst, best)


def sources_needed(value: float, interval: Interval, bound: float, sources: int) -> int | None:
    """About how many more sources would leave `bound` outside the interval, if they gave the
    same `value`. None if no practical number would.
    """
    from scipy.special import betaincinv

    end = interval[0] if bound < value else interval[1]
    if bound > value:  # mirrored, so that it is the lower end that has to rise
        value, bound, end = 1 - value, 1 - bound, 1 - end
    counts = np.geomspace(0.1, 1e6, 2000)
    lower_ends = betaincinv(value * counts, (1 - value) * counts + 1, 0.025)
    if not lower_ends[-1] > bound:
        return None
    # The independent clips that the interval is now worth, and those that it has to be worth.
    now, needed = np.interp([end, bound], lower_ends, counts)
    return max(1, round(sources * (needed / now - 1)))


def weighted_f1(truth: Sequence[int], predicted: Sequence[int]) -> float:
    """The mean of each class's F1, weighted by the number of clips that have its label."""
    return float(_f1(np.asarray(_f1_counts(truth, predicted).sum(axis=0)))[0])


def f1_interval(truth: Sequence[int], predicted: Sequence[int], groups: Sequence[str]) -> Interval:
    return _f1_interval(tuple(truth), tuple(predicted), tuple(groups))


@lru_cache(maxsize=256)
def _f1_interval(
    truth: tuple[int, ...], predicted: tuple[int, ...], groups: tuple[str, ...]
) -> Interval:
    counts = _f1_counts(truth, predicted)
    shares = np.bincount(truth, minlength=counts.shape[1] // 3) / len(truth)
    worst, best = np.concatenate([0 * shares, shares, shares]), np.tile(shares, 3)
    return _bootstrap(counts, groups, _f1, worst, best)


def _f1_counts(truth: Sequence[int], predicted: Sequence[int]) -> sparse.csr_matrix:
    """A row for each clip, with three blocks of one column a class: true positive, label and
    prediction.
    """
    one_hot = sparse.identity(max(*truth, *predicted) + 1, format="csr")
    labelled, called = one_hot[list(truth)], one_hot[list(predicted)]
    return sparse.hstack([labelled.multiply(called), labelled, called], format="csr")


def _f1(totals: Floats) -> Floats:
    """The weighted F1 of each row of summed `_f1_counts`."""
    true_positives, support, called = np.split(totals, 3, axis=1)
    by_class = 2 * true_positives / np.maximum(support + called, 1e-300)
    scores: Floats = (by_class * support).sum(axis=1) / support.sum(axis=1)
    return scores


def _bootstrap(
    counts: sparse.csr_matrix,
    groups: Sequence[str],
    statistic: Callable[[Floats], Floats],
    worst: Floats,
    best: Floats,
) -> Interval:
    """The interval of `statistic`, which maps each row of summed `counts` to a figure.

    `counts` has a row for each clip. `worst` and `best` are the rows of a clip that would lower
    and raise the figure most.
    """
    names, group_of = np.unique(groups, return_inverse=True)
    by_group = sparse.identity(len(names), format="csr")[group_of].T @ counts
    rng = np.random.default_rng(0)
    lows, highs = [], []
    for _ in range(_DRAWS // _DRAWS_AT_ONCE):
        totals = rng.standard_exponential((_DRAWS_AT_ONCE, len(names))) @ by_group
        added = rng.standard_exponential((_DRAWS_AT_ONCE, 1)) * len(groups) / len(names)
        lows.append(statistic(totals + added * worst))
        highs.append(statistic(totals + added * best))
    low, high = np.quantile(lows, 0.025), np.quantile(highs, 0.975)
    return round(float(low), 6), round(float(high), 6)
