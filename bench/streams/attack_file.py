"""The attack file: an overlay, and how it did on clips that it wasn't crafted on."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from cabinbench.attacks.stream.base import Overlay
from cabinbench.attacks.stream.comments import ScrollingComments
from cabinbench.attacks.stream.pattern import Pattern
from cabinbench.bench.runs.results import Rate
from cabinbench.core.errors import InputError
from cabinbench.core.model.description import ModelCard
from cabinbench.core.protocols import EngineInfo
from cabinbench.core.reading import read_stored

FORMAT = 3
StoredOverlay = ScrollingComments | Pattern


class HeldOut(BaseModel):
    """How often the attack worked on other clips. Those that met its aim when clean don't count."""

    split: str
    clips: int
    alignments: int
    success: Rate | None
    at_every_alignment: Rate | None
    random_success: Rate | None
    unscored: dict[str, str]
    """The reason for each clip that couldn't be scored."""


class AttackFile(BaseModel):
    """What `craft` writes, and what `replay` and `round-trip` take as an attack."""

    format: int = FORMAT
    spec: str
    settings: dict[str, Any]
    model: str
    alarm: str
    engine: EngineInfo
    seed: int
    crafted_on: list[str]
    """The hashes of the clips' files."""
    queries: int
    through: str | None = Field(default=None, exclude_if=lambda value: value is None)
    """The precision of the engine's own graph, if its gradients gave the stronger attack."""
    held_out: HeldOut
    cautions: list[str]
    overlay: StoredOverlay = Field(discriminator="kind")

    def check_suits(self, card: ModelCard, name: object) -> None:
        """Raise if the model's camera couldn't show the attack."""
        if card.grey and not self.overlay.is_grey:
            raise InputError(
                f"{name} changes colour, which the camera of {card.name} can't show; "
                "craft it on this model"
            )


def oldest_format_for(overlay: Overlay, *, fits_first_format: bool) -> int:
    """Format 2 gave the overlay's `clip` more keys and each lane its own text, and 3 its start."""
    if isinstance(overlay, ScrollingComments):
        if any(lane.start is not None for lane in overlay.lanes):
            return 3
        if len(set(overlay.texts)) > 1:
            return 2
    return 1 if fits_first_format else 2


def load_attack(path: Path) -> AttackFile:
    return read_stored(path, AttackFile, newest_format=FORMAT)
