"""Building the user's model from the function that `model.yaml` names."""

import importlib.util
import sys
from collections.abc import Callable
from contextlib import redirect_stdout

import torch
from torch import nn

from cabinbench.core.errors import InputError, cause_of, suggest
from cabinbench.core.hashes import hash_bytes
from cabinbench.core.model.description import Factory, ModelDescription
from cabinbench.models.weights import load_weights


def build_module(description: ModelDescription, factory: Factory) -> nn.Module:
    """The model with its weights: on the CPU, float32, in eval mode and frozen."""
    where = f"{description.path}: source.factory"
    # Standard output carries our JSON, so what the user's code prints goes to standard error.
    with redirect_stdout(sys.stderr):
        function = _import_function(factory, where)
        module = _call(function, factory, where)
        if description.source.weights:
            load_weights(module, description.source.weights, key=description.source.weights_key)
        elif not _same_weights(module, _call(function, factory, where)):
            raise InputError(
                f"{description.path}: source.weights is missing, and {factory.function}() "
                "builds random weights; add the path of the trained ones"
            )
    module.eval()
    for parameter in module.parameters():
        parameter.requires_grad_(False)
    return module


def _import_function(factory: Factory, where: str) -> Callable[[], object]:
    file = factory.file.resolve()
    if str(file.parent) not in sys.path:
        sys.path.insert(0, str(file.parent))  # as when it is run as a script
    name = f"cabinbench_factory_{hash_bytes(bytes(file))[:12]}"
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None
    assert spec.loader is not None
    code = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(code)
    except (Exception, SystemExit) as error:
        raise InputError(f"{where}: importing {factory.file} raised {_named(error)}") from error
    functions = {key: value for key, value in vars(code).items() if callable(value)}
    if factory.function not in functions:
        mend = suggest(factory.function, functions) if functions else "add it"
        raise InputError(f"{where}: {factory.file} has no function '{factory.function}'; {mend}")
    function: Callable[[], object] = functions[factory.function]
    return function


def _call(function: Callable[[], object], factory: Factory, where: str) -> nn.Module:
    try:
        module = function()
    except (Exception, SystemExit) as error:
        raise InputError(f"{where}: {factory.function}() raised {_named(error)}") from error
    if not isinstance(module, nn.Module):
        raise InputError(
            f"{where}: {factory.function}() returned {type(module).__name__}; "
            "make it return a torch.nn.Module"
        )
    if isinstance(module, nn.DataParallel):
        module = module.module
    uncompiled: nn.Module = getattr(module, "_orig_mod", module)
    return uncompiled.cpu().float()


def _same_weights(first: nn.Module, second: nn.Module) -> bool:
    return all(map(torch.equal, first.state_dict().values(), second.state_dict().values()))


def _named(error: BaseException) -> str:
    return f"{type(error).__name__}: {cause_of(error)}"
