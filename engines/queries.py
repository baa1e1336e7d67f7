"""The engine as a black-box attack sees it."""

import numpy as np

from cabinbench.attacks.base import Ask, Query, frames_of
from cabinbench.core.errors import AttackError
from cabinbench.core.model.decision import DecisionRule
from cabinbench.core.protocols import Backend, Logits


class QueryCounter:
    """All that a black-box attack gets of the engine: counted, capped answers."""

    def __init__(
        self,
        engine: Backend,
        budget: int,
        label_by: DecisionRule | None = None,
        ask: Ask | None = None,
    ) -> None:
        """With `label_by`, an answer tells only the verdict under that rule. `ask` is for a query
        that shares its batch.
        """
        self._ask: Ask = ask or (lambda query: engine.run(frames_of(query)[None])[0])
        self._budget, self._spent, self._label_by = budget, 0, label_by

    @property
    def spent(self) -> int:
        return self._spent

    @property
    def remaining(self) -> int:
        return self._budget - self._spent

    def query(self, clip: Query) -> Logits:
        if not self.remaining:
            raise AttackError(f"it asked for more than its {self._budget} queries")
        if isinstance(clip, np.ndarray) and clip.dtype != np.uint8:
            raise AttackError(f"it queried a clip of {clip.dtype}; convert it to uint8")
        self._spent += 1
        logits = self._ask(clip)
        if self._label_by is None:
            return logits
        return self._label_by.verdict_alone(logits)
