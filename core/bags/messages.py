"""ROS messages to and from bytes, for bags and for live topics alike."""

import struct
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from rosbags.serde import SerdeError
from rosbags.typesys import Stores, TypesysError, get_types_from_msg, get_typestore
from rosbags.typesys.msg import normalize_msgtype
from rosbags.typesys.store import Typestore

from cabinbench.core.bags.storage import Channel, DamageError, Data
from cabinbench.core.errors import cause_of

IMAGE, COMPRESSED_IMAGE = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"
COMPRESSED_VIDEO = "foxglove_msgs/msg/CompressedVideo"
FFMPEG_PACKET = "ffmpeg_image_transport_msgs/msg/FFMPEGPacket"
CAMERA_INFO, STRING = "sensor_msgs/msg/CameraInfo", "std_msgs/msg/String"
VERDICT = "cabinbench_msgs/msg/Verdict"
SECOND = 10**9

_HEADER, _TIME = "std_msgs/msg/Header", "builtin_interfaces/msg/Time"
# For bags that store no definitions, and for live topics. Each field ends with a semicolon.
_DEFINITIONS = {
    COMPRESSED_VIDEO: "builtin_interfaces/Time timestamp; string frame_id; uint8[] data; "
    "string format",
    FFMPEG_PACKET: "std_msgs/Header header; int32 width; int32 height; string encoding; "
    "uint64 pts; uint8 flags; bool is_bigendian; uint8[] data",
    VERDICT: "std_msgs/Header header; string status; string label; bool alarm; "
    "float64 alarm_probability",
}
_STAMP = struct.Struct("<iI")


class MessageType:
    """Reads and writes one type's messages. ROS 1's are read as ROS 2 would have them."""

    def __init__(self, channel: Channel) -> None:
        self.name, self._is_ros1 = normalize_msgtype(channel.type), channel.encoding == "ros1"
        self._store = _store_for(self.name, channel)

    def definition(self) -> bytes:
        return self._store.generate_msgdef(self.name, ros_version=2)[0].encode()

    def as_cdr(self, data: Data) -> Data:
        try:
            return self._store.ros1_to_cdr(data, self.name) if self._is_ros1 else data
        except (SerdeError, KeyError, TypesysError) as error:
            raise DamageError(cause_of(error)) from None

    def parse(self, data: Data) -> Any:
        """A camera's message as an object. Its arrays are views of `data`."""
        view = memoryview(data)
        try:
            if not self._is_ros1:
                return self._store.deserialize_cdr(view, self.name)
            has_counter = self._store.fielddefs[self.name][1][0][0] == "header"
            return self._store.deserialize_ros1(view[4 * has_counter :], self.name)
        except (SerdeError, KeyError, TypesysError) as error:
            raise DamageError(cause_of(error)) from None

    def serialise(self, message: Any) -> Data:
        return self._store.serialize_cdr(message, self.name)

    def make(self, **fields: Any) -> Any:
        return self._store.types[self.name](**fields)


@cache
def type_of(channel: Channel) -> MessageType:
    return MessageType(channel)


def type_named(name: str) -> MessageType:
    return type_of(Channel("", name))


def for_ros2(channel: Channel) -> Channel:
    """The channel as an MCAP file for ROS 2 should state it: in CDR, and with a definition."""
    if channel.encoding == "ros1" or (channel.encoding == "cdr" and not channel.schema):
        with suppress(KeyError, TypesysError):  # a team's own type, in a bag that doesn't define it
            kind = type_of(channel)
            known = {"schema_encoding": "ros2msg", "schema": kind.definition()}
            return replace(channel, type=kind.name, encoding="cdr", **known)  # type: ignore[arg-type]
    return channel


def header(stamp: int, frame_id: str) -> Any:
    seconds, nanoseconds = divmod(stamp, SECOND)
    time = type_named(_TIME).make(sec=seconds, nanosec=nanoseconds)
    return type_named(_HEADER).make(stamp=time, frame_id=frame_id)


def stamp_of(message: Any) -> int:
    """When the message says that it was captured, in nanoseconds."""
    time = message.header.stamp if hasattr(message, "header") else message.timestamp
    return int(time.sec * SECOND + time.nanosec)


def restamped(data: Data, stamp: int) -> bytes:
    """A message that we serialised and that begins with a header, with another stamp."""
    head = bytes(data[:4]) + _STAMP.pack(*divmod(stamp, SECOND))
    if isinstance(data, bytes) and data.startswith(head):
        return data
    return b"".join((head, memoryview(data)[len(head) :]))


@cache
def _standard_store() -> Typestore:
    store = get_typestore(Stores.ROS2_HUMBLE)
    for name, fields in _DEFINITIONS.items():
        store.register(get_types_from_msg(fields.replace("; ", "\n"), name))
    return store


def _store_for(name: str, channel: Channel) -> Typestore:
    """The standard types, unless the channel defines its own in another way."""
    standard, own = _standard_store(), {}
    is_certain = name in (IMAGE, COMPRESSED_IMAGE, CAMERA_INFO)
    if channel.schema_encoding in ("ros1msg", "ros2msg") and not is_certain:
        with suppress(TypesysError):
            own = get_types_from_msg(channel.schema.decode(errors="replace"), name)
    if not own:
        return standard
    # ROS 1's header has a counter, which `ros1_to_cdr` leaves out.
    built_in = (_HEADER, _TIME, "builtin_interfaces/msg/Duration")
    store = get_typestore(Stores.EMPTY)
    store.register(own | {key: standard.fielddefs[key] for key in built_in})
    return store
