"""Weights from safetensors files and PyTorch checkpoints, without running any code in them."""

import pickle
import re
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import nn

from cabinbench.core.errors import InputError, cause_of, some_of, suggest
from cabinbench.core.extras import require
from cabinbench.models.checkpoints import Tensors, WeightSet, find_sets
from cabinbench.models.pickles import load_checkpoint

_MEND = "save them with torch.save(model.state_dict(), path), and no other options"
# What DataParallel and torch.compile put in front of every key.
_WRAPPER_PREFIX = re.compile(r"^(module\.|_orig_mod\.)+")
_AVERAGE = re.compile(r"(?<![a-z])(ema|swa|avg|averaged?|shadow|teacher)(?![a-z])", re.IGNORECASE)


def load_weights(
    module: nn.Module,
    path: Path,
    *,
    key: str | None = None,
    key_option: str = "source.weights_key",
    except_for: str | None = None,
) -> None:
    """Load a file into `module`. The file's weights must match the module's, key for key.

    `key` names one of several sets of weights, and the user gives it with `key_option`. The
    layer `except_for` keeps its own tensors, as a classifier must for other classes.
    """
    while _is_wrapper(module):
        module = next(module.children())
    own, parameters = module.state_dict(), [name for name, _ in module.named_parameters()]
    sets = find_sets(read_weights_file(path), list(own), parameters)
    if not sets:
        raise InputError(f"{path} holds no weights; {_MEND}")
    # Batch norm's step counter plays no part in inference, and old checkpoints lack it.
    needed = {
        name: tensor
        for name, tensor in own.items()
        if "num_batches_tracked" not in name
        and not (except_for and name.startswith(f"{except_for}."))
    }
    fitting = _loadable_sets(sets, needed, parameters)
    if key is not None:
        named = [found for found in sets if found.name == key]
        sets = named or [found for found in sets if found.name.startswith(f"{key}.")]
        if not sets:
            mend = suggest(key, fitting) if fitting else "none in it fit the model"
            raise InputError(f"{key_option}: {path} has no weights under '{key}'; {mend}")
    candidates = {found.name: fitting[found.name] for found in sets if found.name in fitting}
    chosen = next((found for found in sets if found.name in candidates), sets[0])
    tensors = candidates.get(chosen.name, chosen.tensors)
    if not all(_same(tensors, other, needed) for other in candidates.values()):
        raise InputError(
            f"{path} holds {len(candidates)} sets of weights that fit the model "
            f"({some_of(map(repr, candidates), 8)}); name the one that you ship with {key_option}"
        )
    _check_fit(chosen, tensors, needed, path, key_option if key is None else None)
    counters = {name: tensors[name] for name in tensors if "num_batches_tracked" in name}
    module.load_state_dict({name: tensors[name] for name in needed} | counters, strict=False)


def _is_wrapper(module: nn.Module) -> bool:
    keys = list(module.state_dict())
    return (
        len(list(module.children())) == 1 and bool(keys) and all(map(_WRAPPER_PREFIX.match, keys))
    )


def _loadable_sets(
    sets: list[WeightSet], needed: Tensors, parameters: list[str]
) -> dict[str, Tensors]:
    """The sets that could be loaded, by name. An average often leaves out the buffers or the
    frozen layers, and then takes those of the first whole set.
    """
    fitting: dict[str, Tensors] = {}
    for found in sets:
        is_copy = _AVERAGE.search(found.name) or found.tensors.keys() >= needed.keys() & parameters
        tensors = (next(iter(fitting.values()), {}) if is_copy else {}) | found.tensors
        if found.tensors and all(
            name in tensors and tensors[name].shape == needed[name].shape for name in needed
        ):
            fitting[found.name] = tensors
    return fitting


def _same(first: Tensors, second: Tensors, needed: Tensors) -> bool:
    return first is second or all(
        torch.equal(first[name].to(own.dtype), second[name].to(own.dtype))
        for name, own in needed.items()
    )


def _check_fit(
    chosen: WeightSet, tensors: Tensors, needed: Tensors, path: Path, key_option: str | None
) -> None:
    """Raise if the set lacks a tensor, or has an extra or a misshapen one.

    Tensors outside the set's prefix may be layers that the model lacks. So they count as extra,
    unless they are single numbers or the user named the set (`key_option` is then None).
    """
    if any(
        own.numel() and name in tensors and not tensors[name].numel()
        for name, own in needed.items()
    ):
        raise InputError(
            f"{path} holds empty tensors, as DeepSpeed's ZeRO stage 3 writes; "
            "gather the weights with the zero_to_fp32.py that DeepSpeed saved with them"
        )
    inside = [name for name in chosen.strays if name.startswith(chosen.prefix)]
    outside = [name for name, t in chosen.strays.items() if t.ndim and name not in inside]
    faults = {
        "missing keys": [name for name in needed if name not in tensors],
        "extra keys": inside + outside if key_option else inside,
        "wrong shapes": [
            f"{name} is {tuple(tensors[name].shape)}, not {tuple(own.shape)}"
            for name, own in needed.items()
            if name in tensors and tensors[name].shape != own.shape
        ],
    }
    if listed := [f"{fault}: {some_of(names, 3)}" for fault, names in faults.items() if names]:
        if faults["extra keys"] and not (inside or listed[1:]):
            listed.append(f"if '{chosen.name}' is the whole model, name it with {key_option}")
        raise InputError(f"{path} doesn't fit the model: {'; '.join(listed)}")


def read_weights_file(path: Path) -> Any:
    if path.is_dir():
        raise InputError(
            f"{path} is a folder; name the file of weights in it, such as model.safetensors "
            "or DeepSpeed's mp_rank_00_model_states.pt"
        )
    is_safetensors = path.suffix.lower() == ".safetensors"
    if is_safetensors:
        require("safetensors", f"reading {path.name}")
    try:
        if is_safetensors:
            from safetensors.torch import load_file

            return load_file(path)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # what they warn of is an error next
            return load_checkpoint(path)
    except pickle.UnpicklingError as error:
        found = re.search(r"GLOBAL ([\w.]+)", str(error))
        what = f"calls for {found[1]}" if found else "isn't a file of plain weights"
        raise InputError(f"{path} {what}, and is not loaded; {_MEND}") from None
    except Exception as error:  # a damaged file raises nearly anything
        cause = "it is TorchScript" if "TorchScript" in str(error) else cause_of(error, 150)
        raise InputError(f"{path} can't be read as weights ({cause}); {_MEND}") from None
