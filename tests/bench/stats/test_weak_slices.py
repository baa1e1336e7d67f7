"""A weak slice is pointed out, and one among many small ones isn't by chance."""

import numpy as np
import pytest
from scipy.stats import fisher_exact

from benchmarks.slices import ERROR_RATE, SCENES, simulate
from cabinbench.bench.stats.slices import FALSE_ALERTS, Contrast, clearly_worse


@pytest.mark.parametrize("scene", SCENES.values(), ids=SCENES)
def test_twenty_equal_slices_seldom_raise_an_alert(scene):
    _, ours, plain = simulate(scene, ERROR_RATE, 100)
    assert ours <= FALSE_ALERTS < 0.2 < plain


def test_a_weak_slice_among_twenty_is_found():
    assert simulate(SCENES["400 independent clips"], 0.7, 30)[0] > 0.85


def test_on_independent_clips_it_is_fishers_exact_test():
    is_inside = np.arange(50) < 10
    for errors in range(11):
        is_wrong = np.isin(np.arange(50), [*range(errors), *range(10, 16)])
        chance = fisher_exact([[errors, 10 - errors], [6, 34]], "greater").pvalue
        assert bool(clearly_worse([Contrast(is_wrong, is_inside, np.arange(50))])) == (
            chance < 0.05
        )


def test_one_bad_drive_is_not_a_weak_slice():
    source = np.repeat(np.arange(20), 30)
    assert clearly_worse([Contrast(source == 0, source < 4, source)]) == []
    assert clearly_worse([Contrast(source < 4, source < 4, source)]) == [0]
