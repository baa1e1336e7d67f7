"""A live ROS 2 camera topic."""

import time
from collections.abc import Iterator
from typing import Any

from cabinbench.core.bags.files import require_ros_messages
from cabinbench.core.bags.storage import Channel, DamageError, Message
from cabinbench.core.errors import MissingPartError, StreamError
from cabinbench.core.registry import register
from cabinbench.core.video.playback import Frame
from cabinbench.device_profiles.profiles import Camera
from cabinbench.runtime.ros import Node, TopicAddress, new_node, require_rclpy
from cabinbench.runtime.sources.registered import BrokenSourceError
from cabinbench.runtime.threads import wait_for

_PATIENCE = 4.0  # seconds, to find a publisher and to wait for a frame


@register("source", "ros2")
class RosCamera:
    """Unless the address says otherwise, it subscribes reliably if every publisher is reliable."""

    def __init__(self, address: str, camera: Camera) -> None:
        self._address = TopicAddress.parse(address, "qos")
        require_rclpy()
        require_ros_messages("a ROS topic")

    def frames(self) -> Iterator[Frame]:
        try:
            with new_node() as node:
                yield from _Subscriber(node, self._address).frames()
        except DamageError as error:
            raise StreamError(str(error)) from None
        except MissingPartError as error:
            raise BrokenSourceError(str(error)) from None


class _Subscriber:
    def __init__(self, node: Node, address: TopicAddress) -> None:
        from cabinbench.core.video.ros_cameras import is_camera

        self._node, self._topic = node, address.topic
        wait_for(lambda: node.published_as(self._topic), _PATIENCE)
        if not (found := node.published_as(self._topic)):
            raise StreamError("nothing publishes it; see: ros2 topic list")
        self._channel = Channel(self._topic, found[0])
        if not is_camera(self._channel):
            raise BrokenSourceError(f"{address.name} isn't a camera, but has the type {found[0]}")
        is_reliable = found[1] if address.is_reliable is None else address.is_reliable
        node.subscribe(self._topic, found[0], is_reliable=is_reliable, raw=True)
        self._info: bytes | None = None
        self._has_info_topic = False

    def frames(self) -> Iterator[Frame]:
        from cabinbench.core.video.ros_cameras import CameraClock, CameraDecoder, RosOrigin

        decoder, clock = CameraDecoder(StreamError), CameraClock()
        # Our clock as a date, which doesn't jump when the system's is set.
        epoch, heard = time.time_ns() - time.monotonic_ns(), time.monotonic()
        while time.monotonic() - heard < _PATIENCE:
            for topic, data in self._node.take(0.2):
                if topic != self._topic:
                    self._info = data
                    continue
                heard = time.monotonic()
                for frame in decoder.decode(Message(self._channel, data, epoch + int(heard * 1e9))):
                    seconds, origin = (
                        clock.time_of(frame.message),
                        RosOrigin(frame, self._camera_info),
                    )
                    yield Frame(
                        seconds, frame.picture, frame.size.aspect, arrived=heard, ros=origin
                    )
        raise StreamError("no frame is arriving")

    def _camera_info(self) -> Any:
        """It is subscribed to only once a sink asks for it."""
        from cabinbench.core.bags.messages import CAMERA_INFO, type_named
        from cabinbench.core.video.ros_cameras import camera_info_topics

        for topic in () if self._has_info_topic else camera_info_topics(self._topic):
            if (found := self._node.published_as(topic)) and found[0] == CAMERA_INFO:
                self._node.subscribe(topic, CAMERA_INFO, is_reliable=found[1], raw=True)
                self._has_info_topic = True
                break
        return self._info and type_named(CAMERA_INFO).parse(self._info)
