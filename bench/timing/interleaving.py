"""Timing two models turn about, in pair after pair of fresh processes."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from cabinbench.bench.timing.regression import (
    CALLS_A_TURN,
    CALLS_FOR_TAIL,
    Margins,
    deadline_gate,
    gates_between,
)
from cabinbench.bench.timing.results import Block, Calls, Gate, outcome_of

USUAL_SECONDS, USUAL_PAIRS = 50, 8


class Runner(Protocol):
    """A process with one model loaded and warm."""

    def time(self, calls: int, seconds: float) -> Calls: ...

    def block(self, calls: Calls) -> Block: ...


StartPair = Callable[[], AbstractContextManager[tuple[Runner, Runner]]]


def interleave(
    start_pair: StartPair,
    margins: Margins,
    deadline_ms: float | None,
    seconds: float | None,
    clock: Callable[[], float] = time.monotonic,
) -> tuple[list[Gate], int]:
    """Until the answer is clear or the time is spent. Returns the gates, and how many pairs ran.

    With no `seconds`, a slow model still gets `USUAL_PAIRS`.
    """
    began, blocks = clock(), (list[Block](), list[Block]())
    until = float("inf") if seconds is None else began + seconds
    while True:
        with start_pair() as runners:
            for side, block in zip(
                blocks, _one_pair(runners, len(blocks[0]), until, clock), strict=True
            ):
                side.append(block)
        gates, pairs, spent = (
            gates_between(*blocks, margins, paired=True),
            len(blocks[0]),
            clock() - began,
        )
        if deadline_ms is not None:
            before, after = ([block.calls.total for block in side] for side in blocks)
            gates.append(deadline_gate(before, after, deadline_ms, margins, paired=True))
        no_time = spent * (1 + 1 / pairs) > (USUAL_SECONDS if seconds is None else seconds)
        if outcome_of(gates) != "inconclusive" or (no_time and (seconds or pairs >= USUAL_PAIRS)):
            return gates, pairs


def _one_pair(
    runners: tuple[Runner, Runner], number: int, until: float, clock: Callable[[], float]
) -> list[Block]:
    """A B B A, and the next pair starts with B."""
    found = (Calls(), Calls())
    for turn in range(CALLS_FOR_TAIL // CALLS_A_TURN):
        for side in (0, 1) if (number + turn) % 2 == 0 else (1, 0):
            found[side].extend(runners[side].time(CALLS_A_TURN, until - clock()))
        if clock() > until:
            break
    return [runner.block(calls) for runner, calls in zip(runners, found, strict=True)]
