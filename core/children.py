"""Fresh Python processes that run our functions, and that end when this process does."""

import faulthandler
import os
import selectors
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from importlib import import_module
from pickle import UnpicklingError
from typing import IO, Any, BinaryIO

import cloudpickle

from cabinbench.core.cleanup import running_program
from cabinbench.core.errors import CabinbenchError, EngineError

# The child gets our own path, since `-c` would add the current folder, which may hold anything.
_PROGRAM = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve()"


class ChildDiedError(EngineError):
    """A child process ended with no answer."""

    def __init__(self, status: int) -> None:
        self.cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        super().__init__(f"a process that ran the model crashed: {self.cause}")


class ChildProcess(ExitStack):
    """A fresh Python process, which is killed at the end of the `with` block or by `close`.

    Requests go through a pipe with cloudpickle, so they may hold a notebook's functions. A
    `CabinbenchError`, `OSError` or `MemoryError` in the child is raised here, and ends the child.
    The child imports the module `preload` at once, so that several can start side by side.
    """

    def __init__(
        self,
        preload: str = __name__,
        *,
        env: Mapping[str, str] | None = None,
        stderr: IO[str] | None = None,
    ) -> None:
        super().__init__()
        command = [sys.executable, "-c", _PROGRAM, preload, *sys.path]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr}
        program = running_program(command, env={**os.environ, **(env or {})}, **pipes)
        self._process = self.enter_context(program)

    def call(
        self, function: Callable[..., Any], *arguments: Any, seconds: float | None = None
    ) -> Any:
        """Run the function in the child. It raises `TimeoutError` after `seconds`."""
        return self._request("call", function, arguments, seconds)

    def enter(self, opener: Callable[..., Any], *arguments: Any) -> None:
        """Enter the context manager `opener(*arguments)` in the child, for the rest of its life."""
        self._request("enter", opener, arguments)

    def call_method(self, name: str, *arguments: Any) -> Any:
        """Call a method of the object that `enter` gave."""
        return self._request("method", name, arguments)

    def _request(
        self, kind: str, target: object, arguments: object, seconds: float | None = None
    ) -> Any:
        requests, answers = self._process.stdin, self._process.stdout
        assert requests and answers
        with suppress(BrokenPipeError):  # it has ended, and its last answer may say why
            cloudpickle.dump((kind, target, arguments), requests)
            requests.flush()
        with selectors.DefaultSelector() as waiting:
            waiting.register(answers, selectors.EVENT_READ)
            if not waiting.select(seconds):
                raise TimeoutError
        try:
            answer = cloudpickle.load(answers)
        except (EOFError, UnpicklingError):
            status = self._process.wait()
            self.close()
            raise ChildDiedError(status) from None
        if isinstance(answer, Exception):
            raise answer
        return answer


def private_stdout() -> BinaryIO:
    """Take standard output for our own use. What a user's model prints goes to standard error."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    return answers


def serve() -> None:
    """The child's whole life: answer each request, until one fails or the pipe closes."""
    faulthandler.enable()
    answers = private_stdout()
    try:
        import_module(sys.argv[1])
        for answer in _answer_requests():
            cloudpickle.dump(answer, answers)
            answers.flush()
    except BrokenPipeError:  # the parent has died
        pass
    except BaseException:
        traceback.print_exc()
    os._exit(1)  # a normal exit would wait for threads, which may be hung inside a library


def _answer_requests() -> Iterator[object]:
    held, entered = ExitStack(), None
    requests = open(0, "rb")  # noqa: SIM115
    try:
        while requests.peek():
            kind, target, arguments = cloudpickle.load(requests)
            if kind == "enter":
                entered = held.enter_context(target(*arguments))
                yield None
            elif kind == "method":
                yield getattr(entered, target)(*arguments)
            else:
                yield target(*arguments)
    except (CabinbenchError, OSError, MemoryError) as error:
        yield error
