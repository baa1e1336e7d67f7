"""Starting a video network from an image network on the Hugging Face hub."""

import re
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cabinbench.core.errors import InputError, cause_of
from cabinbench.core.extras import require
from cabinbench.core.model.input_format import InputFormat
from cabinbench.models.architectures import stages_of
from cabinbench.models.architectures.lrcn import Lrcn

_IN_A_BLOCK = {
    "downsample.0": "branch1_conv",
    "downsample.1": "branch1_norm",
    **{f"conv{n}": f"branch2.conv_{letter}" for n, letter in enumerate("abc", start=1)},
    **{f"bn{n}": f"branch2.norm_{letter}" for n, letter in enumerate("abc", start=1)},
}


@dataclass(frozen=True)
class ImageNetwork:
    backbone: str
    """Its architecture, as timm names it."""
    tensors: dict[str, Tensor]
    form: InputFormat


def download(hub_name: str) -> ImageNetwork:
    require("timm", "starting from ImageNet weights")
    import timm

    try:
        model = timm.create_model(f"hf-hub:{hub_name}", pretrained=True, num_classes=0)
    except Exception as error:  # the hub's client has many of its own
        raise InputError(f"--init {hub_name} can't be downloaded: {cause_of(error, 150)}") from None
    facts = vars(model)["pretrained_cfg"]
    form = InputFormat(layout="NCTHW", mean=facts["mean"], std=facts["std"])
    return ImageNetwork(facts["architecture"], model.state_dict(), form)


def start_from(image: ImageNetwork, model: nn.Module, name: str) -> None:
    """Copy each 2-D kernel into the middle frame of its 3-D one, so that the video network starts
    with the image network's answers.
    """
    if isinstance(model, Lrcn):
        model.backbone.load_state_dict(image.tensors)
        return
    if name not in ("c2d", "i3d", "slow") or image.backbone != "resnet50":
        raise InputError(
            f"{name} can't start from {image.backbone}: c2d, i3d and slow start from a resnet50, "
            "lrcn from any image network, and the others from a checkpoint file"
        )
    stages = [stage.state_dict() for stage in stages_of(model)]
    with torch.no_grad():
        for key, flat in image.tensors.items():
            if match := re.fullmatch(r"layer(\d)\.(\d+)\.(.+)\.(\w+)", key):
                stage, block, layer, kind = match.groups()
                own = stages[int(stage)][f"res_blocks.{block}.{_IN_A_BLOCK[layer]}.{kind}"]
            else:
                own = stages[0][key.replace("conv1", "conv").replace("bn1", "norm")]
            (own.zero_()[:, :, own.shape[2] // 2] if own.ndim == 5 else own).copy_(flat)
