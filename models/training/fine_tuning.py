"""Starting a training from the user's own `model.yaml`."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from torch import nn

from cabinbench.core.errors import InputError
from cabinbench.core.loader import check_loader
from cabinbench.core.model.description import ModelDescription, load_description
from cabinbench.core.model.probes import moving_scene
from cabinbench.core.reading import read_yaml
from cabinbench.models.architectures import stages_of
from cabinbench.models.network import Network, load_module
from cabinbench.models.streaming_network import StreamingNetwork
from cabinbench.models.training.adversary import pixels_of
from cabinbench.models.training.folder import WEIGHTS, as_yaml
from cabinbench.models.training.initial import StartingPoint, first_stages
from cabinbench.models.training.settings import Hyperparameters, TrainOptions
from cabinbench.models.training.splits import load_for_fine_tuning
from cabinbench.models.training.trainable import TrainableModel

_SET_BY_THE_MODEL = ("alarm", "init", "init_key", "backbone", "frames", "size", "seconds", "fit")


class _TextDumper(yaml.SafeDumper):
    """`read_yaml` leaves every value as text, and this writes it back without quotation marks."""

    yaml_implicit_resolvers = {}  # noqa: RUF012


def start_from_model(
    path: Path, data: Path, out: Path, settings: Hyperparameters, options: TrainOptions
) -> StartingPoint:
    description = _trainable_description(path, out, options)
    module = load_module(description)
    learnable = [parameter for parameter in module.parameters() if parameter.is_floating_point()]
    # What the user's code froze stays frozen, unless it froze everything for inference.
    learnable = [parameter for parameter in learnable if parameter.requires_grad] or learnable
    network = (StreamingNetwork if description.state else Network)(module, description)
    stages = stages_of(module) if description.source.architecture else _stages_in(module)
    frozen = first_stages(stages, settings.freeze, description.name)
    kept = {id(parameter) for stage in frozen for parameter in stage.parameters()}
    for parameter in learnable:
        parameter.requires_grad_(id(parameter) not in kept)
    model = TrainableModel(module, network, network.card, frozen, is_users=True)
    _check_learns(model, path)
    entries = load_for_fine_tuning(data, network.card, options, seed=settings.seed)
    check_loader(description, entries, options)
    stored = {"from": [network.fingerprint(), network.card.model_dump(mode="json")]}
    return StartingPoint(model, entries, _with_new_weights(description, out), stored)


def _trainable_description(path: Path, out: Path, options: TrainOptions) -> ModelDescription:
    for key in _SET_BY_THE_MODEL:
        if options.get(key) is not None:
            raise InputError(f"--{key.replace('_', '-')} goes with --arch; {path} says all that")
    if path.is_dir():
        raise InputError(f"--from {path} is a folder; give the model.yaml of the PyTorch model")
    description = load_description(path)
    if not description.source.is_pytorch:
        raise InputError(
            f"{path} names {'an ONNX file' if description.source.onnx else 'an engine'}, which "
            "can't be trained; describe the PyTorch model with 'factory' or 'architecture'"
        )
    for original in filter(None, (path, description.source.weights)):
        if original.resolve().parent == out.resolve():
            raise InputError(f"{out} holds the model to start from; give --out a new folder")
    return description


def _stages_in(module: nn.Module) -> list[nn.Module]:
    """The module's parts that have weights, in the order of their definition, but for the last."""
    parts = [part for part in module.children() if any(True for _ in part.parameters())]
    return _stages_in(parts[0]) if len(parts) == 1 else parts[:-1]


def _check_learns(model: TrainableModel, path: Path) -> None:
    learning = [parameter for parameter in model.module.parameters() if parameter.requires_grad]
    if not learning:
        raise InputError(
            f"{path}: the model has no float weights to train; if it is quantised or frozen "
            "TorchScript, describe the model that it was made from"
        )
    with model.running(), torch.enable_grad():
        clips = pixels_of(np.stack([moving_scene(model.card.clip, 0)]), model)
        if not model.on_clips(clips).requires_grad:
            raise InputError(
                f"{path}: no gradient reaches the model's weights; look for no_grad or detach in "
                "forward()"
            )


def _with_new_weights(description: ModelDescription, out: Path) -> str:
    """The same `model.yaml`, for the folder `out`. It names the user's code where that is."""
    written: Any = read_yaml(description.path)
    source = {key: getattr(description.source, key) for key in ("architecture", "backbone")}
    for key in ("factory", "loader"):
        if code := getattr(description.source, key):
            source[key] = f"{os.path.relpath(code.file.resolve(), out.resolve())}:{code.function}"
    source = {key: value for key, value in source.items() if value} | {"weights": WEIGHTS}
    return as_yaml(written | {"labels": list(description.labels), "source": source}, _TextDumper)
