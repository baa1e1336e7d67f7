"""Placing a pipeline's messages in the stream that we sent, with no clock but ours."""

import time
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean, median
from typing import NamedTuple

from cabinbench.bench.streams.pipeline_messages import Said
from cabinbench.runtime.replay.playlist import FrameInfo

_EXACT, _ROUNDED = 2e-5, 1.02e-3  # seconds; the second is for a stamp in whole milliseconds
_MOSTLY = 0.9


class Placed(NamedTuple):
    """A message in the stream's own seconds."""

    seen: float
    """The middle of the newest frame that it can be about."""
    known: float
    """When it reached us."""
    raised: bool | None
    latency: float | None
    frames: float | None


class SentFrames:
    """When each frame went out, and with which stamp. It takes 32 bytes a frame."""

    def __init__(self) -> None:
        self._times, self._middles, self._sent = array("d"), array("d"), array("d")
        self._stamps = array("d")

    def __len__(self) -> int:
        return len(self._sent)

    def note_sending(self, info: FrameInfo) -> None:
        self._times.append(float(info.time))
        self._middles.append(float(info.time + info.length / 2))
        self._sent.append(time.monotonic())

    def note_stamp(self, nanoseconds: object) -> None:
        if type(nanoseconds) is int:
            self._stamps.append(nanoseconds / 1e9)

    @property
    def reached(self) -> float:
        """The second of the latest frame."""
        return self._times[-1] if self._times else 0

    def second_at(self, moment: float) -> float:
        """The stream's second at a moment of `time.monotonic`."""
        index = self._on_screen(moment)
        return self._times[index] + moment - self._sent[index]

    def place(self, said: Said, *, by_stamp: bool = True) -> Placed:
        index, latency = self._on_screen(said.arrived - (said.latency or 0)), said.latency
        if by_stamp and (echoed := self._echoed(said)) is not None:
            index, latency = echoed, said.arrived - self._sent[echoed]
        known = self.second_at(said.arrived)
        return Placed(self._middles[index], known, said.raised, latency, said.frames)

    def place_all(self, messages: Sequence[Said]) -> list[Placed]:
        """A time counts only if the pipeline repeats our stamps. Its own clock may be off."""
        heard = [said for said in messages if self._sent and said.arrived >= self._sent[0]]
        echoes = sum(self._echoed(said) is not None for said in heard)
        by_stamp = echoes >= _MOSTLY * sum(said.raised is not None for said in heard)
        return sorted((self.place(said, by_stamp=by_stamp) for said in heard), key=lambda p: p[:2])

    def share_received(self, messages: Sequence[Said]) -> tuple[int, int] | None:
        """The frames that the pipeline counted between two of its messages, and those we sent."""
        counting = [said for said in messages if said.frames is not None and self._sent]
        if not counting[1:]:
            return None
        first, last = counting[0], counting[-1]
        before, after = (self._echoed(s) or self._on_screen(s.arrived) for s in (first, last))
        return round((last.frames or 0) - (first.frames or 0)), after - before

    def _on_screen(self, moment: float) -> int:
        return max(0, bisect_right(self._sent, moment) - 1)

    def _echoed(self, said: Said) -> int | None:
        """The frame whose stamp the message repeats."""
        if said.stamp is None:
            return None
        slack = _ROUNDED if abs(said.stamp - round(said.stamp, 3)) < 1e-6 else _EXACT
        index = bisect_left(self._stamps, said.stamp - slack)
        is_ours = index < len(self._stamps) and self._stamps[index] <= said.stamp + slack
        return index if is_ours and self._sent[index] <= said.arrived else None


def usual_step(times: Sequence[float]) -> float:
    """The mean time between verdicts, apart from outages. A median would follow the jitter."""
    gaps = [b - a for a, b in pairwise(times) if b > a] or [1]
    longest = 2.5 * median(gaps)
    return fmean(gap for gap in gaps if gap <= longest)
