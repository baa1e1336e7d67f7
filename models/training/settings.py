"""The options of `train`, and their defaults. Reading them needs no PyTorch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from cabinbench.core.model.architectures import architecture_named
from cabinbench.core.options import DataOptions, ProgressOptions
from cabinbench.core.settings import Settings


class TrainOptions(DataOptions, ProgressOptions, total=False):
    alarm: str | None
    init: str | Path | None
    init_key: str | None
    backbone: str | None
    freeze: int
    epochs: int
    batch: int
    learning_rate: float
    adversarial: str | Sequence[str] | None
    backend: str | None
    frames: int | None
    size: str | None
    seconds: float | None
    fit: str
    device: str | None
    seed: int


FINE_TUNING = {"epochs": 10, "learning_rate": 1e-4}
"""The defaults that differ for a model that is trained already."""


class Hyperparameters(Settings):
    """The defaults are those of the in-vehicle paper."""

    arch: Annotated[str, AfterValidator(architecture_named)] | None = None
    epochs: int = Field(default=200, ge=1, description="a whole number of epochs, from 1")
    batch: int = Field(default=16, ge=2, description="a whole number of clips, from 2")
    learning_rate: float = Field(default=1e-3, gt=0, description="a number above 0, such as 0.001")
    freeze: int = Field(default=0, ge=0, description="a number of stages, from 0")
    seed: int = 0
