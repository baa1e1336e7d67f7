"""Timing rivals turn about, so that the machine's moods fall on all alike."""

import time
from collections.abc import Callable, Mapping
from statistics import median
from typing import TypeVar

Name = TypeVar("Name")
_SETTLE = 0.25  # seconds, for a rival's threads to stop spinning


def seconds_of(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def turn_about(
    rivals: Mapping[Name, Callable[[], object]], *, rounds: int, calls: int = 1
) -> dict[Name, float]:
    """Each one's median seconds a call."""
    times: dict[Name, list[float]] = {name: [] for name in rivals}
    for number in range(rounds):
        for name in list(rivals)[:: -1 if number % 2 else 1]:
            time.sleep(_SETTLE)
            times[name].append(median(seconds_of(rivals[name]) for _ in range(calls)))
    return {name: median(found) for name, found in times.items()}
