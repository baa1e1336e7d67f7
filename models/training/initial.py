"""The model that a training starts from: random weights, a checkpoint, or an image network."""

from dataclasses import dataclass
from pathlib import Path

from torch import nn

from cabinbench.core.errors import InputError
from cabinbench.core.model.input_format import InputFormat
from cabinbench.models.architectures import build_architecture, classifier_of, imagenet, stages_of
from cabinbench.models.training.settings import Hyperparameters
from cabinbench.models.weights import load_weights

_KINETICS = InputFormat(layout="NCTHW", mean=(0.45, 0.45, 0.45), std=(0.225, 0.225, 0.225))


@dataclass(frozen=True)
class InitialModel:
    module: nn.Module
    form: InputFormat
    backbone: str | None
    """The image network of an LRCN, as `--backbone` or `--init` named it."""
    frozen: list[nn.Module]


def initial_model(
    settings: Hyperparameters, classes: int, init: str | Path | None, init_key: str | None
) -> InitialModel:
    """`init` is a checkpoint file, or `timm/NAME` for an image network on the hub."""
    arch, backbone, freeze = settings.arch, settings.backbone, settings.freeze
    file = Path(init) if init and Path(init).is_file() else None
    if backbone and arch != "lrcn":
        raise InputError("--backbone goes with lrcn only")
    if freeze and not init:
        raise InputError("--freeze would keep random weights; add --init")
    if init and not file and not str(init).startswith("timm/"):
        raise InputError(f"--init {init}: no such file; a model on the hub starts with timm/")
    if init_key is not None and not file:
        raise InputError("--init-key needs --init with a checkpoint file")
    image = imagenet.download(str(init)) if init and not file else None
    if image and arch == "lrcn":
        if backbone not in (None, image.backbone):
            raise InputError(f"--init {init} is a {image.backbone}; leave out --backbone")
        backbone = image.backbone
    module = build_architecture(arch, classes, backbone)
    if image:
        imagenet.start_from(image, module, arch)
    elif file:
        classifier = classifier_of(module)
        load_weights(module, file, key=init_key, key_option="--init-key", except_for=classifier)
    stages = stages_of(module)
    if freeze > len(stages):
        raise InputError(f"--freeze {freeze}: {arch} has only {len(stages)} to freeze")
    return InitialModel(module, image.form if image else _KINETICS, backbone, stages[:freeze])
