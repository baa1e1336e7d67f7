"""Temporary folders and child processes that don't outlive this process, however it ends."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

# The read returns on a line, or when the last holder of the pipe dies.
_WAIT_THEN_RUN = 'trap "" HUP INT TERM; read -r _; "$@"'


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder that only this user can read."""
    folder = Path(tempfile.mkdtemp(prefix="cabinbench-"))
    with _run_at_end("rm", "-rf", "--", str(folder)):
        yield folder


def killed_at_end(child: "subprocess.Popen[str]") -> AbstractContextManager[None]:
    """Kills a child that was started with `start_new_session`, and all that it has started."""
    return _run_at_end("kill", "-s", "KILL", "--", f"-{child.pid}")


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
