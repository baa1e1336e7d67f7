"""What the names and shapes of a checkpoint's tensors say about its `model.yaml`."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import torch

from cabinbench.bench.fitting.draft import Draft
from cabinbench.core.errors import InputError, MissingPartError
from cabinbench.core.model.architectures import ARCHITECTURES
from cabinbench.core.model.normalisations import IMAGENET, KINETICS
from cabinbench.core.model.yaml_text import listed
from cabinbench.models.architectures import build_architecture, classifier_of
from cabinbench.models.checkpoints import Tensors, WeightSet, find_sets
from cabinbench.models.weights import read_weights_file

_SAME_TENSORS = {"x3d-s": ("x3d-xs", "x3d-m")}
_BACKBONES = (
    *("inception_v3", "resnet18", "resnet34", "resnet50", "resnet101", "efficientnet_b0"),
    *("mobilenetv2_100", "mobilenetv3_small_100", "mobilenetv3_large_100"),
)


class _Match(NamedTuple):
    architecture: str
    backbone: str | None
    sets: list[WeightSet]
    classes: int


def read_checkpoint(draft: Draft) -> None:
    content = read_weights_file(draft.file)
    tensors = max((found.strays for found in find_sets(content, [], [])), key=len, default=None)
    if not tensors:
        raise InputError(f"{draft.file} holds no weights; give an ONNX file or a checkpoint")
    draft.put("source.weights", draft.file, "read")
    is_lrcn = any("lstm.weight_ih_l0" in name for name in tensors) and any(
        "classify.weight" in name for name in tensors
    )
    if match := next(_matches(content, is_lrcn), None):
        _describe_ours(draft, match)
    else:
        _describe_another(draft, tensors, is_lrcn)


def _matches(content: object, is_lrcn: bool) -> Iterator[_Match]:
    twins = {twin for twins in _SAME_TENSORS.values() for twin in twins}
    names = ["lrcn"] if is_lrcn else [n for n in ARCHITECTURES if n not in {"lrcn", *twins}]
    for name, backbone in product(names, _BACKBONES if is_lrcn else [None]):
        try:
            with torch.device("meta"):
                module = build_architecture(name, 2, backbone)
        except MissingPartError:
            continue  # it couldn't run here either
        own, head = module.state_dict(), classifier_of(module)
        needed = {key: own[key].shape for key in own if "num_batches_tracked" not in key}
        sets = [
            found
            for found in find_sets(content, list(own), [n for n, _ in module.named_parameters()])
            if found.tensors.keys() >= needed.keys()
            and not any(stray.startswith(found.prefix) and "." in stray for stray in found.strays)
            and all(found.tensors[k].shape == needed[k] or k.startswith(f"{head}.") for k in needed)
        ]
        if sets:
            yield _Match(name, backbone, sets, len(sets[0].tensors[f"{head}.weight"]))


def _describe_ours(draft: Draft, match: _Match) -> None:
    name, fits = match.architecture, "the tensors' names and shapes are those of"
    if twins := _SAME_TENSORS.get(name):
        note = f"{fits} {listed([name, *twins])}, which differ only in their usual clip"
        draft.put("source.architecture", name, "guessed", note)
    else:
        draft.put("source.architecture", name, "read", f"{fits} this one")
    if match.backbone:
        draft.put("source.backbone", match.backbone, "read")
    if match.sets[1:]:
        names = [found.name for found in match.sets]
        draft.put(
            "source.weights_key", names[0], "guessed", f"which of {listed(names)} do you ship?"
        )
    frames, side = ARCHITECTURES[name]
    for key, size in ("frames", frames), ("height", side), ("width", side):
        draft.put(f"clip.{key}", size, "guessed", f"usual for {name}; a checkpoint doesn't say")
    draft.put("input.layout", "NCTHW", "read")
    usual = IMAGENET if name == "lrcn" else KINETICS
    for key, value in usual.keys_for("rgb").items():
        draft.put(f"input.{key}", value, "guessed", usual.name)
    draft.class_counts = (match.classes,)


def _describe_another(draft: Draft, tensors: Tensors, is_lrcn: bool) -> None:
    if is_lrcn:
        draft.put("source.architecture", "lrcn", "guessed", "it has an LRCN's last layers")
        draft.put("source.backbone", None, "fill in", "the image network's name in timm")
        draft.put("input.layout", "NCTHW", "read")
    else:
        note = "FILE.py:FUNCTION, a function of no arguments that returns your torch.nn.Module"
        draft.put("source.factory", None, "fill in", note)
        draft.put("input.layout", None, "fill in", "the order of the input's axes, such as NCTHW")
    for key in ("frames", "height", "width"):
        draft.put(f"clip.{key}", None, "fill in", "as in training; a checkpoint doesn't say")
    kernels = [tensor for tensor in tensors.values() if tensor.ndim in (4, 5)]
    # A depthwise convolution has one input channel too, but is never the only candidate.
    if any(k.shape[1] == 1 for k in kernels) and not any(k.shape[1] == 3 for k in kernels):
        draft.put("input.channels", "grey", "guessed", "no convolution takes three channels")
    if matrices := [len(tensor) for tensor in tensors.values() if tensor.ndim == 2]:
        draft.class_counts = (max(2, min(matrices)),)
