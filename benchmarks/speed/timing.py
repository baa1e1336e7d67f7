"""Timing rivals turn about, so that the machine's moods fall on all alike."""

import time
from collections.abc import Callable, Mapping
from operator import truediv
from statistics import geometric_mean, median
from typing import TypeVar

Name = TypeVar("Name")


def seconds_of(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def turn_about(
    rivals: Mapping[Name, Callable[[], object]], *, rounds: int, calls: int = 1
) -> dict[Name, float]:
    """Each one's median seconds a call, once every round is scaled to the usual round's pace."""
    times: dict[Name, list[float]] = {name: [] for name in rivals}
    for number in range(rounds):
        for name in list(rivals)[:: -1 if number % 2 else 1]:
            _let_threads_stop_spinning()
            times[name].append(median(seconds_of(rivals[name]) for _ in range(calls)))
    paces = [geometric_mean(one_round) for one_round in zip(*times.values(), strict=True)]
    return {
        name: median(paces) * median(map(truediv, found, paces)) for name, found in times.items()
    }


def _let_threads_stop_spinning() -> None:
    for _ in range(60):
        before = time.process_time()
        time.sleep(0.05)
        if time.process_time() - before < 0.005:
            return
