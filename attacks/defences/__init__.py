"""The table of defences, which stand in front of the engine. None needs torch."""

from cabinbench.attacks.defences.base import Defence
from cabinbench.attacks.defences.compression import Compression
from cabinbench.attacks.defences.smoothing import LocalGradientSmoothing
from cabinbench.attacks.defences.text_removal import TextRemoval
from cabinbench.core.specs import parse_spec

__all__ = ["Defence", "parse_defence"]

DEFENCES: dict[str, type[Defence]] = {
    "lgs": LocalGradientSmoothing,
    "h264": Compression,
    "text-removal": TextRemoval,
}


def parse_defence(spec: str) -> Defence:
    return parse_spec(spec, DEFENCES, "defence")
