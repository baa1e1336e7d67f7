"""The architectures that `model.yaml` and `train` know by name. `models` builds them."""

from dataclasses import dataclass

from cabinbench.core.errors import suggest


@dataclass(frozen=True)
class UsualClip:
    frames: int
    side: int


ARCHITECTURES = {
    "x3d-xs": UsualClip(4, 160),
    "x3d-s": UsualClip(13, 160),
    "x3d-m": UsualClip(16, 224),
    "c2d": UsualClip(8, 224),
    "i3d": UsualClip(8, 224),
    "slow": UsualClip(8, 224),
    "c3d": UsualClip(16, 112),
    "lrcn": UsualClip(16, 299),
}
DEFAULT_BACKBONE = "inception_v3"


def architecture_named(text: str) -> str:
    """pytorchvideo's spellings, such as `i3d_r50`, work too. Raises `ValueError`."""
    name = text.strip().lower().replace("_", "-").removesuffix("-r50").replace("i3d-slow", "slow")
    if name not in ARCHITECTURES:
        raise ValueError(f"unknown architecture '{text}'; {suggest(name, ARCHITECTURES)}")
    return name
