import pytest

from cabinbench.bench.timing.latency import measure_latency
from tests.support import FunctionEngine, grey


def timed(seconds_of_call):
    now = 0.0

    def work(clip):
        nonlocal now
        now += seconds_of_call(len(engine.seen))
        return 0

    engine = FunctionEngine(work)
    return measure_latency(engine, [grey(0)], clock=lambda: now)


def test_warm_up_is_left_out_and_stalls_show_in_the_tail():
    latency = timed(lambda call: 9.0 if call <= 5 else 0.050 if call % 50 == 0 else 0.002)
    assert (latency.p50, latency.p99, latency.max) == pytest.approx((2, 50, 50))
    assert latency.samples == 500


def test_a_slow_engine_gets_fewer_calls_and_no_p99_from_too_few():
    assert (timed(lambda call: 0.5).samples, timed(lambda call: 0.5).p99) == (100, 500)
    assert (timed(lambda call: 5).samples, timed(lambda call: 5).p99) == (25, None)
