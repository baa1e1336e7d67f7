"""Starting a fresh Python process that calls one of our functions, and hearing back from it."""

import os
import sys
from collections.abc import Callable
from typing import BinaryIO


def command_to_call(function: Callable[[], None]) -> list[str]:
    """With our own path, since `-c` would add the current folder, which may hold anything."""
    call = f"from {function.__module__} import {function.__name__} as main; main()"
    return [sys.executable, "-c", f"import sys; sys.path[:] = sys.argv[1:]; {call}", *sys.path]


def private_stdout() -> BinaryIO:
    """The user's model may print, so answers get a descriptor of their own."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    return answers
