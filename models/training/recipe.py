"""A training's settings, and what each may be."""

from typing import Annotated

from pydantic import AfterValidator, Field

from cabinbench.core.model.architectures import architecture_named
from cabinbench.core.settings import Settings


class Recipe(Settings):
    arch: Annotated[str, AfterValidator(architecture_named)]
    backbone: str | None
    epochs: int = Field(ge=1, description="a whole number of epochs, from 1")
    batch: int = Field(ge=2, description="a whole number of clips, from 2")
    learning_rate: float = Field(gt=0, description="a number above 0, such as 0.001")
    freeze: int = Field(ge=0, description="a number of stages, from 0")
    seed: int
