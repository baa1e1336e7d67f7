"""For `init`: every usual way to feed a model and to name its outputs, ranked on labelled clips."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import get_args

import numpy as np

from cabinbench.bench.fitting.feeding import Feeder, Feeding
from cabinbench.bench.fitting.marking import Labels, Marker, usual_orders
from cabinbench.core.data.clip_sets import ClipEntry
from cabinbench.core.errors import InputError, UnreadableVideoError
from cabinbench.core.model.clip_shape import Fit
from cabinbench.core.model.normalisations import FAR_APART, USUAL
from cabinbench.core.progress import Progress

CHOICES = ("fit", "channels", "normalisation", "labels")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Candidate:
    """One way to feed the model and to name its outputs, and how it did."""

    feeding: Feeding
    labels: Labels
    right: int
    share_right: float
    """With each class counting about the same."""
    auc: float
    clearly_worse: bool = False
    """Than the best candidate."""

    def choice(self, name: str) -> str:
        """In words, for one of `CHOICES`."""
        if name == "normalisation":
            known = (each for each in USUAL if self.feeding.normalised_by(each) == self.feeding)
            return next((each.name for each in known), "as given")
        return f"[{', '.join(self.labels)}]" if name == "labels" else getattr(self.feeding, name)


@dataclass(frozen=True)
class Ranking:
    """The candidates, the best first. Among equals, the usual one comes first."""

    candidates: list[Candidate]
    clips: int
    groups: int

    @property
    def best(self) -> Candidate:
        return self.candidates[0]

    def was_tried(self, choice: str) -> bool:
        return len({candidate.choice(choice) for candidate in self.candidates}) > 1

    def rivals(self, choice: str) -> list[str]:
        """The other values that the data can't tell from the best one's."""
        close = (each.choice(choice) for each in self.candidates if not each.clearly_worse)
        return list(dict.fromkeys(close))[1:]


def rank(feeder: Feeder, entries: Sequence[ClipEntry], progress: Progress) -> Ranking:
    feedings, read, rows = list(dict.fromkeys(_feedings(feeder))), [], []
    for entry in progress(entries, f"Trying {len(feedings)} ways to feed the model"):
        try:
            rows.append(feeder.logits(entry, feedings))
            read.append(entry)
        except UnreadableVideoError as error:
            _log.warning("left out: %s", error)
    if len({entry.labels for entry in read}) < 2:
        raise InputError("the clips that can be read are of fewer than two classes; give others")
    marker, logits = Marker(read, feeder.card), np.stack(rows, axis=1)
    labels, answers = feeder.card.labels, list(zip(feedings, logits, strict=True))
    tries = [(order, *answer) for order, answer in product(usual_orders(labels), answers)]
    for feeding, own in answers:  # with many labels, the right order may be none of the usual
        if (order := marker.best_order(own, labels)) not in usual_orders(labels):
            tries.append((order, feeding, own))
    marked = []
    for order, feeding, own in tries:
        marks = marker.marks(own, order)
        figures = int(marks.sum()), marker.share_right(marks), marker.auc(own, order)
        marked.append((Candidate(feeding, order, *figures), marks))
    marked.sort(key=lambda each: (-each[0].share_right, -round(each[0].auc, 9)))
    best, rivals = marked[0][1], len(marked) - 1
    candidates = [
        replace(candidate, clearly_worse=marker.is_clearly_better(best, marks, tried=rivals))
        for candidate, marks in marked
    ]
    return Ranking(candidates, len(read), len(set(marker.groups)))


def _feedings(feeder: Feeder) -> Iterator[Feeding]:
    own = feeder.own
    for channels, fit in product(own.orders, (own.fit, *get_args(Fit))):
        feeding = replace(own, fit=fit, channels=channels)
        usual = [feeding.normalised_by(each) for each in FAR_APART if feeder.can_normalise]
        is_usual = own in map(own.normalised_by, FAR_APART)
        yield from usual if usual and is_usual and feeding != own else [feeding, *usual]
