"""Building an architecture by name. Each takes (N, 3, T, H, W) of any size, and gives logits."""

import warnings

from torch import nn

from cabinbench.core.extras import require
from cabinbench.models.architectures.lrcn import Lrcn
from cabinbench.models.architectures.resnext import ResNeXt3d


def _from_pytorchvideo(name: str, classes: int) -> nn.Module:
    require("pytorchvideo", f"the architecture {name}")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it uses parts of torch that are deprecated
        from pytorchvideo.models import hub

    model: nn.Module = getattr(hub, name)(model_num_class=classes, head_activation=None)
    # Its last pool has a fixed size, which covers the whole map at the usual clip size only.
    head = model.get_submodule("blocks")[-1]  # type: ignore[index]
    (head if isinstance(head.pool, nn.AvgPool3d) else head.pool).pool = nn.AdaptiveAvgPool3d(1)
    # C2D and I3D pool frames in pairs, and would drop an odd last one.
    for block in model.get_submodule("blocks").children():
        if isinstance(block, nn.MaxPool3d):
            block.ceil_mode = True
    return model


def build_architecture(name: str, classes: int, backbone: str | None = None) -> nn.Module:
    """Build one of `ARCHITECTURES`, with random weights."""
    if name == "lrcn":
        return Lrcn(classes, backbone or "inception_v3")
    if name == "c3d":
        return ResNeXt3d(classes)
    return _from_pytorchvideo(name.replace("-", "_") if "x3d" in name else f"{name}_r50", classes)


def stages_of(model: nn.Module) -> list[nn.Module]:
    """The parts that can be frozen, in order from the input. The head is not among them."""
    if isinstance(model, Lrcn):
        return [model.backbone]
    if isinstance(model, ResNeXt3d):
        return model.stages
    *blocks, _ = model.get_submodule("blocks").children()
    return [block for block in blocks if any(True for _ in block.parameters())]


def classifier_of(model: nn.Module) -> str:
    """The name of the layer whose size is the number of classes."""
    return [str(name) for name, layer in model.named_modules() if isinstance(layer, nn.Linear)][-1]
