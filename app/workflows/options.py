"""What every function of the Python API does with its options."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import ParamSpec, TypeVar, get_args, get_origin

from cabinbench.core.secrets import keeps_secrets

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def workflow(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Its errors repeat no password, and its `**options` take only the keys that they declare.

    Where it takes a list, a lone name or path counts as a list of one.
    """
    signature = inspect.signature(function)
    parameters = signature.parameters
    lists = {name for name, parameter in parameters.items() if _is_list(parameter.annotation)}
    shared = get_args(parameters["options"].annotation) if "options" in parameters else ()
    known = {*parameters, *(key for options in shared for key in options.__annotations__)}

    @wraps(function)
    def checked(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        for key in options.keys() - (known - {"options"}):
            raise TypeError(f"{function.__name__}() got an unexpected keyword argument '{key}'")
        given = signature.bind(*arguments, **options)
        for name in lists & given.arguments.keys():
            if isinstance(given.arguments[name], str | Path):
                given.arguments[name] = [given.arguments[name]]
        return function(*given.args, **given.kwargs)

    return keeps_secrets(checked)


def _is_list(annotation: object) -> bool:
    choices = (annotation, *get_args(annotation))
    return str not in choices and Sequence in map(get_origin, choices)
