"""Importing a function or a class from a Python file that the user names."""

import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from cabinbench.core.errors import CabinbenchError, InputError, cause_of, suggest
from cabinbench.core.hashes import hash_bytes


@contextmanager
def user_errors(what: str, error_type: type[CabinbenchError]) -> Iterator[None]:
    """Whatever the user's code raises becomes one line, which starts with `what`."""
    try:
        yield
    except CabinbenchError:
        raise
    except (Exception, SystemExit) as error:
        raise error_type(f"{what} raised {type(error).__name__}: {cause_of(error)}") from error


@contextmanager
def running_user_code(what: str, error_type: type[CabinbenchError] = InputError) -> Iterator[None]:
    """`user_errors`, and what the code prints stays out of our JSON output.

    That redirects every thread's output, so code that the live loop calls can't use it.
    """
    with user_errors(what, error_type), redirect_stdout(sys.stderr):
        yield


def import_from_file(file: Path, name: str, where: str) -> Any:
    """Run the file as a module, which can import the files beside it. `where` starts any error."""
    path = file.resolve()
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    spec = importlib.util.spec_from_file_location(
        f"cabinbench_user_{hash_bytes(bytes(path))[:12]}", path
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
