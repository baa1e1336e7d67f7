"""Live ROS 2, on the system's `rclpy`: addresses, publishing and subscribing."""

import os
import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from itertools import count
from threading import Lock
from typing import Any
from urllib.parse import parse_qsl

from cabinbench.core.errors import InputError, MissingPartError, StreamError, cause_of, suggest

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_RELIABLE = {"reliable": True, "best-effort": False}
_DEPTH = 30  # messages: a second of a camera
_LAST_ACKS = 2  # seconds
_numbers, _starting = count(), Lock()


@dataclass(frozen=True)
class TopicAddress:
    """`ros2:/TOPIC`, with any settings after a `?`."""

    topic: str
    is_reliable: bool | None = None
    encoding: str | None = None

    @property
    def name(self) -> str:
        return f"ros2:{self.topic}"

    @classmethod
    def parse(cls, address: str, *keys: str) -> "TopicAddress":
        path, _, query = address.partition(":")[2].partition("?")
        topic, settings = "/" + path.strip("/"), dict(parse_qsl(query, keep_blank_values=True))
        if not re.fullmatch(f"(/{_NAME})+", topic):
            raise InputError(
                f"'{topic}' isn't a topic's name; give one such as /cabin/image, of letters, "
                "digits and _, in which no part starts with a digit"
            )
        for key in settings.keys() - set(keys):
            raise InputError(f"{topic} takes no setting '{key}'; {suggest(key, keys)}")
        qos = settings.get("qos", "").lower().replace("_", "-")
        if qos and qos not in _RELIABLE:
            raise InputError(f"{topic}: there is no QoS '{qos}'; {suggest(qos, _RELIABLE)}")
        return cls(topic, _RELIABLE.get(qos), settings.get("encoding"))


def require_rclpy() -> None:
    if find_spec("rclpy") is None:
        raise MissingPartError(
            "a live ROS 2 topic needs the system's rclpy; source ROS's setup.bash, and run "
            "cabinbench on the Python that ROS was built for"
        )


class Node:
    """A ROS node for one thread. It has no services and doesn't log to /rosout."""

    def __init__(self) -> None:
        import rclpy.executors
        import rclpy.node

        with _starting:
            context = _context()
        self._node = rclpy.node.Node(
            f"cabinbench_{os.getpid()}_{next(_numbers)}",
            context=context,
            enable_rosout=False,
            start_parameter_services=False,
        )
        self._executor = rclpy.executors.SingleThreadedExecutor(context=context)
        self._executor.add_node(self._node)
        self._publishers: list[Any] = []
        self._taken: deque[tuple[str, Any]] = deque()

    def publisher(
        self, topic: str, kind: str, *, is_reliable: bool = True, depth: int = _DEPTH
    ) -> Any:
        """A reliable publisher reaches best-effort subscribers too, but not the other way round."""
        made = self._node.create_publisher(_message_class(kind), topic, _qos(is_reliable, depth))
        self._publishers.append(made)
        return made

    def published_as(self, topic: str) -> tuple[str, bool] | None:
        """The topic's type and whether all its publishers are reliable, or None if it has none."""
        found = self._node.get_publishers_info_by_topic(topic)
        reliable = _qos(True, 1).reliability
        is_reliable = all(each.qos_profile.reliability == reliable for each in found)
        return (found[0].topic_type, is_reliable) if found else None

    def subscribe(
        self, topic: str, kind: str, *, is_reliable: bool, raw: bool, depth: int = _DEPTH
    ) -> None:
        """Its messages then come from `take`, as bytes if `raw`."""
        self._node.create_subscription(
            _message_class(kind),
            topic,
            lambda message: self._taken.append((topic, message)),
            _qos(is_reliable, depth),
            raw=raw,
        )

    def take(self, timeout: float) -> Iterator[tuple[str, Any]]:
        """Wait this long at most, and give what came with its topic."""
        self._executor.spin_once(timeout_sec=timeout)
        while self._taken:
            yield self._taken.popleft()

    def close(self) -> None:
        from rclpy.duration import Duration

        for publisher in self._publishers:
            publisher.wait_for_all_acked(Duration(seconds=_LAST_ACKS))
        self._executor.shutdown()
        self._node.destroy_node()


@contextmanager
def new_node() -> Iterator[Node]:
    try:
        node = Node()
    except RuntimeError as error:
        raise StreamError(f"ROS 2 won't start: {cause_of(error)}") from None
    try:
        yield node
    finally:
        node.close()


def as_plain(value: Any) -> Any:
    """A message of any type as dicts and lists."""
    if hasattr(value, "get_fields_and_field_types"):
        return {name: as_plain(getattr(value, name)) for name in value.get_fields_and_field_types()}
    if isinstance(value, list):
        return [as_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


@cache
def _context() -> Any:
    """One of our own, which takes no signals and leaves the caller's ROS alone."""
    from rclpy.context import Context

    context = Context()
    context.init(args=[])
    return context


def _qos(is_reliable: bool, depth: int) -> Any:
    from rclpy.qos import QoSProfile, ReliabilityPolicy

    policy = ReliabilityPolicy.RELIABLE if is_reliable else ReliabilityPolicy.BEST_EFFORT
    return QoSProfile(depth=depth, reliability=policy)


def _message_class(kind: str) -> Any:
    package, _, name = kind.rpartition("/")
    try:
        return getattr(import_module(package.replace("/", ".")), name)
    except (ImportError, AttributeError):
        raise MissingPartError(
            f"ROS doesn't know the type {kind} here; source the workspace that defines it"
        ) from None
