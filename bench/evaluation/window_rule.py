"""Which of a long video's windows decides it.

The video alarms if `windows_in_a_row` of its windows in a row do, as in the live loop. A row is as
strong as its weakest window, which therefore stands for it.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from cabinbench.bench.runs.records import ClipRecord
from cabinbench.core.model.description import ModelCard

Window = TypeVar("Window")


def weakest_of_each_row(
    windows: Sequence[Window], in_a_row: int, strength: Callable[[Window], Any]
) -> list[Window]:
    """In order, once each. A video with too few windows for a row has one row of them all."""
    strengths, count = list(map(strength, windows)), len(windows)
    rows = (range(n, min(n + in_a_row, count)) for n in range(max(1, count - in_a_row + 1)))
    return [windows[n] for n in sorted({min(row, key=strengths.__getitem__) for row in rows})]


def deciding_window(
    verdicts: Sequence[str], chances: Sequence[float], alarm: object, in_a_row: int = 1
) -> tuple[int, float]:
    """The window that stands for the most alarming row that alarms, or else for those with the
    commonest verdict; and the highest threshold at which the video would alarm.
    """
    rows = weakest_of_each_row(
        range(len(verdicts)), in_a_row, lambda n: (verdicts[n] == alarm, chances[n])
    )
    counts = Counter(verdicts[n] for n in rows)
    verdict = alarm if alarm in counts else counts.most_common(1)[0][0]
    deciding = max((n for n in rows if verdicts[n] == verdict), key=chances.__getitem__)
    return deciding, max(chances[n] for n in rows)


def count_unconfirmed(clean: Sequence[ClipRecord], card: ModelCard) -> int:
    """The clips that count as caught, but are too short to show that the live loop would alarm."""
    caught = (record for record in clean if record.label == record.predicted == card.alarm)
    return sum(len(record.windows or [record]) < card.longest_row for record in caught)
