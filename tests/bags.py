"""Bags as other programs write them, and reading ours back with both libraries.

Nothing here uses cabinbench's own code for messages.
"""

import io
from fractions import Fraction

import av
import numpy as np
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory
from PIL import Image
from rosbags import rosbag1, rosbag2
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

START, STEP = 1_700_000_000 * 10**9, 40_000_000
IMAGE, COMPRESSED = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"
VIDEO, PACKET = "foxglove_msgs/msg/CompressedVideo", "ffmpeg_image_transport_msgs/msg/FFMPEGPacket"
INFO, STRING = "sensor_msgs/msg/CameraInfo", "std_msgs/msg/String"
ROS1, ROS2 = get_typestore(Stores.ROS1_NOETIC), get_typestore(Stores.ROS2_HUMBLE)
for _name, _fields in {
    VIDEO: "builtin_interfaces/Time timestamp\nstring frame_id\nuint8[] data\nstring format",
    PACKET: "std_msgs/Header header\nint32 width\nint32 height\nstring encoding\nuint64 pts\n"
    "uint8 flags\nbool is_bigendian\nuint8[] data",
}.items():
    ROS2.register(get_types_from_msg(_fields, _name))


def as_array(data):
    return np.frombuffer(bytes(data), np.uint8)


def raw(picture, encoding="rgb8", padding=0, big_endian=False):
    """An `Image`'s fields, by the definitions in sensor_msgs' image_encodings.hpp."""
    height, width, _ = picture.shape
    r, g, b = np.moveaxis(picture.astype(float), 2, 0)
    grey = 0.299 * r + 0.587 * g + 0.114 * b
    y, u, v = 16 + grey * 219 / 255, 128 + (b - grey) * 0.4957, 128 + (r - grey) * 0.6265
    planes = {"r": r, "g": g, "b": b, "a": np.full_like(r, 77)}
    name = encoding.removesuffix("8").removesuffix("16")
    if name == "mono":
        rows = grey
    elif name.startswith("bayer"):
        rows = np.empty_like(r)
        for index, colour in enumerate(name[-4:]):
            rows[index // 2 :: 2, index % 2 :: 2] = planes[colour][index // 2 :: 2, index % 2 :: 2]
    elif name in ("nv21", "nv12"):
        pair = [v[::2, ::2], u[::2, ::2]][:: 1 if name == "nv21" else -1]
        rows = np.vstack([y, np.dstack(pair).reshape(height // 2, -1)])
    elif name.startswith("yuv422"):
        first, second, u, v = y[:, ::2], y[:, 1::2], u[:, ::2], v[:, ::2]
        group = [u, first, v, second] if name == "yuv422" else [first, u, second, v]
        rows = np.dstack(group).reshape(height, -1)
    else:
        rows = np.dstack([planes[colour] for colour in name]).reshape(height, -1)
    rows = np.rint(rows).astype(np.uint8)
    if encoding.endswith("16"):
        rows = (rows.astype(int) * 256 + 99).astype(">u2" if big_endian else "<u2").view(np.uint8)
    rows = np.pad(rows, ((0, 0), (0, padding)), constant_values=200)
    size = {"height": height, "width": width, "step": rows.shape[1]}
    return IMAGE, size | {"encoding": encoding, "is_bigendian": big_endian, "data": rows.ravel()}


def still(picture, kind="jpeg", form=None, **options):
    Image.fromarray(picture).save(content := io.BytesIO(), kind, **{"quality": 95} | options)
    form = form or f"bgr8; {kind} compressed bgr8"
    return COMPRESSED, {"format": form, "data": as_array(content.getvalue())}


def video(pictures, kind, codec="h264", b_frames=0):
    """A message for each packet, with a key frame every 10."""
    encoder = av.CodecContext.create({"h264": "libx264", "h265": "libx265"}[codec], "w")
    encoder.height, encoder.width = height, width = pictures[0].shape[:2]
    encoder.pix_fmt, encoder.time_base, encoder.thread_count = "yuv420p", Fraction(1, 25), 1
    settings = f"keyint=10:scenecut=0:bframes={b_frames}:b-adapt=0:repeat-headers=1"
    settings += ":log-level=none:pools=none:open-gop=0:rc-lookahead=0:cutree=0" * (codec == "h265")
    encoder.options = {"crf": "10", "preset": "ultrafast", f"x{codec[1:]}-params": settings}
    packets = []
    for index, picture in enumerate(pictures):
        frame = av.VideoFrame.from_ndarray(picture).reformat(format="yuv420p")
        frame.pts = index
        packets += encoder.encode(frame)
    for packet in packets + encoder.encode(None):
        fields = {"format": codec}
        if kind == PACKET:
            fields = {"width": width, "height": height, "pts": packet.pts, "is_bigendian": False}
            name = {"h264": "libx264", "h265": "hevc_nvenc"}[codec]
            fields |= {"encoding": name, "flags": int(packet.is_keyframe)}
        yield kind, fields | {"data": as_array(packet)}


def camera_info(width, height):
    k = np.array([50.0, 0, width / 2, 0, 50, height / 2, 0, 0, 1])
    p = np.column_stack([k.reshape(3, 3), np.zeros(3)]).ravel()
    roi = ROS2.types["sensor_msgs/msg/RegionOfInterest"](0, 0, 0, 0, False)
    fields = {"height": height, "width": width, "distortion_model": "plumb_bob", "roi": roi}
    matrices = {"d": np.zeros(5), "k": k, "r": np.eye(3).ravel(), "p": p}
    return INFO, fields | matrices | {"binning_x": 0, "binning_y": 0}


def write_bag(path, topics, form="mcap", compress=None, stamps=None, log_times=None):
    """`topics` has the messages of each, as a type and its fields. The Nth of all share a time."""
    store = ROS1 if form == "ros1" else ROS2
    if form == "ros1":
        writer = rosbag1.Writer(path)
        writer.chunk_threshold = 20_000
        if compress:
            writer.set_compression(writer.CompressionFormat[compress])
    else:
        writer = rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[form.upper()])
        if compress:
            writer.set_compression(
                rosbag2.CompressionMode[compress], rosbag2.CompressionFormat.ZSTD
            )
    topics = {topic: list(messages) for topic, messages in topics.items()}
    with writer:
        links = {
            t: writer.add_connection(t, own[0][0], typestore=store) for t, own in topics.items()
        }
        for index in range(max(map(len, topics.values()))):
            logged = log_times[index] if log_times else START + index * STEP
            for topic, own in topics.items():
                for kind, fields in own[index : index + 1]:
                    data = serialised(store, kind, fields, stamps[index] if stamps else logged)
                    writer.write(links[topic], logged, data)
    return path


def serialised(store, kind, fields, stamp):
    time = store.types["builtin_interfaces/msg/Time"](*divmod(stamp, 10**9))
    if kind == VIDEO:
        fields = fields | {"timestamp": time, "frame_id": "lens"}
    elif kind != STRING:
        header = store.types["std_msgs/msg/Header"](*[7] * (store is ROS1), time, "lens")
        fields = fields | {"header": header}
    if kind == INFO and store is ROS1:
        fields = {key.upper() if len(key) == 1 else key: value for key, value in fields.items()}
    serialise = store.serialize_ros1 if store is ROS1 else store.serialize_cdr
    return serialise(store.types[kind](**fields), kind)


def read_back(path):
    """Each topic's log times and messages, once `mcap` and `rosbags` have both decoded them all."""
    with path.open("rb") as file:
        reader = make_reader(file, validate_crcs=True, decoder_factories=[DecoderFactory()])
        seen = sorted((m.channel.topic, m.message.log_time) for m in reader.iter_decoded_messages())
    topics = read_any(path)
    assert seen == sorted((topic, time) for topic, own in topics.items() for time, _, _ in own)
    return topics


def read_any(path):
    topics = {}
    with AnyReader([path]) as reader:
        for link, logged, data in reader.messages():
            message = reader.deserialize(data, link.msgtype)
            topics.setdefault(link.topic, []).append((logged, message, bytes(data)))
    return topics
