"""On a simulated machine: 3% between processes, a slow drift, and 5% between calls."""

from collections import Counter
from contextlib import nullcontext

import numpy as np
import pytest

from cabinbench.bench.timing.interleaving import interleave
from cabinbench.bench.timing.regression import Margins, deadline_gate, gates_between
from cabinbench.bench.timing.results import ProcessSample, outcome_of
from cabinbench.runtime.backends.timing import Calls


class Machine:
    def __init__(self, seed):
        self.rng, self.now, self.turns = np.random.default_rng(seed), 0.0, []
        self._phase = self.rng.uniform(0, 7)

    def pace(self):
        return 1 + 0.05 * np.sin(self._phase + self.now / 10)


class Process:
    def __init__(self, machine, ms=4, stall=0, stalls=0.03, memory=100, name="A"):
        self._machine, self._stall, self._stalls, self._memory, self._name = (
            machine,
            stall,
            stalls,
            memory,
            name,
        )
        self._ms = ms * machine.rng.lognormal(0, 0.03)
        machine.now += 1

    def time(self, calls, seconds):
        rng = self._machine.rng
        times = self._ms * self._machine.pace() * rng.lognormal(0, 0.05, calls)
        times += self._stall * (rng.random(calls) < self._stalls)
        times = times[: max(1, np.searchsorted(times.cumsum(), 1000 * seconds))]
        self._machine.now += times.sum() / 1000
        self._machine.turns.append(self._name)
        return Calls(total=times.tolist())

    def make_sample(self, calls):
        return ProcessSample(cold_start=1, warm_up=[1], calls=calls, peak_memory_mb=self._memory)


def compared(seed, seconds=None, deadline=200, both=None, **candidate):
    machine, both = Machine(seed), both or {}

    def start_pair():
        return nullcontext(
            (Process(machine, **both), Process(machine, name="B", **both | candidate))
        )

    gates, _ = interleave(start_pair, Margins(), deadline, seconds, lambda: machine.now)
    return gates, machine


def failures(gates):
    return {gate.name for gate in gates if gate.outcome == "fail"}


def test_a_model_against_itself_passes_within_a_minute():
    runs = [compared(seed) for seed in range(40)]
    outcomes = Counter(outcome_of(gates) for gates, _ in runs)
    assert outcomes["fail"] == 0 and outcomes["pass"] >= 30
    assert max(machine.now for _, machine in runs) < 60


@pytest.mark.parametrize(
    ("change", "gate"),
    [({"ms": 4.6}, "median"), ({"stall": 5}, "tail"), ({"memory": 120}, "memory")],
)
def test_each_kind_of_regression_fails_its_own_gate(change, gate):
    assert sum(failures(compared(seed, **change)[0]) == {gate} for seed in range(20)) >= 19


def test_more_missed_deadlines_fail_though_the_percentiles_hardly_move():
    assert failures(compared(0, deadline=5.1, stall=1.2, stalls=0.1)[0]) == {"misses"}


def test_they_take_turns_and_neither_always_goes_first():
    assert "".join(compared(0)[1].turns).startswith("ABBA" * 12 + "AB" + "BAAB" * 12)


def test_a_slow_model_gets_its_pairs_unless_the_time_is_limited():
    assert outcome_of(compared(0, both={"ms": 100}, ms=200)[0]) == "fail"
    gates, machine = compared(0, seconds=20, both={"ms": 100})
    assert {gate.outcome for gate in gates} == {"inconclusive"}
    assert machine.now < 21


def test_a_slow_baseline_is_spared_and_the_candidate_is_not():
    runs = [compared(seed, both={"ms": 60}) for seed in range(40)]
    outcomes = Counter(outcome_of(gates) for gates, _ in runs)
    assert outcomes["fail"] == 0 and outcomes["pass"] >= 30
    assert all(gates[1].outcome == gates[3].outcome == "pass" for gates, _ in runs)
    turns = min((machine.turns for _, machine in runs), key=len)
    assert Counter(turns) == {"A": 4 * 5, "B": 4 * 25}


@pytest.mark.parametrize(("change", "gate"), [({"ms": 69}, "median"), ({"stall": 75}, "tail")])
def test_a_slow_models_regressions_fail_too(change, gate):
    found = [compared(seed, both={"ms": 60}, **change)[0] for seed in range(20)]
    assert sum(failures(gates) == {gate} for gates in found) >= 19
    assert "pass" not in map(outcome_of, found)


def test_a_slow_spell_of_a_spared_baseline_hides_no_stalls():
    for seed in range(20):
        machine = Machine(seed)
        old, new = (
            [p.make_sample(p.time(calls, 99)) for p in (Process(machine, 60, ms) for _ in "1234")]
            for calls, ms in ((50, 0), (250, 60))
        )
        old[0].calls.total[:20] = [130] * 20
        assert gates_between(old, new, Margins(), paired=True)[1].outcome == "inconclusive"


def test_a_short_baseline_with_no_miss_is_enough_only_in_a_pair():
    sides = [[1.0] * 50] * 4, [[1.0] * 250] * 4
    outcomes = [deadline_gate(*sides, 2, Margins(), paired=p).outcome for p in (True, False)]
    assert outcomes == ["pass", "inconclusive"]


def stored(seed, **candidate):
    machine, sides = Machine(seed), []
    for settings in ({}, candidate):
        processes = (Process(machine, **settings) for _ in range(8))
        sides.append([process.make_sample(process.time(500, 99)) for process in processes])
        machine.now += machine.rng.uniform(1e3, 1e5)
    return gates_between(*sides, Margins(median=15), paired=False)


def test_against_a_stored_result_drift_is_no_failure_and_stalls_are():
    assert not any(failures(stored(seed)) for seed in range(20))
    assert sum("tail" in failures(stored(seed, stall=5)) for seed in range(20)) >= 18


def test_stalls_fail_though_the_pace_swings_and_a_faster_median_does_not():
    def side(seed, swing, ms=4, stall=0):
        machine, blocks = Machine(seed), []
        for pace in machine.rng.lognormal(0, swing, 8):
            process = Process(machine, ms * pace, stall * pace)
            blocks.append(process.make_sample(process.time(500, 99)))
        return blocks

    def failed(*sides):
        return failures(gates_between(*sides, Margins(median=15), paired=False))

    assert sum(bool(failed(side(n, 0.3), side(99 + n, 0.3, stall=5))) for n in range(20)) >= 18
    assert not any("stalls" in failed(side(n, 0.3), side(99 + n, 0.3)) for n in range(10))
    assert not any(failed(side(n, 0.1), side(99 + n, 0.1, ms=2, stall=2.3)) for n in range(10))
