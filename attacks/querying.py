"""Spending a black-box attack's queries, and keeping what they found."""

import math
from typing import Generic, TypeVar

from cabinbench.attacks.base import Query, Sample
from cabinbench.core.protocols import Logits

Candidate = TypeVar("Candidate")


class QuerySearch(Generic[Candidate]):
    """Keeps the best candidate so far. The search is done when its queries are spent, or the
    engine is fooled by `margin` logits.
    """

    def __init__(self, sample: Sample, margin: float) -> None:
        assert sample.queries is not None, "a black-box attack is given queries"
        self.criterion, self.queries, self.wanted_margin = sample.criterion, sample.queries, margin
        self.best: Candidate | None = None
        self.lowest = math.inf
        self.first_success: int | None = None

    @property
    def succeeded(self) -> bool:
        return self.first_success is not None and self.lowest <= -self.wanted_margin

    @property
    def done(self) -> bool:
        return self.succeeded or not self.queries.remaining

    def is_success(self, logits: Logits) -> bool:
        return self.criterion.met(logits) and self.criterion.margin(logits) <= -self.wanted_margin

    def ask(self, candidate: Candidate, clip: Query) -> tuple[Logits, float]:
        """The answer and its margin, for a candidate that the threat model allows."""
        logits = self.queries.query(clip)
        if (margin := self.criterion.margin(logits)) < self.lowest:
            self.best, self.lowest = candidate, margin
        if margin <= 0 and self.criterion.met(logits):
            self.first_success = self.first_success or self.queries.spent
        return logits, margin
