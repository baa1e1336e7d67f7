"""What every function of the Python API does with its options."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar, get_args

from cabinbench.core.secrets import keeps_secrets

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def workflow(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Its errors repeat no password, and its `**options` take only the keys that they declare."""
    parameters = inspect.signature(function).parameters
    shared = get_args(parameters["options"].annotation) if "options" in parameters else ()
    known = {*parameters, *(key for options in shared for key in options.__annotations__)}

    @wraps(function)
    def checked(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        for key in options.keys() - (known - {"options"}):
            raise TypeError(f"{function.__name__}() got an unexpected keyword argument '{key}'")
        return function(*arguments, **options)

    return keeps_secrets(checked)
