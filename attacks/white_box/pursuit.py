"""What every white-box method shares: trying changes, keeping the best, and knowing failure."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from cabinbench.attacks.base import Case, Proposal
from cabinbench.attacks.criterion import Criterion
from cabinbench.attacks.white_box.ball import L2Ball, LinfBall
from cabinbench.attacks.white_box.objective import Objective, Reading, as_clip
from cabinbench.core.errors import AttackError, cause_of


class _Fooled(Exception):
    """Ends a method early."""


class Pursuit:
    """One goal on one clip. The model is shown whole grey levels only, so what is measured
    here is what the judge will get.
    """

    def __init__(self, case: Case, objective: Objective, clean: Tensor, *, stop: bool) -> None:
        self.case, self._objective, self._clean, self._stop = case, objective, clean, stop
        self.best, self.lowest = torch.zeros_like(clean), math.inf

    def at_clean(self) -> tuple[float, Tensor]:
        """The margin and the gradient."""

        def measure() -> tuple[float, Tensor]:
            reading = self._objective.read(self._clean)
            return reading.margin, reading.gradient()

        return self.case.once(("gradient", self._objective), measure)

    def look(self, change: Tensor, *, for_gradient: bool = True) -> Reading:
        return self._objective.read(self._clean + change, for_gradient=for_gradient)

    def attempt(self, change: Tensor, *, for_gradient: bool = True) -> Reading:
        """For a change within the budget. The one with the lowest margin is kept."""
        reading = self.look(change, for_gradient=for_gradient)
        if reading.margin < self.lowest:
            self.keep(change, reading.margin)
        return reading

    def keep(self, change: Tensor, margin: float) -> None:
        self.best, self.lowest = change, margin
        if self._stop and margin < 0 and self.fools_engine(change):
            raise _Fooled

    def fools_engine(self, change: Tensor) -> bool:
        return self.case.fools_engine(as_clip(self._clean + change))


Method = Callable[[Pursuit, LinfBall], None]


def pursue(
    case: Case, method: Method, *, eps: float, norm: str, frames: Sequence[int], stop: bool
) -> Proposal:
    """Raises `AttackError` where the method failed and the gradient can't be trusted."""
    network = case.network
    assert network is not None, "a white-box attack is given the network"
    if eps == 0:
        return Proposal(case.clip)
    clean = torch.tensor(case.clip, device=network.device).float()
    ball = (L2Ball if norm == "l2" else LinfBall)(clean, eps, frames)
    with network.running(), torch.enable_grad():
        try:
            for goal in _goals(case.goal):
                pursuit = Pursuit(case, Objective(network, goal, case.defence), clean, stop=stop)
                _run(method, pursuit, ball)
                if pursuit.lowest < 0:
                    break
            else:
                bare = Objective(network, goal)
                if not case.once(("whole", goal), partial(bare.gradient_is_whole, clean)):
                    raise AttackError(
                        "the gradient explains little of the model's response; look for no_grad, "
                        "detach or rounding in forward()"
                    )
        except RuntimeError as error:
            raise AttackError(cause_of(error)) from error
    return Proposal(as_clip(clean + pursuit.best), fools_source=pursuit.lowest < 0)


def _goals(goal: Criterion) -> list[Criterion]:
    """Where a clip could go to several wrong classes and one is the alarm, that one is tried
    first: the nearest wrong class may be a harmless one, which would hide a false alarm.
    """
    return [goal] if goal.false_alarm is None else [replace(goal, target=goal.false_alarm), goal]


def _run(method: Method, pursuit: Pursuit, ball: LinfBall) -> None:
    try:
        with suppress(_Fooled):
            method(pursuit, ball)
    except AttackError:
        if pursuit.lowest >= 0:  # a success stands, whatever broke after it
            raise
