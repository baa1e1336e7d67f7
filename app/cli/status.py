"""The loop's events as JSON lines, with a status line for each source on a terminal."""

import json
import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, BinaryIO

from rich.cells import set_cell_size

from cabinbench.cli.messages import printable
from cabinbench.core.children import private_stdout

_RED, _YELLOW, _GREEN, _PLAIN = "\x1b[1;31m", "\x1b[1;33m", "\x1b[32m", "\x1b[0m"


class EventPrinter:
    """Prints each event, and keeps the status lines up to date.

    It writes straight to the descriptors, so that a stalled reader holds no lock that exit needs.
    """

    def __init__(self, output: BinaryIO) -> None:
        self._output = output
        self._on_terminal, self._lines_drawn = sys.stderr.isatty(), 0
        self._latest: dict[str, dict[str, Any]] = {}
        self._faults: defaultdict[str, dict[str, None]] = defaultdict(dict)

    def __call__(self, event: dict[str, Any]) -> None:
        if self._lines_drawn:
            _write(2, f"\x1b[{self._lines_drawn}A\r\x1b[J")
        _write(self._output.fileno(), json.dumps(event) + "\n")
        if self._on_terminal:
            self._update_state(event)
            lines = [self._status_line(source, latest) for source, latest in self._latest.items()]
            self._lines_drawn = len(lines)
            _write(2, "".join(lines))

    def _update_state(self, event: dict[str, Any]) -> None:
        if event["event"] == "start":
            self._latest = {source: {} for source in event["sources"]}
        elif event["event"] == "verdict":
            self._latest[event["source"]] = event
        elif event["event"] == "fault":
            self._faults[event["source"]][event["fault"]] = None
        elif event["event"] == "recovered":
            self._faults[event["source"]].pop(event["fault"], None)

    def _status_line(self, source: str, latest: dict[str, Any]) -> str:
        faults = ", ".join(self._faults[source]).upper()
        if latest.get("alarm"):
            on = [label for label, alarm in latest["alarms"].items() if alarm["on"]]
            names = on if len(latest["alarms"]) > 1 else []
            colour, state = _RED, " ".join(["ALARM", *names, faults])
        elif faults or not latest.get("label"):
            colour, state = _YELLOW, faults or "waiting"
        else:
            colour, state = _GREEN, latest["label"]
        figures = ""
        if latest.get("label") and not faults:
            chance = latest["alarm_probability"]
            figures = "" if chance is None else f"p {chance:.2f}  "
            figures += f"{latest['latency_ms']:5.1f} ms  at {latest['time']:.1f} s"
        text = printable(f"{state:14} {figures:30} {source}")
        fitted = set_cell_size(text, (os.get_terminal_size(2).columns or 80) - 1)
        return f"{colour}{fitted.rstrip()}{_PLAIN}\n"


@contextmanager
def printing_events() -> Iterator[EventPrinter]:
    """Give a printer that has standard output to itself.

    What a model or a camera's driver prints goes to standard error. That lasts until the process
    ends, since C's buffers are flushed only then.
    """
    is_borrowed, output = sys.stdout is not sys.__stdout__, private_stdout()
    try:
        with redirect_stdout(sys.stderr):
            yield EventPrinter(output)
    finally:
        if is_borrowed:  # by a program that captures this command's output, and carries on
            os.dup2(output.fileno(), 1)


def _write(descriptor: int, text: str) -> None:
    data = text.encode(errors="backslashreplace")
    while data:
        data = data[os.write(descriptor, data) :]
