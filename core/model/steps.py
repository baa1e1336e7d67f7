"""How a streaming model sees a clip: in steps of `state.frames`, from a state of zeros."""

from types import ModuleType
from typing import Any, TypeVar

import numpy as np

from cabinbench.core.errors import InputError
from cabinbench.core.model.description import ModelCard, OverTime

Card = TypeVar("Card", bound=ModelCard)
Array = TypeVar("Array", bound=Any)


def of_one_step(card: Card) -> Card:
    """The card or description of one call, as of an ordinary model with a short clip."""
    assert card.state is not None, "only a streaming model has steps"
    if card.clip.frames % card.state.frames:
        raise InputError(
            f"{card.name}: state.frames is {card.state.frames}, so a clip of {card.clip.frames} "
            "frames isn't a whole number of steps; make clip.frames a multiple of it"
        )
    clip = card.clip.model_copy(update={"frames": card.state.frames})
    return card.model_copy(update={"clip": clip, "state": None})


def steps_in_a_clip(card: ModelCard) -> int:
    return card.clip.frames // card.state.frames if card.state else 1


def pool_steps(logits: Array, over_time: OverTime | None, library: ModuleType = np) -> Array:
    """A clip's logits from those of its steps, which are the first axis."""
    pooled: Array = (
        logits[-1]
        if over_time == "last"
        else (library.amax if over_time == "max" else library.mean)(logits, 0)
    )
    return pooled
