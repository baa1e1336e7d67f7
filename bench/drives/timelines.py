"""A drive's verdicts in a few hundred equal steps, which is all that a page can show."""

import numpy as np
from numpy.typing import NDArray

from cabinbench.bench.stats.intervals import Floats
from cabinbench.bench.streams.matching import AlarmMatcher
from cabinbench.bench.streams.results import DriveTimeline

HEIGHT, ZERO, UNKNOWN = 40, "0", "-"
"""A step's highest probability is a character from `ZERO` to `HEIGHT` places after it."""
ALARM, FAULT = 1, 2
"""A step's state is a digit: the sum of these, if either came about in it."""
_ALL_STEPS, _FEWEST, _MOST = 280_000, 40, 500


def steps_for(timelines: int) -> int:
    return min(_MOST, max(_FEWEST, _ALL_STEPS // max(1, timelines)))


def timeline_of(matcher: AlarmMatcher, steps: int) -> DriveTimeline:
    verdicts, start, end = matcher.verdicts, matcher.truth.parts[0][0], matcher.truth.parts[-1][1]
    steps = max(1, min(steps, int((end - start) / (matcher.log.step or 0.1) + 1e-6)))

    def step_at(times: Floats) -> NDArray[np.intp]:
        return np.asarray(
            ((times - start) / (end - start) * steps).astype(np.intp).clip(0, steps - 1)
        )

    highest, state, at = np.full(steps, np.nan), np.zeros(steps, np.uint8), step_at(verdicts.time)
    np.fmax.at(highest, at, verdicts.probability)
    state[at[matcher.alarm_is_on]] |= ALARM
    lasting = matcher.alarm_is_on & ~np.isnan(verdicts.until)
    for first, last in zip(at[lasting], step_at(verdicts.until[lasting]), strict=True):
        state[first : last + 1] |= ALARM
    state[at[verdicts.faulty]] |= FAULT
    heights = np.where(np.isnan(highest), ord(UNKNOWN), np.rint(HEIGHT * highest) + ord(ZERO))
    return DriveTimeline(
        probability=heights.astype(np.uint8).tobytes().decode(),
        state=(state + ord(ZERO)).tobytes().decode(),
    )
