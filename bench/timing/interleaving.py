"""Comparing two models by timing them in turns, in pair after pair of fresh processes."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from cabinbench.bench.timing.regression import (
    CALLS_A_TURN,
    CALLS_FOR_TAIL,
    Margins,
    deadline_gate,
    gates_between,
)
from cabinbench.bench.timing.results import Gate, ProcessSample, call_times, outcome_of
from cabinbench.bench.timing.target import TimingProcess, TimingTarget
from cabinbench.core.text import counted
from cabinbench.runtime.backends.timing import Calls

USUAL_SECONDS, USUAL_PAIRS = 50, 8


ProcessPair = tuple[TimingProcess, TimingProcess]


def compare_targets(
    old: TimingTarget, new: TimingTarget, margins: Margins, seconds: float | None
) -> tuple[list[Gate], str]:
    """Return the gates, and a sentence on how they were measured."""

    @contextmanager
    def start_pair() -> Iterator[ProcessPair]:
        with TimingProcess(old) as first, TimingProcess(new) as second:
            first.warm_up()
            second.warm_up()
            yield first, second

    for _ in new.progress([new], "Timing both"):
        gates, pairs = interleave(start_pair, margins, new.profile.budgets.latency_ms, seconds)
    engines = f"{new.engine.name} against {old.engine.name} on {new.engine.device}"
    return gates, f"{engines}, turn about in {counted(pairs, 'pair')} of fresh processes."


def interleave(
    start_pair: Callable[[], AbstractContextManager[ProcessPair]],
    margins: Margins,
    deadline_ms: float | None,
    seconds: float | None,
    clock: Callable[[], float] = time.monotonic,
) -> tuple[list[Gate], int]:
    """Time pairs until the answer is clear or the time is spent. Return the gates, and the number
    of pairs. With no `seconds`, even a slow model gets `USUAL_PAIRS`.
    """
    began, before, after = clock(), list[ProcessSample](), list[ProcessSample]()
    until = float("inf") if seconds is None else began + seconds
    while True:
        with start_pair() as pair:
            old, new = _take_turns(pair, len(before), lambda: until - clock())
            before.append(pair[0].make_sample(old))
            after.append(pair[1].make_sample(new))
        gates, pairs = gates_between(before, after, margins, paired=True), len(before)
        if deadline_ms is not None:
            times = call_times(before), call_times(after)
            gates.append(deadline_gate(*times, deadline_ms, margins, paired=True))
        no_time = (clock() - began) * (1 + 1 / pairs) > (seconds or USUAL_SECONDS)
        if outcome_of(gates) != "inconclusive" or (no_time and (seconds or pairs >= USUAL_PAIRS)):
            return gates, pairs


def _take_turns(
    pair: ProcessPair, number: int, seconds_left: Callable[[], float]
) -> tuple[Calls, Calls]:
    """The order is A B B A, and the next pair starts with B, so a drift falls on both alike."""
    found = (Calls(), Calls())
    for turn in range(CALLS_FOR_TAIL // CALLS_A_TURN):
        for side in (0, 1) if (number + turn) % 2 == 0 else (1, 0):
            found[side].extend(pair[side].time(CALLS_A_TURN, seconds_left()))
        if seconds_left() < 0:
            break
    return found
