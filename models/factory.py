"""The user's own PyTorch module: built by their function, or copied from one in memory."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from cabinbench.core.errors import InputError
from cabinbench.core.model.description import ModelDescription
from cabinbench.core.model.source_section import Factory
from cabinbench.core.user_code import import_from_file, running_user_code
from cabinbench.models.weights import load_weights


def build_module(description: ModelDescription, factory: Factory) -> nn.Module:
    """Call the function that `source.factory` names, and load the weights into what it returns."""
    source, where = description.source, f"{description.path}: source.factory"
    function = import_from_file(factory.file, factory.function, where)
    call = f"{where}: {factory.function}()"
    module = _call_factory(function, call)
    if source.weights:
        with running_user_code(f"{where}: loading the weights"):
            load_weights(module, source.weights, key=source.weights_key)
    elif not _same_weights(module, _call_factory(function, call)):
        raise InputError(
            f"{description.path}: source.weights is missing, and {factory.function}() "
            "builds random weights; add the path of the trained ones"
        )
    return module


def copy_module(module: nn.Module, where: object) -> nn.Module:
    """A float32 copy on the CPU, without gradients."""
    module = _unwrap(module)
    computed = {
        id(value): value.detach().cpu().clone()
        for layer in module.modules()
        for value in vars(layer).values()
        if is_computed(value)
    }
    with running_user_code(f"{where}: copying the module"):
        return copy.deepcopy(module, computed).cpu().float()


def is_computed(value: object) -> bool:
    """`deepcopy` refuses such a tensor: a kept activation, say, or `weight_norm`'s weight."""
    return isinstance(value, Tensor) and not value.is_leaf


@contextmanager
def forbidding_calls_to(original: nn.Module) -> Iterator[None]:
    """A lambda in a copied module still points to the original's layers. Running one of those
    could change the original's batch norms, and would give the answers of training mode.
    """
    layers = set(original.modules())

    def refuse(layer: nn.Module, inputs: object) -> None:
        if layer in layers:
            raise InputError(
                f"Model({type(original).__name__}): its {type(layer).__name__} is called through "
                "a lambda or a global name, so it can't be copied; call it from a method"
            )

    with nn.modules.module.register_module_forward_pre_hook(refuse):
        yield


def _call_factory(function: Callable[[], object], call: str) -> nn.Module:
    with running_user_code(call):
        module = function()
    if not isinstance(module, nn.Module):
        raise InputError(
            f"{call} returned {type(module).__name__}; make it return a torch.nn.Module"
        )
    return _unwrap(module).cpu().float()


def _unwrap(module: nn.Module) -> nn.Module:
    """Take off what `DataParallel` and `torch.compile` put around a model."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        module = module.module
    uncompiled: nn.Module = getattr(module, "_orig_mod", module)
    return uncompiled


def _same_weights(first: nn.Module, second: nn.Module) -> bool:
    return all(map(torch.equal, first.state_dict().values(), second.state_dict().values()))
