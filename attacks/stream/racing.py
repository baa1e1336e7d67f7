"""Finding the overlay that does best on many windows, without scoring most rivals on many."""

from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np

from cabinbench.attacks.stream.base import TimedClip

Candidate = TypeVar("Candidate")

_FIRST_CHECK = 4  # windows; each later check has twice as many
_EASY_WINDOW = 0.1  # its weight, where a window's loss is near 0


class Race(Generic[Candidate]):
    """Keeps the `best` on some windows. A rival is dropped as soon as it falls behind."""

    def __init__(
        self,
        best: Candidate,
        windows: list[TimedClip],
        loss: Callable[[Candidate, TimedClip], float],
        rng: np.random.Generator,
    ) -> None:
        self.best, self._windows, self._loss, self._rng = best, windows, loss, rng
        self._losses = np.array([loss(best, window) for window in windows])
        self.queries = len(windows)

    def challenge(self, rival: Candidate) -> None:
        """It takes at most a query for each window. Those with a high loss tend to go first."""
        weights, losses = self._losses + _EASY_WINDOW, self._losses.copy()
        order = self._rng.choice(len(losses), len(losses), replace=False, p=weights / weights.sum())
        check = _FIRST_CHECK
        for count, index in enumerate(order, 1):
            losses[index] = self._loss(rival, self._windows[index])
            self.queries += 1
            if count in (check, len(order)):
                if not losses.sum() < self._losses.sum():
                    return
                check *= 2
        self.best, self._losses = rival, losses
