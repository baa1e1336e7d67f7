import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import f1_score

from cabinbench.bench.stats.intervals import f1_interval, rate_interval, weighted_f1


def test_weighted_f1_is_scikit_learns_and_lies_in_its_interval():
    rng = np.random.default_rng(0)
    for _ in range(40):
        count, classes = rng.integers(1, 40), rng.integers(2, 6)
        truth, predicted = rng.integers(0, classes, (2, count)).tolist()
        expected = f1_score(truth, predicted, average="weighted", zero_division=0)
        assert weighted_f1(truth, predicted) == pytest.approx(expected)
        low, high = f1_interval(truth, predicted, list(map(str, rng.integers(0, 9, count))))
        assert 0 <= low <= expected <= high <= 1


@pytest.mark.parametrize(("hits", "count"), [(0, 10), (3, 10), (34, 49), (34, 34), (1, 1)])
def test_independent_clips_get_the_exact_binomial_interval(hits, count):
    interval = rate_interval([n < hits for n in range(count)], [str(n) for n in range(count)])
    assert interval == pytest.approx(binomtest(hits, count).proportion_ci(), abs=0.012)


def test_copies_of_a_clip_add_no_certainty():
    hits, groups = [True, True, False, True], list("abcd")
    assert rate_interval(hits * 25, groups * 25) == pytest.approx(rate_interval(hits, groups))


def test_the_interval_covers_the_truth_when_groups_differ():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(100):
        groups = np.repeat(np.arange(7), rng.integers(2, 12, 7))
        hits = rng.random(len(groups)) < rng.beta(0.8, 0.2, 7)[groups]
        low, high = rate_interval(hits.tolist(), list(map(str, groups)))
        covered += low <= 0.8 <= high
    assert covered >= 95
