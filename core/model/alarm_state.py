"""The one rule that turns a source's windows, raised or not, into an alarm going on and off."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cabinbench.core.model.description import ModelCard


class AlarmState:
    """One alarm of one source. Give it the windows in order.

    It starts at the last of `windows_in_a_row` windows that all raise it. It ends at the first
    window that doesn't, and that comes `hold_seconds` or more after the last one that did.

    `raised` is None for a window that couldn't see. That breaks a row, but can't end an alarm.
    """

    def __init__(self, windows_in_a_row: int = 1, hold_seconds: float = 0) -> None:
        self._needed, self._hold = windows_in_a_row, hold_seconds
        self._in_a_row = 0
        self._last_raised: float | None = None

    @classmethod
    def of(cls, card: ModelCard, alarm: str) -> "AlarmState":
        return cls(card.windows_to_confirm(alarm), card.hold_seconds or 0)

    @property
    def is_on(self) -> bool:
        return self._last_raised is not None

    def update(self, time: float, raised: bool | None) -> bool:
        """Take one window, and return whether it turned the alarm on or off."""
        return self.update_many([time], raised) is not None

    def update_many(self, times: Sequence[float] | NDArray[Any], raised: bool | None) -> int | None:
        """Take windows that all agree. Returns the index of the one that turned it on or off."""
        last = self._last_raised
        if raised:
            missing = self._needed - self._in_a_row
            self._in_a_row += len(times)
            if last is None and missing > len(times):
                return None
            self._last_raised = float(times[-1])
            return missing - 1 if last is None else None
        self._in_a_row = 0
        if raised is None or last is None:
            return None
        ending = bisect_left(times, self._hold, key=lambda time: round(float(time) - last, 6))
        if ending == len(times):
            return None
        self._last_raised = None
        return ending


def alarm_spans(
    state: AlarmState, times: NDArray[Any], raised: NDArray[np.bool_], faulty: NDArray[np.bool_]
) -> list[tuple[int, int | None]]:
    """The indices of the windows at which each alarm starts and ends, from a fresh `state`.

    The last one's end is None if it is still on. A faulty window can raise the alarm, in case the
    fault is false, and otherwise couldn't see. The time taken follows the changes of `raised`.
    """
    kinds = np.where(raised, 1, 2 * faulty)
    edges = np.flatnonzero(np.diff(kinds, prepend=-1, append=-1)).tolist()
    changes = [
        first + at
        for first, after in pairwise(edges)
        if (at := state.update_many(times[first:after], (False, True, None)[kinds[first]]))
        is not None
    ]
    return list(zip(changes[::2], [*changes[1::2], None], strict=False))
