"""Whether one of two ways of judging the same clips is clearly better."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

ALPHA = 0.05


def chance_of_gain(gains: Iterable[int], groups: Iterable[str]) -> float:
    """The exact one-sided p-value of a sign-flip test on each clip's gain.

    Clips of one group aren't independent, so a group's gains are flipped together.
    """
    totals: Counter[str] = Counter()
    for gain, group in zip(gains, groups, strict=True):
        totals[group] += int(gain)
    chances = np.ones(1)  # of each sum of the totals that come out positive
    for size in filter(None, map(abs, totals.values())):
        chances = (np.pad(chances, (0, size)) + np.pad(chances, (size, 0))) / 2
    return float(chances[sum(total for total in totals.values() if total > 0) :].sum())


def is_clear_gain(gains: Iterable[int], groups: Iterable[str], *, tried: int) -> bool:
    """Whether luck can't explain it, given that `tried` alternatives each had a chance."""
    return chance_of_gain(gains, groups) * tried <= ALPHA
