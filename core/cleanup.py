"""Temporary folders and child processes that don't outlive this process, however it ends."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

# The read returns on a line, or when the last holder of the pipe dies.
_WAIT_THEN_RUN = 'trap "" HUP INT TERM; read -r _; "$@"'


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder that only this user can read."""
    folder = Path(tempfile.mkdtemp(prefix="cabinbench-"))
    with _run_at_end("rm", "-rf", "--", str(folder)):
        yield folder


@contextmanager
def running_program(command: list[str], **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    """Start a program with `Popen`'s options. At the end, kill it and all that it has started.

    It is detached from the terminal, so Ctrl-C reaches only this process, which then ends it.
    """
    process = subprocess.Popen(command, start_new_session=True, **options)
    try:
        with _run_at_end("kill", "-s", "KILL", "--", f"-{process.pid}"):
            yield process
    finally:
        with suppress(BrokenPipeError), process:  # closing a dead program's input can raise
            process.wait()


@contextmanager
def _run_at_end(*command: str) -> Iterator[None]:
    """A shell in a session of its own runs the command when the block ends or this process dies.
    Unlike a signal handler, that also works after SIGKILL or a crash, and in a user's program.
    """
    waiter = subprocess.Popen(
        ["/bin/sh", "-c", _WAIT_THEN_RUN, "cabinbench-cleanup", *command],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={},  # so the shell looks in the system's own folders
        start_new_session=True,
    )
    try:
        yield
    finally:
        waiter.communicate(b"\n")
