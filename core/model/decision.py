"""The one rule that turns logits into a verdict, for attacks and the judge alike."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cabinbench.core.model.description import ModelCard
from cabinbench.core.protocols import Logits

NO_LABEL = "none"


@dataclass(frozen=True)
class DecisionRule:
    """The top class wins, unless there is a threshold: then the alarm class wins exactly when
    its probability reaches it, and the best of the others wins otherwise.

    With a sigmoid for each class, a class can win only if its own probability reaches 0.5, or
    for the alarm its threshold. If none does, the verdict is one past the last label.

    A verdict is an index into `names`. Every method takes one clip's logits.
    """

    labels: tuple[str, ...]
    alarm: int | None = None
    threshold: float | None = None
    independent: bool = False
    """Each class has a sigmoid of its own, so the probabilities needn't add up to 1."""

    @classmethod
    def of(cls, card: ModelCard) -> "DecisionRule":
        label, threshold = next(iter(card.alarms.items()), (None, None))
        alarm = None if label is None else card.labels.index(label)
        return cls(card.labels, alarm, threshold, independent=card.output == "sigmoid")

    @classmethod
    def for_each_alarm(cls, card: ModelCard) -> dict[str, "DecisionRule"]:
        """A rule for each alarm, by its label. An alarm is raised when it is its rule's verdict."""
        return {label: cls.of(card.for_alarm(label)) for label in card.alarms}

    @property
    def names(self) -> tuple[str, ...]:
        """Every verdict's name: the labels, then "none" if it can be that no label holds."""
        if not self.independent:
            return self.labels
        name = NO_LABEL
        while name in self.labels:
            name = f"({name})"
        return (*self.labels, name)

    @property
    def threshold_log_odds(self) -> float | None:
        """The alarm's threshold as log-odds, or None if the alarm has to be the top class."""
        if self.threshold is None:
            return 0.0 if self.independent else None
        return math.log(self.threshold / (1 - self.threshold))

    def name_of(self, verdict: int) -> str:
        return self.names[verdict]

    def verdict(self, logits: Logits) -> int:
        scores = self._scores(logits)
        has_threshold = self.threshold_log_odds is not None
        if self.alarm is not None and has_threshold and scores[self.alarm] == scores.max():
            return self.alarm
        return int(scores.argmax())

    def margin(self, logits: Logits, label: int) -> float:
        """How far, in logits, the verdict is from leaving `label`. Negative once it has."""
        scores = self._scores(logits).tolist()
        return float(scores.pop(label) - max(scores))

    def log_odds(self, logits: Logits, label: int) -> float:
        """The log-odds of `label` against all other verdicts. It is never above the margin."""
        if self.independent and label == self.alarm:  # the other classes have no say in it
            return self.margin(logits, label)
        scores = self._scores(logits)
        return float(scores[label] - np.logaddexp.reduce(np.delete(scores, label)))

    def alarm_probability(self, logits: Logits) -> float | None:
        if self.alarm is None:
            return None
        return float(np.exp(-np.logaddexp(0, -self._alarm_log_odds(logits, self.alarm))))

    def _alarm_log_odds(self, logits: Logits, alarm: int) -> float:
        others = np.delete(logits, alarm).astype(np.float64)
        return float(logits[alarm]) - (0 if self.independent else np.logaddexp.reduce(others))

    def _scores(self, logits: Logits) -> NDArray[np.float64]:
        """A score for each of `names`. The alarm's is moved, so that the top one is the verdict."""
        scores = logits.astype(np.float64)
        if self.independent:
            scores = np.append(scores, 0.0)  # the logit of 0.5, which a label has to reach
        if self.alarm is not None and self.threshold_log_odds is not None:
            lead = self._alarm_log_odds(logits, self.alarm) - self.threshold_log_odds
            scores[self.alarm] = np.delete(scores, self.alarm).max() + lead
        return scores
