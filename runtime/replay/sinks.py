"""The sinks that a stream can be played into: files, network streams, cameras and pipelines."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import av
from av.container import OutputContainer
from av.video.reformatter import VideoReformatter
from av.video.stream import VideoStream

from cabinbench.core.bags.files import require_ros_messages
from cabinbench.core.errors import InputError, StreamError
from cabinbench.core.protocols import Image
from cabinbench.core.secrets import redact
from cabinbench.core.video.colours import tag_yuv, to_yuv
from cabinbench.core.writing import check_new
from cabinbench.runtime.gstreamer import quiet_opencv, require_gstreamer
from cabinbench.runtime.replay.h264 import CRF, TICK, H264Encoder
from cabinbench.runtime.replay.pictures import FrameTransform, Pictures, VideoFormat
from cabinbench.runtime.replay.player import (
    PACKETS_AHEAD,
    PICTURES_AHEAD,
    FrameFeed,
    ScheduledFrame,
)
from cabinbench.runtime.replay.playlist import FrameInfo, Playlist
from cabinbench.runtime.replay.sink import BAG_ADDRESS, OpenContainer, Sink, SinkWriter
from cabinbench.runtime.sources import scheme_of
from cabinbench.runtime.threads import wait_for
from cabinbench.runtime.urls import checked_url, reason_for, send_without_delay

_H264_FILES = {".mp4": "mp4", ".mov": "mov", ".ts": "mpegts"}
_RTSP = ("rtsp", {"rtsp_transport": "tcp", "timeout": "5000000"})
_NETWORK = {"rtsp": _RTSP, "rtsps": _RTSP, "udp": ("mpegts", {"pkt_size": "1316"})}
_DISCOVERY = 5  # seconds to wait for a ROS subscriber

# A codec, its pixel format and its options.
_Codec = tuple[str, str, dict[str, str]]
_RAW: _Codec = ("rawvideo", "yuv420p", {})
_FFV1: _Codec = ("ffv1", "bgr0", {})
_EXACT_OPTIONS = {"qp": "0", "preset": "ultrafast", "tune": "zerolatency", "threads": "1"}
_EXACT_H264: _Codec = ("libx264rgb", "rgb24", _EXACT_OPTIONS)


@contextmanager
def encoding_feed(playlist: Playlist, transform: FrameTransform, sink: Sink) -> Iterator[FrameFeed]:
    """Open the sink, and give the playlist's pictures as the sink encodes them."""
    form, pictures = transform.start(playlist, even=not sink.lossless, steady=sink.steady)
    with sink.open(form) as writer:
        if writer.subscribers and not wait_for(writer.subscribers, _DISCOVERY):
            logging.getLogger(__name__).warning("nothing has subscribed to %s yet", sink.name)
        yield feed_of(pictures, sink, writer)


def feed_of(pictures: Pictures, sink: Sink, writer: SinkWriter) -> FrameFeed:
    frames = (ScheduledFrame(info, info.time, writer.prepare(info, rgb)) for info, rgb in pictures)
    return FrameFeed(frames, writer.send, PACKETS_AHEAD if sink.for_h264 else PICTURES_AHEAD)


def start_stream(container: OutputContainer) -> None:
    """Connect, or write the header, once the stream is described."""
    container.start_encoding()
    if container.format.name == "rtsp":
        url = urlsplit(container.name)
        send_without_delay(url.port or {"rtsp": 554, "rtsps": 322}[url.scheme])


def find_sink(address: str, *, crf: int | None) -> Sink:
    sink = _sink_at(address, crf or CRF)
    if crf and not (sink.for_h264 or "encoding=h264" in address):
        raise InputError(f"--crf is for H.264, which {sink.name} isn't")
    return sink


