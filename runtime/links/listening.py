"""Hearing a pipeline's messages as they come: on a ROS 2 topic, over MQTT or in a growing log."""

import csv
import io
import json
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from cabinbench.core.errors import InputError
from cabinbench.core.secrets import redact
from cabinbench.runtime.links import mqtt
from cabinbench.runtime.ros import TopicAddress, as_plain, new_node, require_rclpy
from cabinbench.runtime.sources import scheme_of
from cabinbench.runtime.threads import SupervisedThread

OnMessage = Callable[[dict[str, Any]], None]
_POLL = 0.005
_ROS_DEPTH = 1000


@dataclass(frozen=True)
class Listener:
    trouble: Callable[[], str | None]
    """Why nothing could be heard just now, or None. It raises if listening has failed for good."""
    breaks: Callable[[], int] = lambda: 0
    """How often the link has been lost."""


@dataclass(frozen=True)
class AlarmSource:
    """An address that has been checked, and can be listened to."""

    name: str
    listen: Callable[[OnMessage], AbstractContextManager[Listener]]


def find_alarm_source(address: str) -> AlarmSource:
    scheme, path = scheme_of(address), Path(address)
    if scheme == "ros2":
        topic = TopicAddress.parse(address, "qos")
        require_rclpy()
        return AlarmSource(topic.name, partial(_in_a_thread, partial(_follow_topic, topic)))
    if scheme in mqtt.SCHEMES:
        broker = mqtt.BrokerAddress.parse(address, wildcards=True)
        return AlarmSource(broker.name, partial(_listen_to_broker, broker))
    if scheme or path.is_dir() or not path.parent.is_dir():
        raise InputError(
            f"--alarms {redact(address)}: give ros2:/TOPIC, mqtt://HOST/TOPIC, or a log that the "
            "pipeline adds to, in a folder that exists"
        )
    return AlarmSource(address, lambda heard: _in_a_thread(_GrowingLog(path).follow, heard))


def parse_text(text: str) -> dict[str, Any]:
    """A JSON object as it is. Any other value, or plain text, is the field `data`, as in ROS."""
    value: Any = text.strip("\0\ufeff \t\r\n")
    with suppress(ValueError, RecursionError):
        value = json.loads(value)
    return value if isinstance(value, dict) else {"data": value}


@dataclass
class _Following:
    """What a listening thread shares with its owner."""

    heard: OnMessage
    stop: threading.Event
    trouble: str | None = "it isn't being read yet"
    breaks: int = 0


@contextmanager
def _in_a_thread(follow: Callable[[_Following], None], heard: OnMessage) -> Iterator[Listener]:
    state = _Following(heard, threading.Event())
    thread = SupervisedThread(follow, state)

    def trouble() -> str | None:
        thread.raise_failure()
        return state.trouble

    try:
        yield Listener(trouble, lambda: state.breaks)
    finally:
        state.stop.set()
        thread.join(1)


@contextmanager
def _listen_to_broker(broker: mqtt.BrokerAddress, heard: OnMessage) -> Iterator[Listener]:
    link = mqtt.Connection(broker, lambda data: heard(parse_text(data.decode(errors="replace"))))
    try:
        yield Listener(lambda: None if link.is_ready else link.trouble, lambda: link.losses)
    finally:
        link.close()


def _follow_topic(address: TopicAddress, state: _Following) -> None:
    with new_node() as node:
        is_subscribed = False
        while not state.stop.is_set():
            found = node.published_as(address.topic)
            if found and not is_subscribed:
                is_reliable = found[1] if address.is_reliable is None else address.is_reliable
                kind, is_subscribed = found[0], True
                node.subscribe(
                    address.topic, kind, is_reliable=is_reliable, raw=False, depth=_ROS_DEPTH
                )
            state.breaks += not found and not state.trouble
            state.trouble = None if found else "nothing publishes it"
            for _, message in node.take(0.1):
                plain = as_plain(message)
                is_text = plain.keys() == {"data"} and isinstance(plain["data"], str)
                state.heard(parse_text(plain["data"]) if is_text else plain)


class _GrowingLog:
    """JSON lines, CSV or plain lines. What it held before is passed over, except for a header."""

    def __init__(self, path: Path) -> None:
        self._path, self._is_table = path, path.suffix.lower() in (".csv", ".tsv")
        self._header: list[str] = []
        self._delimiter, self._inode, self._position = ",", 0, 0
        if path.is_file():
            self._inode = path.stat().st_ino
            with path.open("rb") as file:
                if (first := file.readline()).endswith(b"\n"):
                    self._parse(first)
                    self._position = file.seek(0, io.SEEK_END)

    def follow(self, state: _Following) -> None:
        state.trouble = None  # the pipeline may make the file with its first alarm
        while not state.stop.wait(_POLL):
            with suppress(FileNotFoundError):
                for message in filter(None, map(self._parse, self._new_lines())):
                    state.heard(message)

    def _new_lines(self) -> list[bytes]:
        """Whole lines only. A log that was rotated or emptied is read from its start."""
        status = self._path.stat()
        if status.st_ino != self._inode or status.st_size < self._position:
            self._inode, self._position = status.st_ino, 0
        if status.st_size == self._position:
            return []
        with self._path.open("rb") as file:
            file.seek(self._position)
            lines = file.read().split(b"\n")[:-1]
        self._position += sum(len(line) + 1 for line in lines)
        return lines

    def _parse(self, line: bytes) -> dict[str, Any] | None:
        text = line.decode("utf-8-sig", errors="replace").strip("\0\r\n ")
        if not (text and self._is_table):
            return parse_text(text) if text else None
        if not self._header:
            self._delimiter = max(",;\t", key=text.count)
        with suppress(csv.Error):
            cells = [cell.strip() for cell in next(csv.reader([text], delimiter=self._delimiter))]
            self._header = self._header or cells
            return None if cells == self._header else dict(zip(self._header, cells, strict=False))
        return None
