"""Running one step of `doctor --full` in a fresh process, so that a crash or a hang is a result."""

import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from cabinbench.core.children import ChildDiedError, ChildProcess
from cabinbench.core.errors import CabinbenchError, MissingPartError, cause_of

SECONDS = 600  # a small board may take minutes to build an engine
_LOG_LINES = 40


class StepResult(BaseModel):
    outcome: Literal["pass", "fail", "not run"]
    detail: str
    facts: dict[str, Any] = {}


class Step(StepResult):
    name: str
    seconds: float = 0
    log: list[str] = []
    """The last lines that a failed step printed."""


def run_step(name: str, attempt: Callable[[], StepResult], cache: Path) -> Step:
    """Engines are built into `cache`, so the user's own cache is neither trusted nor filled."""
    began = time.monotonic()
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            with ChildProcess(env={"CABINBENCH_CACHE": str(cache)}, stderr=log) as child:
                found = child.call(_result_of, attempt, seconds=SECONDS)
        except TimeoutError:
            found = StepResult(outcome="fail", detail=f"It hung, and was ended after {SECONDS} s.")
        except ChildDiedError as error:
            found = StepResult(outcome="fail", detail=f"Its process crashed: {error.cause}.")
        log.seek(0)
        lines = log.read().splitlines()[-_LOG_LINES:] if found.outcome == "fail" else []
    return Step(**dict(found), name=name, seconds=round(time.monotonic() - began, 1), log=lines)


def _result_of(attempt: Callable[[], StepResult]) -> StepResult:
    try:
        return attempt()
    except MissingPartError as error:
        return StepResult(outcome="not run", detail=str(error))
    except CabinbenchError as error:
        return StepResult(outcome="fail", detail=str(error))
    except Exception as error:
        traceback.print_exc()
        return StepResult(outcome="fail", detail=f"{type(error).__name__}: {cause_of(error)}")
