"""Spending a black-box attack's queries, and keeping what they found."""

import math
from typing import Generic, TypeVar

from cabinbench.attacks.base import Query, Sample
from cabinbench.core.protocols import Logits

Candidate = TypeVar("Candidate")


class Querying(Generic[Candidate]):
    """It is done when the budget is spent, or the goal is met by `margin` logits."""

    def __init__(self, sample: Sample, margin: float) -> None:
        assert sample.queries is not None, "a black-box attack is given an oracle"
        self.goal, self.oracle, self.wanted = sample.criterion, sample.queries, margin
        self.best: Candidate | None = None
        self.lowest = math.inf
        self.first_success: int | None = None

    @property
    def succeeded(self) -> bool:
        return self.first_success is not None and self.lowest <= -self.wanted

    @property
    def done(self) -> bool:
        return self.succeeded or not self.oracle.remaining

    def is_success(self, logits: Logits) -> bool:
        return self.goal.met(logits) and self.goal.margin(logits) <= -self.wanted

    def ask(self, candidate: Candidate, clip: Query) -> tuple[Logits, float]:
        """The answer and its margin, for a candidate that the threat model allows."""
        logits = self.oracle.query(clip)
        if (margin := self.goal.margin(logits)) < self.lowest:
            self.best, self.lowest = candidate, margin
        if margin <= 0 and self.goal.met(logits):
            self.first_success = self.first_success or self.oracle.spent
        return logits, margin
