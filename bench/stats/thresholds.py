"""Recall against false alarms, at every threshold."""

from collections.abc import Sequence

import numpy as np

from cabinbench.bench.runs.records import ClipRecord
from cabinbench.bench.runs.results import Thresholds
from cabinbench.core.model.description import ModelCard


def over_thresholds(scored: Sequence[ClipRecord], card: ModelCard) -> Thresholds | None:
    """The ROC curve and its area, or None unless there are clips both with and without alarms."""
    is_alarm = np.array([record.label == card.alarm for record in scored], bool)
    if is_alarm.all() or not is_alarm.any():
        return None
    chances = np.array([record.alarm_probability for record in scored], np.float64)
    thresholds = np.unique(chances)[::-1]
    recall, false_alarms = (
        1 - np.searchsorted(np.sort(side), thresholds) / len(side)
        for side in (chances[is_alarm], chances[~is_alarm])
    )
    area = np.diff(false_alarms, prepend=0) @ (recall + np.append(0, recall[:-1])) / 2
    return Thresholds(
        threshold=thresholds.tolist(),
        recall=recall.tolist(),
        false_alarms=false_alarms.tolist(),
        area=float(area),
    )
