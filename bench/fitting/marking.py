"""Marking a model's answers on some clips, for any order of its labels."""

from collections import Counter
from collections.abc import Sequence
from itertools import permutations

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax

from cabinbench.bench.stats.paired import is_clear_gain
from cabinbench.core.data.clip_sets import ClipEntry
from cabinbench.core.model.description import ModelCard
from cabinbench.core.protocols import Logits

Labels = tuple[str, ...]
Marks = NDArray[np.bool_]
"""Whether each clip's answer is right."""

_ALL_ORDERS_UP_TO = 3


class Marker:
    """It goes by the top class, or by each sigmoid, since a threshold says nothing of the input."""

    def __init__(self, entries: Sequence[ClipEntry], card: ModelCard) -> None:
        self._entries, self._sigmoids = entries, card.has_sigmoids
        self.groups = [entry.group for entry in entries]
        counts = Counter(entry.labels for entry in entries)
        self.classes = len(counts)
        most = max(counts.values(), default=1)
        self._weights = np.array([round(most / counts[entry.labels]) for entry in entries])
        """A rare class counts about as much as a common one. Whole numbers keep the test exact."""

    def is_right(self, logits: Logits, entry: ClipEntry, labels: Labels) -> bool:
        said = {labels[index] for index in np.flatnonzero(self._said(logits[None])[0])}
        return bool(np.isfinite(logits).all()) and said == set(entry.labels)

    def marks(self, logits: Logits, labels: Labels) -> Marks:
        """`logits` has a row for each clip, and `labels` names its columns."""
        pairs = zip(logits, self._entries, strict=True)
        return np.array([self.is_right(row, entry, labels) for row, entry in pairs])

    def share_right(self, marks: Marks) -> float:
        return float(np.average(marks, weights=self._weights))

    def is_clearly_better(self, marks: Marks, other: Marks, *, tried: int) -> bool:
        gains = (marks.astype(int) - other) * self._weights
        return is_clear_gain(gains, self.groups, tried=tried)

    def auc(self, logits: Logits, labels: Labels) -> float:
        """The mean over the classes of the area under the ROC curve, which no bias moves."""
        from scipy.stats import rankdata

        scores = np.nan_to_num(logits.astype(float))
        ranks = rankdata(scores if self._sigmoids else log_softmax(scores, axis=1), axis=0)
        areas = []
        for own, rank in zip(self._truth(labels).T, ranks.T, strict=True):
            if 0 < (count := int(own.sum())) < len(own):
                areas.append((rank[own].mean() - (count + 1) / 2) / (len(own) - count))
        return float(np.mean(areas)) if areas else 0.5

    def best_order(self, logits: Logits, labels: Labels) -> Labels:
        """The order of the labels that agrees most with the answers. A tie keeps this order."""
        from scipy.optimize import linear_sum_assignment

        agreeing = (self._said(logits).T * self._weights) @ self._truth(labels)
        _, order = linear_sum_assignment(
            agreeing + np.eye(len(labels)) / (2 * len(labels)), maximize=True
        )
        return tuple(labels[index] for index in order)

    def _said(self, logits: Logits) -> NDArray[np.bool_]:
        top = np.arange(logits.shape[1]) == logits.argmax(axis=1)[:, None]
        said: NDArray[np.bool_] = logits >= 0 if self._sigmoids else top
        return said

    def _truth(self, labels: Labels) -> NDArray[np.bool_]:
        return np.array([[label in entry.labels for label in labels] for entry in self._entries])


def usual_orders(labels: Labels) -> list[Labels]:
    """This order first. Then every other if there are few labels, or else the sorted ones."""
    if len(labels) <= _ALL_ORDERS_UP_TO:
        return list(permutations(labels))
    others = sorted(labels), sorted(labels, key=str.casefold), reversed(labels)
    return list(dict.fromkeys([labels, *map(tuple, others)]))
