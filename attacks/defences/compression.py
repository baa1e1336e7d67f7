"""Compression, which drops fine detail and some of an attack with it."""

from pydantic import Field

from cabinbench.attacks.defences.base import Defence
from cabinbench.core.protocols import Clip
from cabinbench.core.registry import register
from cabinbench.core.video.encoding import after_h264


@register("defence", "h264")
class Compression(Defence):
    crf: int = Field(default=23, ge=1, le=51, description="from 1 (best) to 51")

    def describe(self) -> str:
        return f"Encodes each clip as H.264 at a CRF of {self.crf}, and decodes it."

    def __call__(self, clip: Clip) -> Clip:
        return after_h264(clip, crf=self.crf)
