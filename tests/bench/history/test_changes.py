"""Steps and creep in series whose truth is known."""

import numpy as np
import pytest

from cabinbench.bench.history.changes import Change, find_trend

PLACES = np.arange(30)


def noisy(seed, size=0.02):
    return np.random.default_rng(seed).normal(0, size, len(PLACES))


def changes_in(values):
    return list(find_trend(values, 0.01).changes)


def test_a_step_is_found_where_it_was_planted():
    found = 0
    for seed in range(100):
        start = 4 + seed % 23
        changes = changes_in(noisy(seed) + 0.1 * (start <= PLACES))
        found += [(c.kind, abs(c.start - start) <= 1) for c in changes] == [("step", True)]
    assert found >= 95


def test_noise_with_spikes_is_no_change():
    def spikes(seed):
        return 0.3 * (np.random.default_rng(seed).permutation(PLACES - 1) == 0) * (PLACES < 29)

    assert sum(bool(changes_in(noisy(seed) + spikes(seed))) for seed in range(200)) <= 2


@pytest.mark.parametrize("start", [1, 12])
def test_a_creep_is_not_a_staircase(start):
    ((kind, index),) = changes_in(noisy(0, 0.005) + 0.01 * np.maximum(0, PLACES - start + 1))
    assert kind == "creep" and abs(index - start) <= 2


def test_a_slow_stretch_has_a_start_and_an_end():
    values = noisy(1) + 0.2 * ((PLACES >= 10) & (PLACES < 14))
    assert changes_in(values) == [Change("step", 10), Change("step", 14)]


def test_the_last_value_alone_is_a_step_only_if_no_spike_was_like_it():
    values = noisy(2, 0.005) + 0.3 * (PLACES == 29)
    assert changes_in(values) == [Change("step", 29)]
    assert changes_in(values + 0.3 * (PLACES == 7)) == []


@pytest.mark.parametrize("count", range(1, 8))
def test_a_few_equal_values_have_no_change(count):
    trend = find_trend(np.full(count, 2.0), 0.01)
    assert not trend.changes and trend.fitted == pytest.approx(2)
