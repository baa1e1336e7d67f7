"""The one rule that turns logits into a verdict, for attacks and the judge alike."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cabinbench.core.description import ModelCard
from cabinbench.core.protocols import Logits


@dataclass(frozen=True)
class DecisionRule:
    """The top class wins, unless there is a threshold: then the alarm class wins exactly when
    its probability reaches it, and the best of the others wins otherwise.

    Every method takes one clip's logits.
    """

    labels: tuple[str, ...]
    alarm: int | None = None
    threshold: float | None = None
    independent: bool = False
    """Each class has a sigmoid of its own, so the probabilities needn't add up to 1."""

    @classmethod
    def of(cls, card: ModelCard) -> "DecisionRule":
        alarm = None if card.alarm is None else card.labels.index(card.alarm)
        return cls(card.labels, alarm, card.threshold, independent=card.output == "sigmoid")

    @property
    def threshold_log_odds(self) -> float | None:
        return None if self.threshold is None else math.log(self.threshold / (1 - self.threshold))

    def verdict(self, logits: Logits) -> int:
        scores = self._scores(logits)
        if self.alarm is not None and self.threshold and scores[self.alarm] == scores.max():
            return self.alarm
        return int(scores.argmax())

    def margin(self, logits: Logits, label: int) -> float:
        """How far, in logits, the verdict is from leaving `label`. Negative once it has."""
        scores = self._scores(logits).tolist()
        return float(scores.pop(label) - max(scores))

    def log_odds(self, logits: Logits, label: int) -> float:
        """Of `label` against all the others together."""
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
        """Logits with the alarm's moved so that the top score is the verdict."""
        scores = logits.astype(np.float64)
        if self.alarm is not None and self.threshold_log_odds is not None:
            lead = self._alarm_log_odds(logits, self.alarm) - self.threshold_log_odds
            scores[self.alarm] = np.delete(scores, self.alarm).max() + lead
        return scores
