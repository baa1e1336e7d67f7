"""What a bundle records of the layers that an FP16 or INT8 graph keeps in float32."""

from typing import Literal

from pydantic import BaseModel

Reason = Literal["named", "error", "range"]
JudgedOn = Literal["held-out clips", "calibration clips", "probes", "probes and clips"]


class KeptLayer(BaseModel):
    node: str
    module: str | None
    reason: Reason
    """`--keep` named it, it adds too much error, or it has values that FP16 can't hold."""
    error: float | None = None
    """The most that it moved a margin, when it alone was in the lower precision."""


class Mixture(BaseModel):
    kept: list[KeptLayer]
    layers: int
    """How many the precision can take, with the kept ones."""
    share_left: float | None
    """Of the multiplications in those layers, the share that is left in the lower precision."""
    share_of_all: float | None
    """The same as a share of those in all convolutions and matrix products."""
    max_error: float
    """The stated agreement: how far a margin may move."""
    met: bool
    judged_on: JudgedOn
    clips: int
    error: float
    """The most that a margin moved on those."""
    changed: int
    """How many of them got another verdict or alarm."""
