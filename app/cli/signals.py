"""Letting SIGINT, SIGTERM and SIGHUP end a long command in good order."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def stop_on_signals() -> Iterator[threading.Event]:
    """Yield an event that SIGINT, SIGTERM or SIGHUP sets, in place of ending the process."""
    stop, stopping = threading.Event(), False

    def handle(*_: object) -> None:
        nonlocal stopping
        if not stopping:  # a second signal inside `set` would wait for its lock for ever
            stopping = True
            stop.set()

    with _handled_by(handle, signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        yield stop


@contextmanager
def clean_up_on_signals() -> Iterator[None]:
    """SIGTERM and SIGHUP unwind the command as Ctrl-C does, so it has cleaned up when it exits."""

    def handle(number: int, _: FrameType | None) -> None:
        raise SystemExit(128 + number)

    with _handled_by(handle, signal.SIGTERM, signal.SIGHUP):
        yield


@contextmanager
def _handled_by(handle: Callable[[int, FrameType | None], None], *numbers: int) -> Iterator[None]:
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    wanted = [number for number in numbers if not (number == signal.SIGHUP and under_nohup)]
    before = {number: signal.signal(number, handle) for number in wanted}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
