"""Starting a training of an architecture: from random weights, a checkpoint or an image network."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from cabinbench.core.data.clip_sets import ClipEntry
from cabinbench.core.errors import InputError, cause_of
from cabinbench.core.hashes import hash_path
from cabinbench.core.model.architectures import ARCHITECTURES
from cabinbench.core.model.description import ModelCard
from cabinbench.core.model.input_format import InputFormat
from cabinbench.core.settings import validate
from cabinbench.core.specs import parse_size
from cabinbench.models.architectures import build_architecture, classifier_of, imagenet, stages_of
from cabinbench.models.network import ClipModel
from cabinbench.models.training.folder import WEIGHTS, as_yaml
from cabinbench.models.training.settings import Hyperparameters, TrainOptions
from cabinbench.models.training.splits import load_for_training
from cabinbench.models.training.trainable import TrainableModel
from cabinbench.models.weights import load_weights

_KINETICS = InputFormat(layout="NCTHW", mean=(0.45, 0.45, 0.45), std=(0.225, 0.225, 0.225))


@dataclass(frozen=True)
class StartingPoint:
    model: TrainableModel
    entries: list[ClipEntry]
    description: str
    """The text of the trained model's `model.yaml`."""
    settings: dict[str, Any]
    """What it adds to all that must stay the same for a training to be resumed."""


def start_from_architecture(
    arch: str, data: Path, settings: Hyperparameters, options: TrainOptions
) -> StartingPoint:
    card, entries = load_for_training(
        data, partial(_card, arch, options), options, seed=settings.seed
    )
    init = options.get("init")
    module, form, backbone = _initial_module(arch, len(card.labels), options)
    frozen = first_stages(stages_of(module), settings.freeze, arch)
    _check_takes(module, card)
    source = {"architecture": arch, "backbone": backbone, "weights": WEIGHTS}
    description = card.model_dump(mode="json", exclude_none=True)
    description["input"] = form.model_dump(mode="json", exclude_none=True)
    description["source"] = {key: value for key, value in source.items() if value}
    stored = {
        "backbone": backbone,
        "clip": card.clip.model_dump(),
        "init": hash_path(Path(init)) if init and Path(init).is_file() else init and str(init),
        "init_key": options.get("init_key"),
    }
    model = TrainableModel(module, ClipModel(module, form), card, frozen)
    return StartingPoint(model, entries, as_yaml(description), stored)


def first_stages(stages: list[nn.Module], count: int, name: str) -> list[nn.Module]:
    if count > len(stages):
        raise InputError(f"--freeze {count}: {name} has only {len(stages)} to freeze")
    return stages[:count]


def _card(arch: str, options: TrainOptions, labels: tuple[str, ...]) -> ModelCard:
    frames, side = ARCHITECTURES[arch]
    width, height = parse_size(options.get("size")) or (side, side)
    clip: dict[str, object] = {"frames": frames, "height": height, "width": width}
    for key in ("frames", "seconds", "fit"):
        if options.get(key) is not None:
            clip[key] = options.get(key)
    keys = {"name": arch, "labels": labels, "alarm": options.get("alarm"), "clip": clip}
    return validate(ModelCard, keys, where="train")


def _initial_module(
    arch: str, classes: int, options: TrainOptions
) -> tuple[nn.Module, InputFormat, str | None]:
    """The module, its input, and an LRCN's image network as `--backbone` or `--init` named it.

    `init` is a checkpoint file, or `timm/NAME` for an image network on the hub.
    """
    init, init_key, backbone = options.get("init"), options.get("init_key"), options.get("backbone")
    file = Path(init) if init and Path(init).is_file() else None
    if backbone and arch != "lrcn":
        raise InputError("--backbone goes with lrcn only")
    if options.get("freeze") and not init:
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
    return module, image.form if image else _KINETICS, backbone


def _check_takes(module: nn.Module, card: ModelCard) -> None:
    frames, height, width, _ = card.clip.dims
    try:
        with torch.no_grad():
            module.eval()(torch.zeros(1, 3, frames, height, width))
    except (RuntimeError, AssertionError) as error:
        raise InputError(
            f"{card.name} can't take {frames} frames of {width}x{height}: {cause_of(error, 150)}"
        ) from None
