"""Threads that may hang inside a library, and so are never waited for without a limit."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


class SupervisedThread(threading.Thread):
    """A thread that starts at once, and keeps what its job raised for its supervisor."""

    def __init__(self, job: Callable[..., object], *arguments: Any) -> None:
        super().__init__(name="cabinbench", daemon=True)
        self._job, self._arguments = job, arguments
        self.failure: BaseException | None = None
        self.start()

    def run(self) -> None:
        try:
            self._job(*self._arguments)
        except BaseException as error:
            self.failure = error

    def raise_failure(self) -> None:
        if self.failure:
            raise self.failure


def wait_for(condition: Callable[[], object], seconds: float) -> bool:
    """Whether the condition came true within this time."""
    deadline = time.monotonic() + seconds
    while not (is_met := bool(condition())) and time.monotonic() < deadline:
        time.sleep(0.02)
    return is_met


@contextmanager
def opencv_on_one_thread() -> Iterator[None]:
    """Turn OpenCV's thread pool off, since it would take the core of whatever has a deadline."""
    import cv2

    before = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        cv2.setNumThreads(before)
