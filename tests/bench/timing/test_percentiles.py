from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
from scipy import stats

from cabinbench.bench.timing import child
from cabinbench.bench.timing.percentiles import percentile, share_over
from cabinbench.engines.engine import Engine
from cabinbench.runtime.backends.timing import CallTimer
from tests.support import CARD, FunctionEngine, grey


@pytest.mark.parametrize(("share", "needed"), [(0.5, 7), (0.9, 44), (0.95, 90), (0.99, 459)])
def test_no_percentile_without_the_samples_to_bound_it(share, needed):
    samples = np.random.default_rng(0).permutation(needed).tolist()
    assert percentile(samples[1:], share) is None
    assert percentile(samples, share).high == needed - 1


@pytest.mark.parametrize("run_length", [1, 20])
def test_the_bounds_hold_the_true_value_even_when_samples_come_in_runs(run_length):
    rng, true = np.random.default_rng(0), stats.expon.ppf(0.9)
    found = [
        percentile(rng.exponential(size=2000 // run_length).repeat(run_length), 0.9)
        for _ in range(200)
    ]
    assert sum(p.low <= true <= p.high for p in found) >= 188
    assert np.median([p.high - p.low for p in found]) < 0.5 * run_length**0.5


def test_a_clean_run_shows_p99_only_from_459_samples():
    assert share_over([1] * 458, 2)[2] > 0.01 > share_over([1] * 459, 2)[2]


def test_misses_in_one_burst_prove_less_than_as_many_spread_out():
    burst, spread = [9] * 40 + [1] * 960, ([9] + [1] * 24) * 40
    assert share_over(burst, 2)[1] == 0 < 0.02 < share_over(spread, 2)[1]


def test_calls_go_round_the_clips_until_the_count_or_the_time_is_out(monkeypatch):
    now = [0.0]

    def lead(clip):
        now[0] += clip.max() / 1000
        return 0

    engine = FunctionEngine(lead)
    engine.stage_ms = {"defence": 1.0}
    monkeypatch.setattr(child, "CallTimer", partial(CallTimer, clock=lambda: now[0]))
    metered = child.MeteredEngine(lambda **_: nullcontext(Engine(engine, CARD)), False)
    with metered.open():
        metered.use_clips(np.stack([grey(n) for n in (2, 3, 5)]))
        calls = metered.time(4, 99, batch=1)
        assert calls.total == pytest.approx([2, 3, 5, 2])
        assert calls.stages == {"defence": [1] * 4, "compute": pytest.approx([1, 2, 4, 1])}
        assert metered.time(99, 0.009, batch=2).total == pytest.approx([8, 5])
