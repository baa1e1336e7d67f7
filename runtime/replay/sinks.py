"""Where a stream can go."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import av
from av.container import OutputContainer
from av.video.reformatter import VideoReformatter
from av.video.stream import VideoStream

from cabinbench.core.errors import InputError, StreamError
from cabinbench.core.protocols import Image
from cabinbench.core.secrets import redact
from cabinbench.core.video.colours import tag_yuv, to_yuv
from cabinbench.core.writing import check_new
from cabinbench.runtime.gstreamer import quiet_opencv, require_gstreamer
from cabinbench.runtime.replay.h264 import TICK, Encoder
from cabinbench.runtime.replay.pictures import Format
from cabinbench.runtime.replay.playlist import Cue
from cabinbench.runtime.sources import is_v4l2, scheme_of
from cabinbench.runtime.urls import checked_url, reason_for, send_without_delay

_H264_FILES = {".mp4": "mp4", ".mov": "mov", ".ts": "mpegts"}
_RTSP = ("rtsp", {"rtsp_transport": "tcp", "timeout": "5000000"})
_NETWORK = {"rtsp": _RTSP, "rtsps": _RTSP, "udp": ("mpegts", {"pkt_size": "1316"})}

# A codec, its pixel format and its options.
_Codec = tuple[str, str, dict[str, str]]
_RAW: _Codec = ("rawvideo", "yuv420p", {})
_FFV1: _Codec = ("ffv1", "bgr0", {})
_EXACT_H264: _Codec = (
    "libx264rgb",
    "rgb24",
    {"qp": "0", "preset": "ultrafast", "tune": "zerolatency", "threads": "1"},
)

OpenContainer = Callable[[], AbstractContextManager[OutputContainer]]


@dataclass(frozen=True)
class Outlet:
    """An open sink. `prepare` does the slow work ahead, so that `send` can be on time."""

    prepare: Callable[[Cue, Image], Any]
    send: Callable[[Any], object]


@dataclass(frozen=True)
class Sink:
    name: str
    """Safe to print."""
    open: Callable[[Format], AbstractContextManager[Outlet]]
    live: bool
    lossless: bool = False
    steady: bool = False
    """It carries no timestamps, and so needs a constant rate."""
    for_h264: OpenContainer | None = None


def begin(container: OutputContainer) -> None:
    """Connect, or write the header, once the stream is described."""
    container.start_encoding()
    if container.format.name == "rtsp":
        url = urlsplit(container.name)
        send_without_delay(url.port or {"rtsp": 554, "rtsps": 322}[url.scheme])


def find_sink(address: str, *, crf: int) -> Sink:
    name, scheme, path = redact(address), scheme_of(address), Path(address)
    if scheme == "gst":
        require_gstreamer("a GStreamer sink", address[len("gst:") :])
        return Sink(name, partial(_pipeline, address[len("gst:") :]), live=True, steady=True)
    if scheme in _NETWORK:
        container = partial(_container, checked_url(address), name, *_NETWORK[scheme])
        return Sink(name, partial(_h264, container, crf), live=True, for_h264=container)
    if is_v4l2(address):
        if not path.is_char_device():
            raise InputError(f"{address}: no such camera; make one with: modprobe v4l2loopback")
        device = partial(_container, address, name, "v4l2", {})
        return Sink(name, partial(_plain, device, _RAW), live=True, steady=True)
    suffix = path.suffix.lower()
    if scheme or suffix not in (".mkv", *_H264_FILES):
        raise InputError(
            f"--to {name}: give a .mkv file (lossless), a .mp4, .mov or .ts file (H.264), "
            "rtsp://..., udp://..., /dev/videoN or gst:PIPELINE"
        )
    check_new(path, "--to")
    file = partial(_file, path, _H264_FILES.get(suffix, "matroska"))
    if suffix == ".mkv":
        return Sink(address, partial(_lossless, file), live=False, lossless=True)
    return Sink(address, partial(_h264, file, crf), live=False, for_h264=file)


@contextmanager
def _container(
    url: str, name: str, form: str, options: dict[str, str]
) -> Iterator[OutputContainer]:
    try:
        with av.open(url, "w", form, container_options=options | {"flush_packets": "1"}) as opened:
            yield opened
    except av.FFmpegError as error:
        raise StreamError(f"{name}: {reason_for(error)}") from None


@contextmanager
def _file(path: Path, form: str) -> Iterator[OutputContainer]:
    """Written in place, so that what a camera gave before it failed is kept."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(exist_ok=False)
    try:
        with _container(f"file:{path}", str(path), form, {}) as opened:
            yield opened
    except InputError:
        path.unlink()
        raise


@contextmanager
def _h264(open_container: OpenContainer, crf: int, form: Format) -> Iterator[Outlet]:
    with open_container() as container:
        stream = container.add_stream("libx264", rate=form.rate)
        encoder, stream.time_base = Encoder(stream.codec_context, form, crf), TICK
        begin(container)

        def send(packet: "av.Packet[VideoStream]") -> None:
            packet.stream = stream
            container.mux(packet)

        yield Outlet(encoder.encode, send)


def _lossless(open_container: OpenContainer, form: Format) -> AbstractContextManager[Outlet]:
    """PyAV can't tell Matroska that pixels aren't square, but H.264 says so itself."""
    return _plain(open_container, _FFV1 if form.pixel_aspect == 1 else _EXACT_H264, form)


@contextmanager
def _plain(open_container: OpenContainer, codec: _Codec, form: Format) -> Iterator[Outlet]:
    """For codecs that give a packet for each frame."""
    (name, pixels, options), converter, tick = codec, VideoReformatter(), Fraction(1, 1000)
    with open_container() as container:
        stream = container.add_stream(name, rate=form.rate, options=options)
        assert isinstance(stream, VideoStream)
        form.describe_to(stream.codec_context)
        stream.pix_fmt, stream.codec_context.time_base = pixels, tick
        if is_yuv := pixels == "yuv420p":
            tag_yuv(stream.codec_context)
        container.start_encoding()

        def prepare(cue: Cue, picture: Image) -> "av.Packet[VideoStream]":
            frame = to_yuv(picture, converter) if is_yuv else av.VideoFrame.from_ndarray(picture)
            frame.pts, frame.time_base = round(cue.time / tick), tick
            (packet,) = stream.encode(frame)
            packet.duration = round((cue.time + cue.length) / tick) - frame.pts
            return packet

        yield Outlet(prepare, container.mux)


@contextmanager
def _pipeline(text: str, form: Format) -> Iterator[Outlet]:
    cv2, size = quiet_opencv(), (form.width, form.height)
    whole = text if "appsrc" in text else f"appsrc ! videoconvert ! {text}"
    with ExitStack() as held:
        writer = cv2.VideoWriter(whole, cv2.CAP_GSTREAMER, 0, float(form.rate), size)
        held.callback(writer.release)
        if not writer.isOpened():
            raise StreamError(f"gst:{redact(text)} won't open; gst-launch-1.0 can show why")
        yield Outlet(lambda cue, picture: cv2.cvtColor(picture, cv2.COLOR_RGB2BGR), writer.write)
