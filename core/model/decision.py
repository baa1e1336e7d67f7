"""The one rule that turns logits into a verdict, for attacks and the judge alike."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cabinbench.core.model.description import ModelCard
from cabinbench.core.protocols import Logits

NO_LABEL = "none"
_CERTAIN = 100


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

    @staticmethod
    def of(card: ModelCard, alarm: str | None = None) -> "DecisionRule":
        """The model's rule. With `alarm`, the rule of that one as a detector of its own."""
        if alarm is not None:
            return AlarmRule.for_alarm(card, alarm)
        if card.has_several_alarms:
            each = tuple(AlarmRule.for_alarm(card, label) for label in card.alarms)
            return SeveralAlarmsRule(card.labels, independent=card.has_sigmoids, each=each)
        index = next(map(card.labels.index, card.alarms), None)
        return DecisionRule(card.labels, index, card.threshold, card.has_sigmoids)

    @classmethod
    def for_each_alarm(cls, card: ModelCard) -> dict[str, "DecisionRule"]:
        """A rule for each alarm, by its label. An alarm is raised when it is its rule's verdict."""
        return {label: cls.of(card.for_alarm(label)) for label in card.alarms}

    @property
    def names(self) -> tuple[str, ...]:
        """Every verdict's name: the labels, then "none" if it can be that no label holds."""
        return self._labels_and(NO_LABEL) if self.independent else self.labels

    @property
    def has_third_verdict(self) -> bool:
        """Whether a clip can be wrong in more than one way."""
        return len(self.names) > 2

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

    def raised(self, logits: Logits) -> tuple[str, ...]:
        """The labels of the alarms that these logits raise."""
        verdict = self.verdict(logits)
        return (self.labels[verdict],) if verdict == self.alarm else ()

    def answer(self, logits: Logits) -> str:
        """All that the model says, as in `calm` or `fight + fall`. Compare two engines by this."""
        return " + ".join(self.raised(logits)) or self.name_of(self.verdict(logits))

    def alarm_margins(self, logits: Logits) -> list[float]:
        """For each alarm, by how many logits it is raised. It is negative for one that isn't."""
        return [] if self.alarm is None else [self.margin(logits, self.alarm)]

    def truth(self, labels: Collection[str]) -> int:
        """The right verdict for a clip with these labels."""
        indices = sorted(map(self.labels.index, labels), key=lambda index: index != self.alarm)
        return indices[0] if indices else len(self.labels)

    def aimed_at(self, label: str) -> int:
        """The verdict that an attack with this target has to bring about."""
        return self.truth([label])

    def verdict_alone(self, logits: Logits) -> Logits:
        """Logits that give the same verdict, and tell nothing else."""
        is_told = np.arange(len(logits)) == self.verdict(logits)
        return np.where(is_told, _CERTAIN, -_CERTAIN).astype(logits.dtype)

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

    def _labels_and(self, name: str) -> tuple[str, ...]:
        while name in self.labels:
            name = f"({name})"
        return (*self.labels, name)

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


@dataclass(frozen=True)
class AlarmRule(DecisionRule):
    """One of several alarms as a detector of its own, with two verdicts: `fight` and `no fight`.

    So raising another alarm is never taken for hiding this one.
    """

    alarm: int = 0

    @classmethod
    def for_alarm(cls, card: ModelCard, alarm: str) -> "AlarmRule":
        return cls(card.labels, card.labels.index(alarm), card.alarms[alarm], card.has_sigmoids)

    @property
    def names(self) -> tuple[str, ...]:
        return self._labels_and(f"no {self.labels[self.alarm]}")

    @property
    def has_third_verdict(self) -> bool:
        return False

    def verdict(self, logits: Logits) -> int:
        return self.alarm if super().verdict(logits) == self.alarm else len(self.labels)

    def truth(self, labels: Collection[str]) -> int:
        return self.alarm if self.labels[self.alarm] in labels else len(self.labels)

    def verdict_alone(self, logits: Logits) -> Logits:
        told = np.zeros_like(logits)
        told[self.alarm] = _CERTAIN if self.verdict(logits) == self.alarm else -_CERTAIN
        return told

    def margin(self, logits: Logits, label: int) -> float:
        lead = super().margin(logits, self.alarm)
        return lead if label == self.alarm else -lead

    def log_odds(self, logits: Logits, label: int) -> float:
        return self.margin(logits, label)


@dataclass(frozen=True)
class SeveralAlarmsRule(DecisionRule):
    """Sums several alarms up in one verdict: the alarm that is furthest past its threshold, or else
    the best of the labels that raise none.

    Its `alarm` is None. Whatever judges an alarm goes by `raised`, or by a rule of `each`.
    """

    each: tuple[AlarmRule, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        may_be_none = self.independent or len(self.each) == len(self.labels)
        return self._labels_and(NO_LABEL) if may_be_none else self.labels

    def raised(self, logits: Logits) -> tuple[str, ...]:
        return tuple(label for rule in self.each for label in rule.raised(logits))

    def verdict(self, logits: Logits) -> int:
        raised = map(self.labels.index, self.raised(logits))
        return max(raised, key=self._scores(logits).item, default=self.quiet_verdict(logits))

    def quiet_verdict(self, logits: Logits) -> int:
        """The verdict if no alarm is raised."""
        alarms = {rule.alarm for rule in self.each}
        others = (index for index in range(len(self.names)) if index not in alarms)
        return max(others, key=self._scores(logits).item)

    def alarm_margins(self, logits: Logits) -> list[float]:
        return [rule.margin(logits, rule.alarm) for rule in self.each]

    def _scores(self, logits: Logits) -> NDArray[np.float64]:
        scores = np.append(logits.astype(np.float64), 0.0)[: len(self.names)]
        alarms = [rule.alarm for rule in self.each]
        scores[alarms] = np.delete(scores, alarms).max() + np.array(self.alarm_margins(logits))
        return scores
