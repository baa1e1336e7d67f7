"""Running one step of `doctor --full` in a fresh process, so that a crash or a hang is a result."""

import faulthandler
import json
import os
import pkgutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from cabinbench.core.children import command_to_call, private_stdout
from cabinbench.core.cleanup import killed_at_end
from cabinbench.core.errors import CabinbenchError, MissingPartError, cause_of

SECONDS = 600  # a small board may take minutes to build an engine
_LOG_LINES = 40


class Finding(BaseModel):
    outcome: Literal["pass", "fail", "not run"]
    detail: str
    facts: dict[str, Any] = {}


class Step(Finding):
    name: str
    seconds: float = 0
    log: list[str] = []
    """The last lines that a failed step printed."""


def run_step(name: str, function: Callable[..., Finding], cache: Path, **arguments: Any) -> Step:
    """The `arguments` go as JSON on standard input, where other users can't see them. Engines are
    built into `cache`, so the user's own cache is neither trusted nor filled.
    """
    request = json.dumps([f"{function.__module__}:{function.__name__}", arguments], default=str)
    began = time.monotonic()
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        child = subprocess.Popen(
            command_to_call(serve),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            encoding="utf-8",
            env=os.environ | {"CABINBENCH_CACHE": str(cache)},
            start_new_session=True,
        )
        with child, killed_at_end(child):
            found = _answer_of(child, request)
        log.seek(0)
        lines = log.read().splitlines()[-_LOG_LINES:] if found.outcome == "fail" else []
    return Step(**dict(found), name=name, seconds=round(time.monotonic() - began, 1), log=lines)


def _answer_of(child: "subprocess.Popen[str]", request: str) -> Finding:
    try:
        answer, _ = child.communicate(request, timeout=SECONDS)
    except subprocess.TimeoutExpired:
        return Finding(outcome="fail", detail=f"It hung, and was ended after {SECONDS} s.")
    if answer:
        return Finding.model_validate_json(answer)
    status = child.returncode
    cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return Finding(outcome="fail", detail=f"Its process crashed: {cause}.")


def serve() -> None:
    faulthandler.enable()
    with private_stdout() as answers:
        function, arguments = json.load(sys.stdin)
        try:
            found: Finding = pkgutil.resolve_name(function)(**arguments)
        except MissingPartError as error:
            found = Finding(outcome="not run", detail=str(error))
        except CabinbenchError as error:
            found = Finding(outcome="fail", detail=str(error))
        except Exception as error:
            traceback.print_exc()
            found = Finding(outcome="fail", detail=f"{type(error).__name__}: {cause_of(error)}")
        answers.write(found.model_dump_json().encode())
    os._exit(0)  # a camera's thread may be hung inside a library
