"""What a bundle records of the layers that an FP16 or INT8 graph keeps in float32."""

from typing import Literal

from pydantic import BaseModel

from cabinbench.core.text import counted, percent

Reason = Literal["named", "error", "range"]
JudgedOn = Literal["held-out clips", "calibration clips", "probes", "probes and clips"]


class KeptLayer(BaseModel):
    node: str
    module: str | None
    reason: Reason
    """`--keep` named it, it adds too much error, or it has values that FP16 can't hold."""
    error: float | None = None
    """The most that it moved a margin, when it alone was in the lower precision."""

    @property
    def description(self) -> str:
        alone = "NaN or infinity" if self.error is None else f"an error of up to {self.error:.2g}"
        reasons = {
            "named": "named by --keep",
            "error": f"alone it gives {alone}",
            "range": "it has values too large or too small for fp16",
        }
        operator = self.node.rpartition("/")[2]
        name = f"{self.module} ({operator})" if self.module else self.node
        return f"{name}: {reasons[self.reason]}"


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

    def summary(self, precision: str) -> str:
        layers = counted(self.layers, "layer")
        kept = (
            f"Of the {layers} that {precision} can take, float32 keeps {len(self.kept) or 'none'}."
        )
        if self.share_left is None:
            return kept
        return (
            f"{kept} {percent(self.share_left)} of their multiplications are left in {precision}, "
            f"which is {percent(self.share_of_all)} of the model's."
        )

    @property
    def agreement(self) -> str:
        few = ", which were too few to hold any out" * (self.judged_on == "calibration clips")
        return (
            f"On {self.clips} {self.judged_on}{few}, a margin moves by up to {self.error:.2g}, "
            f"with {counted(self.changed, 'changed verdict')}. That "
            f"{'meets' if self.met else 'MISSES'} the agreement of {self.max_error:g}."
        )
