"""Comparing two models by timing them in turns, in pair after pair of fresh processes."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from statistics import median

from cabinbench.bench.timing.regression import (
    CALLS_A_TURN,
    CALLS_FOR_TAIL,
    TURNS_APART,
    Margins,
    deadline_gate,
    gates_between,
    may_pass_early,
)
from cabinbench.bench.timing.results import Gate, ProcessSample, call_times, outcome_of
from cabinbench.bench.timing.target import TimingProcess, TimingTarget
from cabinbench.core.text import counted
from cabinbench.runtime.backends.timing import Calls

USUAL_SECONDS, USUAL_CALLS = 50, 1900
_SLOW_MS = 12.5  # a call; a faster baseline costs too little to be worth sparing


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
    of pairs. With no `seconds`, even a slow baseline makes `USUAL_CALLS`.
    """
    began, before, after = clock(), list[ProcessSample](), list[ProcessSample]()
    until = float("inf") if seconds is None else began + seconds
    while True:
        may_spare = may_pass_early(before, after, margins.tail)
        with start_pair() as pair:
            old, new = _take_turns(pair, len(before), lambda: until - clock(), may_spare=may_spare)
            before.append(pair[0].make_sample(old))
            after.append(pair[1].make_sample(new))
        gates, pairs = gates_between(before, after, margins, paired=True), len(before)
        times = call_times(before), call_times(after)
        if deadline_ms is not None:
            gates.append(deadline_gate(*times, deadline_ms, margins, paired=True))
        no_time = (clock() - began) * (1 + 1 / pairs) > (seconds or USUAL_SECONDS)
        has_had_its_calls = seconds or sum(map(len, times[0])) >= USUAL_CALLS
        if outcome_of(gates) != "inconclusive" or (no_time and has_had_its_calls):
            return gates, pairs


def _take_turns(
    pair: ProcessPair, number: int, seconds_left: Callable[[], float], *, may_spare: bool
) -> tuple[Calls, Calls]:
    """The order is A B B A, and the next pair starts with B, so a drift falls on both alike.

    With `may_spare`, a slow baseline sits out most turns. The candidate never does, since each of
    its calls is a chance to see a stall.
    """
    found, apart = (Calls(), Calls()), 1
    for turn in range(CALLS_FOR_TAIL // CALLS_A_TURN):
        both = (0, 1) if (number + turn // apart) % 2 == 0 else (1, 0)
        for side in (1,) if turn % apart else both:
            found[side].extend(pair[side].time(CALLS_A_TURN, seconds_left()))
        if seconds_left() < 0:
            break
        if may_spare and turn == 0 and median(found[0].total) > _SLOW_MS:
            apart = TURNS_APART
    return found
