"""The architectures that `model.yaml` and `train` know by name. `models` builds them."""

from cabinbench.core.errors import suggest

# Each one's usual clip: its frames, and the side of its square picture.
ARCHITECTURES = {
    "x3d-xs": (4, 160),
    "x3d-s": (13, 160),
    "x3d-m": (16, 224),
    "c2d": (8, 224),
    "i3d": (8, 224),
    "slow": (8, 224),
    "c3d": (16, 112),
    "lrcn": (16, 299),
}


def architecture_named(text: str) -> str:
    """Our name for it. pytorchvideo's, such as `i3d_r50`, work too; others raise `ValueError`."""
    name = text.strip().lower().replace("_", "-").removesuffix("-r50").replace("i3d-slow", "slow")
    if name not in ARCHITECTURES:
        raise ValueError(f"unknown architecture '{text}'; {suggest(name, ARCHITECTURES)}")
    return name
