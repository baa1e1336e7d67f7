"""Finding out whether a model gives logits or probabilities, and how to get logits from it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from cabinbench.core.errors import InputError
from cabinbench.core.model.description import ModelDescription, OutputKind
from cabinbench.core.model.input_format import InputFormat
from cabinbench.core.model.probes import moving_scene
from cabinbench.core.model.step_logits import StepLayout, find_steps
from cabinbench.core.protocols import Clips, Logits

Activation = Literal["softmax", "sigmoid"]
Inputs = list[NDArray[np.float32]]
"""An array for each of a model's pathways."""

# As near to 0 (or, for a sigmoid, to 1) as float32 tells probabilities apart.
PROBABILITY_FLOOR: dict[Activation, float] = {"softmax": 1e-30, "sigmoid": 2**-24}
_POOLED_ALIKE = {("last", "softmax"), ("last", "sigmoid"), ("max", "sigmoid")}


@dataclass(frozen=True)
class Head:
    """What a source model's output is, and so how it becomes one logit for each label."""

    kind: OutputKind
    single: bool
    """The model has one output, the score of the second label."""
    cut: bool
    """The model's last softmax or sigmoid is skipped, since a saturated one loses the logits."""
    steps: StepLayout | None = None
    """The model gives scores for each frame or step."""

    @property
    def to_invert(self) -> Activation | None:
        """The activation that couldn't be skipped, and must be undone with a logarithm."""
        return None if self.cut or self.kind == "logits" else self.kind

    @property
    def precise_within(self) -> float | None:
        """Past this logit, two float32 runtimes round a sigmoid too differently to compare."""
        return 9.0 if self.to_invert == "sigmoid" else None

    @property
    def card_output(self) -> OutputKind:
        """One output z becomes the logits (0, z), which are read like any other pair."""
        return "logits" if self.single else self.kind

    def logits(self, values: NDArray[np.float32]) -> Logits:
        """`values` is the model's output for a batch, as it comes or with a row for each clip."""
        values = self.steps.pool(values) if self.steps else values.reshape(len(values), -1)
        if self.to_invert:
            floor = np.float32(PROBABILITY_FLOOR[self.to_invert])
            rest = np.log(np.maximum(1 - values, floor)) if self.kind == "sigmoid" else 0
            values = (np.log(np.maximum(values, floor)) - rest).astype(np.float32)
        return np.concatenate([np.zeros_like(values), values], axis=1) if self.single else values


LOGITS = Head("logits", single=False, cut=False)
"""The head of a model that already gives one logit for each label."""


def model_input(clips: Clips, form: InputFormat) -> NDArray[np.float32]:
    """Normalise one pathway's clips as the source model takes them."""
    return form.normalise(clips.astype(np.float32), *form.offset_and_scale())


def model_inputs(clips: Clips, form: InputFormat) -> Inputs:
    """All that the source model takes for these clips."""
    return [model_input(frames, form) for frames in form.split(clips)]


def probing_inputs(description: ModelDescription) -> list[Inputs]:
    """Three ordinary inputs, and two extreme ones that push any logit outside 0 to 1."""
    scenes = (moving_scene(description.clip, index) for index in (0, 2, 4))
    ordinary = [model_inputs(scene[None], description.input) for scene in scenes]
    extreme = ([values * np.float32(gain) for values in ordinary[0]] for gain in (100, -100))
    return [*ordinary, *extreme]


def identify_head(
    values: NDArray[np.float32], last_layer: Activation | None, description: ModelDescription
) -> Head:
    """Work out whether a model gives logits or probabilities, and whether for each step.

    `values` stacks its output for each of `probing_inputs`, in the shape that one clip gives.
    `last_layer` is the softmax or sigmoid that the output came straight from, if one was found.
    """
    where, stated = description.path, description.output
    if steps := find_steps(values.shape[1:], description):
        values = np.concatenate([steps.by_step(output)[0] for output in values])
    values = values.reshape(len(values), -1)
    width = values.shape[1]
    if not np.isfinite(values[0]).all():
        raise InputError(f"{where}: source: the model gives NaN or infinity; check its weights")
    values = values[np.isfinite(values).all(axis=1)]
    bounded = values.min() >= -1e-6 and values.max() <= 1 + 1e-6
    found: OutputKind | None = None
    if not bounded:
        found = "logits"
    elif last_layer == "sigmoid":
        found = "sigmoid"
    elif width > 1 and np.allclose(values.sum(axis=1), 1, atol=2e-3):
        found = "softmax"
    elif last_layer == "softmax":
        raise InputError(f"{where}: source: the model's last softmax isn't over its classes")

    if stated and found and stated != found:
        raise InputError(
            f"{where}: output: says {stated}, but the model gives {found}; "
            f"write 'output: {found}' or leave it out"
        )
    kind = found or stated
    if kind is None or (kind == "softmax" and not found):
        raise InputError(
            f"{where}: output: the model's outputs stay within 0-1 but don't add up to 1; "
            "write 'output: sigmoid' if they are probabilities, or 'output: logits'"
        )
    # The mean of probabilities isn't that of their logits, so those are pooled as they come.
    pools_alike = not steps or (steps.over_time, kind) in _POOLED_ALIKE
    return Head(kind, single=width == 1, cut=last_layer == kind and pools_alike, steps=steps)
