"""Reading a source's timestamps: when each frame was due, and which never came."""

import math
from collections import deque
from fractions import Fraction
from statistics import fmean, median

_DRIFT = 200e-6  # how much slower than ours a camera's clock may run
_LONGEST_GAP = 0.5  # seconds, or three frames if that is more
_ROUNDING = 0.001  # seconds; many containers count in milliseconds


class SourceClock:
    """Turns a source's timestamps into our own clock's times.

    The frame that arrived soonest after its timestamp sets the offset between the two clocks.
    """

    def __init__(self) -> None:
        self._offset, self._arrived = math.inf, 0.0

    def note(self, time: Fraction, arrived: float) -> None:
        self._offset = min(self._offset + _DRIFT * (arrived - self._arrived), arrived - time)
        self._arrived = arrived

    def due(self, time: Fraction) -> float:
        """When a frame with this timestamp should have arrived, by `time.monotonic`."""
        return self._offset + float(time)


class FrameCadence:
    """Learns a live source's usual time between frames, to tell when some are missing."""

    def __init__(self) -> None:
        self.last: Fraction | None = None
        self._gaps: deque[float] = deque(maxlen=15)

    def breaks_at(self, time: Fraction) -> bool:
        """Whether too much is missing before `time` for a window to span it."""
        longest = max(_LONGEST_GAP, 3 * median(self._gaps)) if self._gaps else 4 * _LONGEST_GAP
        return self.last is not None and not -_LONGEST_GAP < time - self.last <= longest

    def missing_before(self, time: Fraction) -> int:
        """How many frames should have come between the last one and `time`."""
        if self.last is None or len(self._gaps) < 3:
            return 0
        middle = median(self._gaps)
        usual = fmean(gap for gap in self._gaps if gap < 1.7 * middle)
        # Not at a half, so that jitter in the timestamps isn't taken for a lost frame.
        return max(0, int(float(time - self.last) / usual + 0.3) - 1)

    def soonest_next(self) -> Fraction:
        """The earliest timestamp that the next frame can have, going by the last few.

        Where timestamps jitter by more than their rounding, it allows for twice as much again.
        """
        assert self.last is not None
        if len(self._gaps) < 3:
            return self.last
        shortest = min(self._gaps)
        jitter = max(0, median(self._gaps) - shortest - _ROUNDING)
        return self.last + Fraction(max(0, int((shortest - 2 * jitter) * 1e6) - 1), 10**6)

    def note(self, time: Fraction) -> None:
        if self.last is not None and time > self.last:
            self._gaps.append(float(time - self.last))
        self.last = time
