"""Reading a model that gives scores for each frame or step, as I3D and image networks do."""

import math
from dataclasses import dataclass
from types import ModuleType

import numpy as np

from cabinbench.core.errors import InputError
from cabinbench.core.model.description import ModelDescription, OverTime
from cabinbench.core.model.input_format import Array
from cabinbench.core.model.steps import pool_steps


@dataclass(frozen=True)
class StepLayout:
    """Where the steps are in a model's output, and how they become one answer for the clip."""

    shape: tuple[int, ...]
    """Of the output for one clip. Every axis but that of the classes counts steps."""
    class_axis: int
    batch_axis: int
    over_time: OverTime

    @property
    def width(self) -> int:
        return self.shape[self.class_axis]

    @property
    def count(self) -> int:
        return math.prod(self.shape) // self.width

    @property
    def any_batch(self) -> tuple[int, ...]:
        """The output's shape, with -1 for the axis that grows with the number of clips."""
        return tuple(-1 if axis == self.batch_axis else n for axis, n in enumerate(self.shape))

    @property
    def order(self) -> tuple[int, ...]:
        """The transpose that puts the clips first and the classes last."""
        ends = self.batch_axis, self.class_axis
        return (ends[0], *(axis for axis in range(len(self.shape)) if axis not in ends), ends[1])

    def by_step(self, values: Array, library: ModuleType = np) -> Array:
        """The output for a batch as (clips, steps, classes). `library` is numpy or torch."""
        ordered = _transposed(values.reshape(self.any_batch), self.order, library)
        steps: Array = ordered.reshape(-1, self.count, self.width)
        return steps

    def pool(self, values: Array, library: ModuleType = np) -> Array:
        """The output for a batch as (clips, classes)."""
        steps = _transposed(self.by_step(values, library), (1, 0, 2), library)
        return pool_steps(steps, self.over_time, library)


def _transposed(values: Array, order: tuple[int, ...], library: ModuleType) -> Array:
    transposed: Array = (library.transpose if library is np else library.permute)(values, order)
    return transposed


def find_steps(shape: tuple[int, ...], description: ModelDescription) -> StepLayout | None:
    """Read the shape of the output for one clip. Returns None if it holds just one answer."""
    class_axis = _class_axis(shape, description)
    if class_axis is None:
        return None
    shape = (*shape, 1) if class_axis == len(shape) else shape
    time_first = shape[0] > 1 and shape[1] == 1 and "N" in description.input.groups
    batch_axis = 1 if time_first and class_axis != 1 else 0
    steps = StepLayout(shape, class_axis, batch_axis, description.over_time or "mean")
    return steps if steps.count > 1 else None


def _class_axis(shape: tuple[int, ...], description: ModelDescription) -> int | None:
    """It is one past the last axis if each step has a single score."""
    where, classes, size = description.path, len(description.labels), math.prod(shape)
    widths, shown = (classes, 1) if classes == 2 else (classes,), " x ".join(map(str, shape))
    if (stated := description.class_axis) is not None:
        axis = stated + len(shape) if stated < 0 else stated
        if not 0 < axis < len(shape) or shape[axis] not in widths:
            raise InputError(
                f"{where}: class_axis: the model gives {shown} for one clip, and its axis {stated} "
                f"doesn't hold the {classes} labels; count the axes from 0, which is the batch"
            )
        return axis
    if size in widths and not _may_be_two_steps(shape, description):
        return None
    # No model has more steps than frames, so a longer axis is one of classes that aren't listed.
    frames = description.clip.frames
    axes = [axis for axis in range(1, len(shape)) if shape[axis] == classes]
    if size == 2 == classes and axes:
        raise InputError(
            f"{where}: the model gives {shown} for one clip, which may be two classes or two "
            f"steps; add 'class_axis: {axes[0]}' if they are classes, or else "
            f"'class_axis: {shape.index(1, 1)}'"
        )
    if len(axes) == 1 and size <= classes * frames:
        return axes[0]
    if axes and size <= classes * frames:
        raise InputError(
            f"{where}: the model gives {shown} for one clip, so the classes can't be told from the "
            f"steps; add 'class_axis: {axes[0]}' if classes come first, or 'class_axis: {axes[-1]}'"
        )
    mend = "list one name for each output"
    if classes == 2 and size <= frames:
        if description.over_time:
            return len(shape)
        mend += ", or add 'over_time: mean' if they are one score for each step"
    gives = f"{size} numbers" if size in shape else shown
    raise InputError(
        f"{where}: labels: lists {classes} names, but the model gives {gives} a clip; {mend}"
    )


def _may_be_two_steps(shape: tuple[int, ...], description: ModelDescription) -> bool:
    """Whether two numbers may be a single score for each of two steps, and not two classes."""
    if math.prod(shape) != 2 or description.clip.frames < 2:
        return False
    if shape[0] == 2 and shape[1:]:  # a row for each frame
        return "NT" in description.input.groups and description.clip.frames == 2
    return len(shape) > 2 and description.over_time is not None
