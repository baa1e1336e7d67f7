"""A live ROS 2 topic and a new bag with one camera, as sinks."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

from cabinbench.core.bags import messages
from cabinbench.core.bags.storage import Channel, Data, Message
from cabinbench.core.bags.writing import PLAIN_START, new_bag
from cabinbench.core.errors import InputError
from cabinbench.core.protocols import Image
from cabinbench.core.video.ros_pixels import raw_encoding
from cabinbench.core.writing import check_new
from cabinbench.runtime.replay.pictures import VideoFormat
from cabinbench.runtime.replay.playlist import FrameInfo
from cabinbench.runtime.replay.ros_messages import COMPRESSED, CameraEncoder
from cabinbench.runtime.replay.sink import BAG_ADDRESS, Sink, SinkWriter
from cabinbench.runtime.ros import TopicAddress, new_node, require_rclpy

_USUAL_TOPIC = "/camera/image_raw"

_Prepared = tuple[int, list[tuple[str, str, Data]]]
"""A frame's nanosecond in the stream, and the topic, type and content of each of its messages."""
_Send = Callable[[str, str, bytes, int], object]
"""Takes a topic, its type, a message and that message's stamp."""


def topic_sink(address: str, crf: int) -> Sink:
    topic = _checked(TopicAddress.parse(address, "qos", "encoding"))
    require_rclpy()
    return Sink(topic.name, partial(_open_topic, topic, crf), True, _takes_any_size(topic))


def bag_sink(address: str, crf: int) -> Sink:
    match = BAG_ADDRESS.fullmatch(address)
    assert match is not None
    path, camera = Path(match["file"]), match["camera"] or ""
    named = camera[1:] if camera.startswith("#") else _USUAL_TOPIC + camera
    topic = _checked(TopicAddress.parse(f"ros2:{named}", "encoding"))
    check_new(path, "--to")
    return Sink(str(path), partial(_open_bag, path, topic, crf), False, _takes_any_size(topic))


def _checked(topic: TopicAddress) -> TopicAddress:
    if topic.encoding and topic.encoding not in COMPRESSED and not raw_encoding(topic.encoding):
        raise InputError(
            f"there is no encoding '{topic.encoding}'; use jpeg, png, h264, or one of "
            "sensor_msgs/Image, such as rgb8, bgr8, mono8 or yuv422"
        )
    return topic


def _takes_any_size(topic: TopicAddress) -> bool:
    return not (topic.encoding or "").startswith(("h264", "yu", "uy", "nv"))


@contextmanager
def _open_topic(topic: TopicAddress, crf: int, video: VideoFormat) -> Iterator[SinkWriter]:
    encoder = CameraEncoder(topic.topic, topic.encoding, video, crf)
    with new_node() as node:
        publisher = cache(partial(node.publisher, is_reliable=topic.is_reliable is not False))
        images = publisher(topic.topic, encoder.type)
        if encoder.camera_info():  # now, so that it is found before the first frame
            publisher(encoder.info_topic, messages.CAMERA_INFO)
        writer = _writer(
            topic.topic,
            encoder,
            cache(lambda: time.time_ns() // 1000 * 1000),
            lambda name, kind, data, _: publisher(name, kind).publish(data),
        )
        yield writer._replace(subscribers=images.get_subscription_count)


@contextmanager
def _open_bag(
    path: Path, topic: TopicAddress, crf: int, video: VideoFormat
) -> Iterator[SinkWriter]:
    start = video.ros.frame.message.stored.log_time if video.ros else PLAIN_START
    with new_bag(path) as bag:
        yield _writer(
            topic.topic,
            CameraEncoder(topic.topic, topic.encoding, video, crf),
            lambda: start,
            lambda name, kind, data, stamp: bag.write(Message(Channel(name, kind), data, stamp)),
        )


def _writer(topic: str, encoder: CameraEncoder, start: Callable[[], int], put: _Send) -> SinkWriter:
    """Frames are stamped by the schedule, so that a late one doesn't change the video's timing."""

    def prepare(info: FrameInfo, picture: Image) -> _Prepared:
        since = round(info.time * messages.SECOND)
        made = [(topic, encoder.type, encoder.encode(info, picture))]
        if camera_info := encoder.camera_info():
            made.append((encoder.info_topic, messages.CAMERA_INFO, camera_info))
        if has_started.is_set():  # stamping copies the frame, so it is done ahead where it can be
            stamp = start() + since
            made = [(name, kind, messages.restamped(data, stamp)) for name, kind, data in made]
        return since, made

    def send(prepared: _Prepared) -> int:
        since, made = prepared
        stamp = start() + since
        has_started.set()
        for name, kind, data in made:
            put(name, kind, messages.restamped(data, stamp), stamp)
        return stamp

    has_started = threading.Event()
    return SinkWriter(prepare, send)
