"""Sending the live loop's events on: to ROS 2, to MQTT, and into a bag."""

import json
import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from cabinbench.core.bags.files import require_ros_messages
from cabinbench.core.errors import InputError
from cabinbench.core.secrets import redact
from cabinbench.core.text import counted
from cabinbench.core.writing import check_new
from cabinbench.runtime.links import mqtt
from cabinbench.runtime.live.queues import Emit, Event, EventWriter
from cabinbench.runtime.ros import TopicAddress, new_node, require_rclpy
from cabinbench.runtime.sources import scheme_of
from cabinbench.runtime.sources.base import Source
from cabinbench.runtime.threads import SupervisedThread, wait_for

_FIRST_CONTACT, _LAST_WORDS = 1.0, 3.0  # seconds to wait before the loop starts, and after it ends
_STALE = 2.0  # seconds
_ROS_DEPTH = 1000


@contextmanager
def publishing(addresses: Sequence[str]) -> Iterator[Emit]:
    """Give a function that sends an event to all the addresses, and never waits for any."""
    with ExitStack() as opened:
        listed = [addresses] if isinstance(addresses, str) else addresses
        outboxes: list[_Outbox] = []
        for address in listed:
            outboxes.append(outbox := _Outbox(opened.enter_context(_destination(address))))
            opened.callback(outbox.close)

        def put(event: Event) -> None:
            for outbox in outboxes:
                outbox.put(event)

        yield put


@contextmanager
def recording(path: Path, sources: Sequence[Source], then: Emit) -> Iterator[Emit]:
    """Give a function that writes an event into a new bag, and passes it on."""
    check_new(path, "--mcap")
    require_ros_messages("--mcap")
    from cabinbench.core.bags.writing import new_bag
    from cabinbench.runtime.links.verdict_bag import start_of, write_event

    starts = {source.name: start_of(source.file) for source in sources if source.file}
    numbers = {source.name: [f"source_{n}"] for n, source in enumerate(sources) if sources[1:]}
    lock, latest, is_open = threading.Lock(), min(starts.values(), default=0), True

    def record(event: Event) -> None:
        nonlocal latest
        source = event.get("source", "")
        if source in starts:
            latest = starts[source] + round(event["time"] * 1e9)
        elif source or not starts:
            latest = round((event.get("clock") or time.time()) * 1e9)
        with lock:
            if is_open:  # a stalled reader may hold the last events back until the bag is closed
                write_event(bag, event, latest, *numbers.get(source, ()))
        then(event)

    with new_bag(path) as bag:
        try:
            yield record
        finally:
            with lock:
                is_open = False


class _Destination(NamedTuple):
    name: str
    send: Callable[[str, bool], object]
    """Takes a text and whether it must arrive, and may wait. It gives False if it didn't go."""
    trouble: Callable[[], str]


class _Outbox:
    """Sends on a thread of its own. Verdicts that an outage held up are stale, and are left out."""

    def __init__(self, destination: _Destination) -> None:
        self._destination, self._writer = destination, EventWriter(self._send)
        self._put, self._sent = Counter[bool](), Counter[bool]()
        self._lock, self._thread = threading.Lock(), SupervisedThread(self._writer.serve)

    def put(self, event: Event) -> None:
        with self._lock:
            self._put[event["event"] != "verdict"] += 1
        self._writer.put({"event": event["event"], "whole": event, "since": time.monotonic()})

    def close(self) -> None:
        self._writer.close()
        self._thread.join(_LAST_WORDS)
        self._thread.raise_failure()
        if lost := self._put - self._sent:
            name, _, trouble = self._destination
            what = f"{counted(lost[False], 'verdict')} and {counted(lost[True], 'other event')}"
            logging.getLogger(__name__).warning("%s never got %s: %s", name, what, trouble())

    def _send(self, queued: Event) -> None:
        must_arrive = queued["event"] != "verdict"
        if must_arrive or time.monotonic() - queued["since"] < _STALE:
            went = self._destination.send(json.dumps(queued["whole"]), must_arrive)
            self._sent[must_arrive] += went is not False


@contextmanager
def _destination(address: str) -> Iterator[_Destination]:
    scheme = scheme_of(address)
    if scheme == "ros2":
        topic = TopicAddress.parse(address, "qos")
        require_rclpy()
        with new_node() as node:
            kind, is_reliable = "std_msgs/msg/String", topic.is_reliable is not False
            publisher = node.publisher(topic.topic, kind, is_reliable=is_reliable, depth=_ROS_DEPTH)
            wait_for(publisher.get_subscription_count, _FIRST_CONTACT)
            yield _Destination(
                topic.name,
                lambda text, _: publisher.publish(publisher.msg_type(data=text)),
                lambda: "ROS took them too slowly",
            )
    elif scheme in mqtt.SCHEMES:
        with closing(mqtt.Connection(mqtt.BrokerAddress.parse(address, wildcards=False))) as link:
            wait_for(lambda: link.is_ready, _FIRST_CONTACT)
            yield _Destination(link.address.name, link.publish, lambda: link.trouble)
    else:
        raise InputError(
            f"--publish {redact(address)}: give ros2:/TOPIC, mqtt://HOST/TOPIC or "
            "mqtts://HOST/TOPIC; for a bag, use --mcap"
        )
