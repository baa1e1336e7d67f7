"""Whether a lower-precision graph still follows its source model.

Every limit here comes from the source's logits, so a broken graph can't widen its own.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cabinbench.core.model.decision import DecisionRule
from cabinbench.core.model.source_section import Precision
from cabinbench.core.protocols import Logits

_FLOOR, _SHARE = 0.01, 0.1  # an error within this many logits and this share of a margin is free
_OF_SPREAD = 0.5  # a graph that always gives the mean answer is off by one whole spread
_FLAT = 0.1  # of the source's spread
_ENOUGH_CLIPS = 8  # to have a spread of their own
# Past these margins a verdict is settled, and half precision can't hold the probability.
_SETTLED, _SETTLED_SIGMOID = 15.0, 5.0


@dataclass(frozen=True)
class Fidelity:
    rule: DecisionRule
    expected: Logits
    """The source's logits on the probes, and then on any calibration clips."""
    probes: int
    """How many rows of `expected` are the probes'."""
    from_sigmoid: bool
    """The logits are recovered from a sigmoid's output."""

    def fault(self, logits: Logits, precision: Precision) -> str | None:
        """Say how a graph's `logits` fail to follow `expected`, or return None if they do."""
        if not np.isfinite(logits).all():
            return "it gives NaN or infinity"
        ours, theirs = self._margins(logits), self._margins(self.expected)
        if _spread(theirs) > _FLOOR and _spread(ours) < _FLAT * _spread(theirs):
            return "it gives nearly the same answer to every clip"
        ours, theirs = self.margins(logits), self.margins(self.expected)
        # INT8's ranges are for the user's footage, and the probes may well lie outside them.
        first = self.probes if precision == "int8" and len(logits) > self.probes else 0
        spread = _spread(theirs[first:] if len(logits) - first >= _ENOUGH_CLIPS else theirs)
        errors = np.abs(ours - theirs)[first:]
        excess = np.maximum(errors - _FLOOR - _SHARE * np.abs(theirs[first:]), 0)
        # INT8 may clip an outlier. Half precision has no excuse on any clip.
        if (_rms(excess) if precision == "int8" else excess.max()) <= _OF_SPREAD * spread:
            return None
        return (
            f"its logits are up to {errors.max():.2g} from the source model's, which vary by "
            f"only {spread:.2g} between clips"
        )

    def margins(self, logits: Logits) -> NDArray[np.float64]:
        """For each row, the margins of each alarm and of each verdict that the source gives, up to
        where they are settled. Comparing logits would also count an error in a masked class, or a
        shift of all of them.
        """
        limit = _SETTLED_SIGMOID if self.from_sigmoid else _SETTLED
        return np.clip(self._margins(logits), -limit, limit)

    def _margins(self, logits: Logits) -> NDArray[np.float64]:
        rule, given = self.rule, self._verdicts
        return np.array(
            [[*(rule.margin(row, v) for v in given), *rule.alarm_margins(row)] for row in logits]
        )

    @cached_property
    def _verdicts(self) -> list[int]:
        return [v for v in set(map(self.rule.verdict, self.expected)) if v != self.rule.alarm]


def _spread(margins: NDArray[np.float64]) -> float:
    return _rms(margins - margins.mean(axis=0))


def _rms(values: NDArray[np.float64]) -> float:
    return float(np.sqrt(np.mean(values**2)))
