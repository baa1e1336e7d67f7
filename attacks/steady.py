"""Cabin conditions and users' functions on a stream: at the camera's size, and steady over time."""

from copy import deepcopy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cabinbench.attacks.base import Attack, Batch, Proposal, Sample
from cabinbench.attacks.cabin.base import CabinCondition, SteadyChange, in_bytes, one_channel
from cabinbench.attacks.cabin.camera import Resolution
from cabinbench.attacks.criterion import Criterion
from cabinbench.core.errors import AttackError
from cabinbench.core.model.decision import DecisionRule
from cabinbench.core.model.description import ModelCard
from cabinbench.core.model.placement import place
from cabinbench.core.protocols import Image

_NO_GOAL = Criterion(DecisionRule(("calm", "alarm")), 0)


def works_on_a_stream(attack: Attack) -> bool:
    """Whether it needs neither the model nor the frames that are still to come."""
    return isinstance(attack, CabinCondition) or attack.access == "no-box"


def _grey(picture: Image) -> Image:
    import cv2

    return np.asarray(cv2.cvtColor(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB))


class SteadyAttack:
    """An `Alteration` for one playing of one drive. `card` is the model's, if there is one."""

    def __init__(self, attack: Attack, rng: np.random.Generator, card: ModelCard | None) -> None:
        self._attack, self._rng, self._card = attack, rng, card
        self._prepared: tuple[object, SteadyChange] | None = None

    def __call__(self, picture: Image, time: float, aspect: float) -> Image:
        if self._prepared is None or self._prepared[0] != picture.shape:
            self._prepared = picture.shape, self._prepare(picture, aspect)
        return in_bytes(self._prepared[1](picture, time))

    def _prepare(self, first: Image, aspect: float) -> SteadyChange:
        attack = self._attack
        if not isinstance(attack, CabinCondition):
            return self._on_one_frame
        assert attack.strength, "each strength is a condition of its own"
        amount = attack.amounts[attack.strength - 1]
        if isinstance(attack, Resolution) and self._card:  # its amount is of the model's size
            amount *= min(1, place(self._card.clip, aspect).height / len(first))
        if not (self._card and self._card.grey):
            return attack.steady(first[None], amount, deepcopy(self._rng))
        change = attack.steady(_grey(first)[None], amount, deepcopy(self._rng))
        return lambda frame, time: one_channel(change(_grey(frame), time))

    def _on_one_frame(self, picture: Image, time: float) -> NDArray[Any]:
        """Each frame gets the same draws, so that what the function places at random stays put."""
        sample = Sample(picture[None].copy(), _NO_GOAL, deepcopy(self._rng))
        (attempt,) = self._attack.propose(Batch([sample]))
        if isinstance(attempt, Exception):
            raise attempt
        clip = np.asarray(attempt.clip if isinstance(attempt, Proposal) else attempt)
        if clip.dtype != np.uint8 or clip.shape != (1, *picture.shape):
            raise AttackError(
                f"the attack gave {clip.dtype} of shape {clip.shape}; on a drive it gets one frame "
                f"at a time, so make it return uint8 of shape {(1, *picture.shape)}"
            )
        return np.ascontiguousarray(clip[0])
