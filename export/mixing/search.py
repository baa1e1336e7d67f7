"""Finding the fewest layers that must stay in float32."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence

import numpy as np

from cabinbench.core.model.source_section import Precision
from cabinbench.export.mixing.trials import Deviation, Trials

TIE = 0.1
"""A margin under this is a toss-up, 52% against 48%. Any rounding may change its verdict."""


class AgreementTest:
    """Whether a choice of layers meets the stated agreement on the clips at `rows`, and would pass
    the export's own check on all the clips.
    """

    def __init__(
        self, trials: Trials, rows: Sequence[int], precision: Precision, max_error: float
    ) -> None:
        self._trials, self._precision, self._max_error = trials, precision, max_error
        self.worst_first = list(rows)
        self._others = sorted(set(range(len(trials.clips))) - set(rows))
        self._measured: dict[frozenset[str], dict[int, Deviation]] = {}

    def measure(self, keep: Collection[str]) -> list[Deviation]:
        """The deviation on every judged clip."""
        found = self._run(keep, stop_early=False)
        self.worst_first.sort(key=lambda row: -found[row].error)
        return [found[row] for row in self.worst_first]

    def is_met(self, keep: Collection[str]) -> bool:
        found = self._run(keep, stop_early=True)
        if len(found) < len(self._trials.clips) or any(map(self._breaks, found, found.values())):
            return False
        return not self.fault(keep)

    def fault(self, keep: Collection[str]) -> str | None:
        """How it fails to follow its source at all, if it does."""
        found = self._run(keep, stop_early=False)
        logits = np.stack([found[row].logits for row in sorted(found)])
        return self._trials.fidelity.fault(logits, self._precision)

    def _breaks(self, row: int, found: Deviation) -> bool:
        is_off = found.error > self._max_error or (found.crossed or 0) >= TIE
        return is_off and row not in self._others

    def _run(self, keep: Collection[str], *, stop_early: bool) -> dict[int, Deviation]:
        if known := self._measured.get(frozenset(keep)):
            return known
        rows, found = [*self.worst_first, *self._others], {}
        for deviation, row in zip(self._trials.run(keep, rows), rows, strict=True):
            found[row] = deviation
            if stop_early and self._breaks(row, deviation):
                # It goes first from now on, so most bad choices cost a single clip.
                self.worst_first.insert(0, self.worst_first.pop(self.worst_first.index(row)))
                return found
        self._measured[frozenset(keep)] = found
        return found


def fewest_needed(ranked: Sequence[str], is_enough: Callable[[set[str]], bool]) -> set[str]:
    """Take layers from the top of `ranked` until they are enough, and then give back each that
    the others can do without. All of them together are taken to be enough.
    """
    count = bisect_left(range(len(ranked)), True, key=lambda n: is_enough(set(ranked[:n])))
    kept = set(ranked[:count])

    def give_back(some: Sequence[str]) -> None:
        if is_enough(kept.difference(some)):
            kept.difference_update(some)
        elif some[1:]:
            give_back(some[len(some) // 2 :])
            give_back(some[: len(some) // 2])

    give_back(ranked[:count])
    return kept
