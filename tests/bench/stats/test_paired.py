from itertools import product

import numpy as np
import pytest
from scipy.stats import binomtest

from cabinbench.bench.stats.paired import chance_of_gain, is_clear_gain


def test_independent_clips_get_the_sign_test():
    gains = [1] * 12 + [-1] * 3 + [0] * 20
    expected = binomtest(12, 15, alternative="greater").pvalue
    assert chance_of_gain(gains, map(str, range(35))) == pytest.approx(expected)


def test_it_agrees_with_flipping_each_group():
    rng = np.random.default_rng(0)
    for _ in range(20):
        gains, groups = rng.integers(-2, 4, 30), rng.integers(0, 7, 30)
        totals = np.bincount(groups, gains, 7)
        flipped = np.array(list(product((-1, 1), repeat=7))) @ totals
        expected = np.mean(flipped >= totals.sum())
        assert chance_of_gain(gains, map(str, groups)) == pytest.approx(expected)


def test_few_groups_and_many_alternatives_leave_doubt():
    assert not is_clear_gain([1] * 90, "abc" * 30, tried=1)
    assert is_clear_gain([1] * 6, "abcdef", tried=3)
    assert not is_clear_gain([1] * 6, "abcdef", tried=4)
