"""What counts as success for an attack on one clip."""

from dataclasses import dataclass

import numpy as np

from cabinbench.core.model.decision import DecisionRule
from cabinbench.core.protocols import Logits


@dataclass(frozen=True)
class Criterion:
    """An attack succeeds on any verdict but `label`. With a `target`, only that verdict counts."""

    rule: DecisionRule
    label: int
    target: int | None = None

    @property
    def false_alarm(self) -> int | None:
        """The alarm's index, if it is one of several wrong verdicts that would be a success."""
        alarm, has_others = self.rule.alarm, self.rule.has_third_verdict
        return alarm if self.target is None and has_others and alarm != self.label else None

    def met(self, logits: Logits) -> bool:
        verdict = self.rule.verdict(logits)
        return verdict != self.label if self.target is None else verdict == self.target

    def margin(self, logits: Logits) -> float:
        """How far these logits are from a success. It is negative once the criterion is met."""
        if self.target is None:
            return self.rule.margin(logits, self.label)
        return -self.rule.margin(logits, self.target)

    def log_chance(self, logits: Logits) -> float:
        """The log of the probability that the model gives to the answers that would meet it."""
        if self.target is None:
            return -float(np.logaddexp(0, self.rule.log_odds(logits, self.label)))
        return -float(np.logaddexp(0, -self.rule.log_odds(logits, self.target)))
