"""The names that your own attack, defence, back end or source needs. See docs/extending.md."""

import numpy as np
from numpy.typing import NDArray

from cabinbench.attacks.base import Attack, Batch, Proposal, Sample
from cabinbench.attacks.budget import BudgetedAttack
from cabinbench.attacks.cabin.base import CabinCondition
from cabinbench.attacks.defences.base import Defence
from cabinbench.attacks.stream.base import CraftingInput, StreamAttack
from cabinbench.attacks.stream.pattern import Pattern
from cabinbench.core.errors import AttackError, StreamError
from cabinbench.core.protocols import Clip
from cabinbench.core.registry import register
from cabinbench.engines.plugin import BackendPlugin

__all__ = [
    "Attack",
    "AttackError",
    "BackendPlugin",
    "Batch",
    "BudgetedAttack",
    "CabinCondition",
    "Clip",
    "CraftingInput",
    "Defence",
    "Pattern",
    "Proposal",
    "Sample",
    "StreamAttack",
    "StreamError",
    "margin_gradient",
    "register",
]


def margin_gradient(sample: Sample, clip: Clip) -> NDArray[np.float32]:
    """For a white-box attack: the gradient of the sample's margin at `clip`, in the clip's shape.

    Moving against it brings the model nearer to being fooled. A gradient that is zero or NaN
    raises `AttackError`.
    """
    from cabinbench.attacks.white_box import state

    return state.margin_gradient(sample, clip)