def _sink_at(address: str, crf: int) -> Sink:
    name, scheme, path = redact(address), scheme_of(address), Path(address)
    if scheme == "ros2" or (not scheme and BAG_ADDRESS.fullmatch(address)):
        require_ros_messages("a ROS topic or a bag")
        from cabinbench.runtime.replay.ros_sinks import bag_sink, topic_sink

        return topic_sink(address, crf) if scheme else bag_sink(address, crf)
    if scheme == "gst":
        require_gstreamer("a GStreamer sink", address[len("gst:") :])
        return Sink(name, partial(_open_pipeline, address[len("gst:") :]), live=True, steady=True)
    if scheme in _NETWORK:
        container = partial(_open_container, checked_url(address), name, *_NETWORK[scheme])
        return Sink(name, partial(_open_h264, container, crf), live=True, for_h264=container)
    if scheme == "v4l2":
        if not path.is_char_device():
            raise InputError(f"{address}: no such camera; make one with: modprobe v4l2loopback")
        device = partial(_open_container, address, name, "v4l2", {})
        return Sink(name, partial(_open_plain, device, raw=True), live=True, steady=True)
    suffix = path.suffix.lower()
    if scheme or suffix not in (".mkv", *_H264_FILES):
        raise InputError(
            f"--to {name}: give a .mkv file (lossless), a .mp4, .mov or .ts file (H.264), "
            "a .mcap bag, ros2:/TOPIC, rtsp://..., udp://..., /dev/videoN or gst:PIPELINE"
        )
    check_new(path, "--to")
    file = partial(_open_file, path, _H264_FILES.get(suffix, "matroska"))
    if suffix == ".mkv":
        return Sink(address, partial(_open_plain, file, raw=False), live=False, lossless=True)
    return Sink(address, partial(_open_h264, file, crf), live=False, for_h264=file)


@contextmanager
def _open_container(
    url: str, name: str, form: str, options: dict[str, str]
) -> Iterator[OutputContainer]:
    try:
        with av.open(url, "w", form, container_options=options | {"flush_packets": "1"}) as opened:
            yield opened
    except av.FFmpegError as error:
        raise StreamError(f"{name}: {reason_for(error)}") from None


@contextmanager
def _open_file(path: Path, form: str) -> Iterator[OutputContainer]:
    """The file is written in place, so that what a camera gave before it failed is kept."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(exist_ok=False)
    try:
        with _open_container(f"file:{path}", str(path), form, {}) as opened:
            yield opened
    except InputError:
        path.unlink()
        raise


@contextmanager
def _open_h264(open_container: OpenContainer, crf: int, form: VideoFormat) -> Iterator[SinkWriter]:
    with open_container() as container:
        stream = container.add_stream("libx264", rate=form.rate)
        encoder, stream.time_base = H264Encoder(stream.codec_context, form, crf), TICK
        start_stream(container)

        def send(packet: "av.Packet[VideoStream]") -> None:
            packet.stream = stream
            container.mux(packet)

        yield SinkWriter(encoder.encode, send)


@contextmanager
def _open_plain(
    open_container: OpenContainer, form: VideoFormat, raw: bool
) -> Iterator[SinkWriter]:
    """Open a sink for raw YUV frames, or else for lossless ones."""
    # PyAV can't tell Matroska that pixels aren't square, but H.264 says so itself.
    lossless = _FFV1 if form.pixel_aspect == 1 else _EXACT_H264
    name, pixels, options = _RAW if raw else lossless
    converter, tick = VideoReformatter(), Fraction(1, 1000)
    with open_container() as container:
        stream = container.add_stream(name, rate=form.rate, options=options)
        assert isinstance(stream, VideoStream)
        form.apply_to(stream.codec_context)
        stream.pix_fmt, stream.codec_context.time_base = pixels, tick
        if raw:
            tag_yuv(stream.codec_context)
        container.start_encoding()

        def prepare(info: FrameInfo, picture: Image) -> "av.Packet[VideoStream]":
            frame = to_yuv(picture, converter) if raw else av.VideoFrame.from_ndarray(picture)
            frame.pts, frame.time_base = round(info.time / tick), tick
            (packet,) = stream.encode(frame)
            packet.duration = round((info.time + info.length) / tick) - frame.pts
            return packet

        yield SinkWriter(prepare, container.mux)


@contextmanager
def _open_pipeline(text: str, form: VideoFormat) -> Iterator[SinkWriter]:
    cv2, size = quiet_opencv(), (form.width, form.height)
    whole = text if "appsrc" in text else f"appsrc ! videoconvert ! {text}"
    writer = cv2.VideoWriter(whole, cv2.CAP_GSTREAMER, 0, float(form.rate), size)
    try:
        if not writer.isOpened():
            raise StreamError(f"gst:{redact(text)} won't open; gst-launch-1.0 can show why")
        yield SinkWriter(lambda _, rgb: cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), writer.write)
    finally:
        writer.release()
