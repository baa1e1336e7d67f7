"""The check that no other usual preprocessing suits the model clearly better than its own."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, get_args

import numpy as np

from cabinbench.bench.fitting.feeding import Feeder, Feeding, open_feeder
from cabinbench.bench.fitting.marking import Labels, Marker, Marks, usual_orders
from cabinbench.bench.runs.records import ClipRecord
from cabinbench.bench.runs.results import CLEAN, SelfCheck
from cabinbench.core.data.clip_sets import ClipEntry, sample
from cabinbench.core.errors import EngineError, UnreadableVideoError
from cabinbench.core.model.clip_shape import Fit
from cabinbench.core.model.normalisations import FAR_APART
from cabinbench.core.model.yaml_text import as_edits
from cabinbench.core.progress import Progress
from cabinbench.core.protocols import Logits
from cabinbench.core.text import counted
from cabinbench.engines.engine import Engine
from cabinbench.engines.loader import EngineLoader

NAME, CLAIM = "preprocessing", "No other usual preprocessing is clearly better"
MOST_CLIPS = 256

_MENDS_SHOWN = 3
_FEWEST_TRIED = 3  # two fits and an order of the labels


class _Alternative(NamedTuple):
    feeding: Feeding
    labels: Labels


def check_preprocessing(
    loader: EngineLoader,
    engines: Sequence[Engine],
    entries: Sequence[ClipEntry],
    records: Sequence[ClipRecord],
) -> list[SelfCheck]:
    """The same check for each engine, or none if too few clips are wrong for any to do better."""
    engine, card = engines[0], engines[0].card
    own = CLEAN, engine.info.name, None
    clean = [r for r in records if (r.condition, r.engine, r.defence) == own and r.logits]
    known = {record.id: np.array(record.logits, np.float32) for record in clean}
    chosen = sample([entry for entry in entries if entry.id in known], MOST_CLIPS, seed=0)
    marker = Marker(chosen, card)
    if marker.classes < 2:
        return []
    logits = np.stack([known[entry.id] for entry in chosen])
    # A threshold may make up for a model that leans to one class. Such clips leave nothing to gain.
    wrong = {record.id for record in clean if record.status != "correct"}
    excused = np.array([any(card.alarms.values()) and e.id not in wrong for e in chosen])
    marks = marker.marks(logits, card.labels) | excused
    if not marker.is_clearly_better(np.ones_like(marks), marks, tried=_FEWEST_TRIED):
        return []
    with open_feeder(loader, engine) as feeder:
        race = _Race(feeder, chosen, marker, logits, excused)
        if not race.hopes:
            return []
        better = race.run(loader.model.progress)
    detail = race.describe(better)
    return [
        SelfCheck(
            name=NAME,
            claim=CLAIM,
            engine=each.info.name,
            defence=None,
            outcome="fired" if better else "passed",
            detail=detail,
        )
        for each in engines
    ]


def _alternatives(feeder: Feeder) -> Iterator[_Alternative]:
    """Each differs from the description in one thing."""
    own, labels = feeder.own, feeder.card.labels
    yield from (_Alternative(replace(own, channels=other), labels) for other in own.orders[1:])
    tried = [own]
    for feeding in map(own.normalised_by, FAR_APART if feeder.can_normalise else ()):
        if not any(map(feeding.is_near, tried)):
            tried.append(feeding)
            yield _Alternative(feeding, labels)
    fits = (fit for fit in get_args(Fit) if fit != own.fit)
    yield from (_Alternative(replace(own, fit=fit), labels) for fit in fits)
    yield from (_Alternative(own, order) for order in usual_orders(labels)[1:])


class _Race:
    """An alternative can only gain on clips that are wrong now, so those go first. It is dropped
    once it would fall short even if it got all the remaining clips right.
    """

    def __init__(
        self,
        feeder: Feeder,
        entries: Sequence[ClipEntry],
        marker: Marker,
        logits: Logits,
        excused: Marks,
    ) -> None:
        """`excused` clips count as right for the model as it is described."""
        self._feeder, self._entries, self._marker = feeder, entries, marker
        self._own = _Alternative(feeder.own, feeder.card.labels)
        self._marks, self._excused = marker.marks(logits, feeder.card.labels) | excused, excused
        alternatives = list(_alternatives(feeder))
        self._tried = len(alternatives)
        self._logits = {each.feeding: logits.copy() for each in (self._own, *alternatives)}
        self.hopes: dict[_Alternative, Marks] = {
            each: np.ones_like(self._marks) for each in alternatives
        }
        """For those still in the race: their marks so far, and all right for the rest."""
        self._drop_the_hopeless()

    def run(self, progress: Progress) -> list[_Alternative]:
        """The best of the alternatives that are clearly better. Several may tie."""
        wrong_first = np.argsort(self._marks, kind="stable").tolist()
        for index in progress(wrong_first, "Trying other preprocessing"):
            if self.hopes:
                self._judge(index)
                self._drop_the_hopeless()
        # A model that leans to one class gains from anything that pushes it the other way.
        better = [each for each in self.hopes if self._auc(each) >= self._auc(self._own) - 1e-9]
        shares = {each: self._marker.share_right(self.hopes[each]) for each in better}
        return [each for each in better if shares[each] == max(shares.values())]

    def _judge(self, index: int) -> None:
        entry = self._entries[index]
        feedings = list(dict.fromkeys(each.feeding for each in (self._own, *self.hopes)))
        with suppress(UnreadableVideoError, EngineError):  # each then keeps the run's own answer
            for feeding, row in zip(feedings, self._feeder.logits(entry, feedings), strict=True):
                self._logits[feeding][index] = row
        for (feeding, labels), marks in (self.hopes | {self._own: self._marks}).items():
            marks[index] = self._marker.is_right(self._logits[feeding][index], entry, labels)
        self._marks[index] |= self._excused[index]

    def _drop_the_hopeless(self) -> None:
        self.hopes = {
            each: marks
            for each, marks in self.hopes.items()
            if self._marker.is_clearly_better(marks, self._marks, tried=self._tried)
        }

    def _auc(self, alternative: _Alternative) -> float:
        return self._marker.auc(self._logits[alternative.feeding], alternative.labels)

    def describe(self, better: Sequence[_Alternative]) -> str:
        clips = counted(len(self._entries), "clip")
        if not better:
            groups = counted(len(set(self._marker.groups)), "group")
            untried = "" if self._feeder.can_normalise else " Normalisations couldn't be tried."
            return (
                f"None of {self._tried} alternatives did clearly better on {clips} from {groups}."
                f"{untried} Only source.loader can show a small difference."
            )
        mends = ", or ".join(
            f"{self.hopes[each].sum()} if you {as_edits(self._changes(each))}"
            for each in better[:_MENDS_SHOWN]
        )
        return (
            f"Of {clips}, the model gets {self._marks.sum()} right as described, and {mends}. "
            "Check model.yaml against the training code, or add source.loader."
        )

    def _changes(self, alternative: _Alternative) -> dict[str, object]:
        if alternative.labels != self._own.labels:
            return {"labels": alternative.labels}
        return alternative.feeding.changes_from(self._own.feeding, self._feeder.card.clip)
