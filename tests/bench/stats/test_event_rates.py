import math

import numpy as np
import pytest

from benchmarks.drive_intervals import SPREADS, coverage
from cabinbench.bench.stats.event_rates import event_rate_interval, median_interval


@pytest.mark.parametrize("drives", [3, 10, 50])
@pytest.mark.parametrize(
    "spread", ["gamma, shape 0.3", "gamma, shape 0.1", "log-normal, sigma 1.5"]
)
def test_the_interval_holds_the_rate_where_poissons_does_not(spread, drives):
    ours, poisson = coverage(SPREADS[spread], drives, rate=5, fleets=300)
    assert ours >= 0.95
    assert poisson < 0.6


def test_it_narrows_with_more_drives_and_not_with_longer_ones():
    assert event_rate_interval([0] * 100, [1] * 100)[1] < 0.06
    assert event_rate_interval([2] * 1000, [1] * 1000) == pytest.approx((1.7, 2.4), abs=0.05)
    assert event_rate_interval([200] * 10, [100] * 10)[1] > 20
    assert event_rate_interval([2000, 0], [1000, 0.01])[1] > 1e5


def test_for_independent_values_the_median_has_its_textbook_interval():
    """Of 20 values, the 6th and the 15th."""
    values = np.arange(1.0, 21).tolist()
    assert median_interval(values, list(map(str, values))) == (6, 15)
    assert median_interval(values, ["one car"] * 20) == (-math.inf, math.inf)
