"""Importing a function or a class from a Python file that the user names."""

import importlib.util
import inspect
import sys
import traceback
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import CellType, FunctionType
from typing import Any

from cabinbench.core.errors import CabinbenchError, InputError, cause_of, suggest
from cabinbench.core.hashes import hash_bytes, hash_json
from cabinbench.core.source_files import hash_source

_MODULE_PREFIX = "cabinbench_user_"


@contextmanager
def user_errors(what: str, error_type: type[CabinbenchError]) -> Iterator[None]:
    """Whatever the user's code raises becomes one line, which starts with `what`."""
    try:
        yield
    except CabinbenchError:
        raise
    except (Exception, SystemExit) as error:
        said = f"{what} raised {type(error).__name__}: {cause_of(error)}{_place_of(error)}"
        raise error_type(said) from error


def _place_of(error: BaseException) -> str:
    """The deepest line of a file that the user named."""
    places = [
        f" ({Path(frame.f_code.co_filename).name}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith(_MODULE_PREFIX)
    ]
    return "".join(places[-1:])


@contextmanager
def running_user_code(what: str, error_type: type[CabinbenchError] = InputError) -> Iterator[None]:
    """`user_errors`, and what the code prints stays out of our JSON output.

    That redirects every thread's output, so code that the live loop calls can't use it.
    """
    with user_errors(what, error_type), redirect_stdout(sys.stderr):
        yield


def hash_code(code: Any) -> str:
    """A hash that changes when a function or a class is edited, or closes over other values.

    It covers the file that defines it, and the user's files that this imports. Code that can't be
    imported, as in a notebook or a closure, is pickled by value too. If that fails, the hash
    matches no other.
    """
    import cloudpickle

    inner = inspect.unwrap(getattr(code, "func", code))  # inside a partial, or a decorator
    try:
        file = hash_source(Path(inspect.getfile(inner)))
    except (TypeError, OSError):
        file = None
    parts = [code, inner]
    if inspect.isclass(code):  # a pickled class has an id that is new in each process
        methods = filter(inspect.isfunction, vars(code).values())
        parts = [code.__qualname__, repr(getattr(code, "model_fields", None))]
        parts += [
            _without_its_class(part) for part in methods if part.__module__ == code.__module__
        ]
    try:
        return hash_json([file, hash_bytes(cloudpickle.dumps(parts))])
    except Exception:  # pickling the user's objects may raise anything
        return uuid.uuid4().hex


def _without_its_class(method: FunctionType) -> FunctionType:
    """A method that calls `super()` closes over its class."""
    cells = zip(method.__code__.co_freevars, method.__closure__ or (), strict=True)
    closure = tuple(CellType(None) if name == "__class__" else cell for name, cell in cells)
    return FunctionType(method.__code__, method.__globals__, None, method.__defaults__, closure)


def import_from_file(file: Path, name: str, where: str) -> Any:
    """Run the file as a module, which can import the files beside it. `where` starts any error."""
    path = file.resolve()
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    spec = importlib.util.spec_from_file_location(
        _MODULE_PREFIX + hash_bytes(bytes(path))[:12], path
    )
    assert spec is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    with running_user_code(f"{where}: importing {file}"):
        # From its source: Python's cache misses an edit within a second that keeps the size.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    found = {key: value for key, value in vars(module).items() if callable(value)}
    if name not in found:
        mend = suggest(name, found) if found else "add it"
        raise InputError(f"{where}: {file} has no function '{name}'; {mend}")
    return found[name]
