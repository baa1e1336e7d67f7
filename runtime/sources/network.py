"""RTSP and UDP streams, through FFmpeg."""

import errno
import socket
import time
from collections.abc import Iterator
from fractions import Fraction
from functools import partial
from ipaddress import ip_address
from itertools import chain, islice
from urllib.parse import urlsplit

import av
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from av.video.stream import VideoStream

from cabinbench.core.errors import StreamError
from cabinbench.core.registry import register
from cabinbench.core.video.playback import Frame
from cabinbench.core.video.reader import shown_size, upright_rgb
from cabinbench.core.video.timeline import MAX_FRAME_PIXELS
from cabinbench.device_profiles.profiles import Camera
from cabinbench.runtime.sources.base import TimeMark
from cabinbench.runtime.urls import checked_url, reason_for

_TIMEOUTS = (10.0, 4.0)  # seconds to open, and to wait for a packet
# Over TCP no port is listened on, and no packet is lost. Probing would only delay the start.
_RTSP_OPTIONS = {"rtsp_transport": "tcp", "allowed_media_types": "video", "fpsprobesize": "0"}
_UDP_OPTIONS = {"fpsprobesize": "0", "overrun_nonfatal": "1", "buffer_size": str(4 << 20)}
_FOREIGN_ADDRESS = "this machine doesn't have that address; name the one that the camera sends to"


@register("source", "rtsp")
@register("source", "rtsps")
@register("source", "udp")
class NetworkStream:
    """An RTSP stream, or MPEG-TS over UDP, decoded on the CPU."""

    def __init__(self, address: str, camera: Camera) -> None:
        self._url = checked_url(address)

    def frames(self) -> Iterator[Frame | TimeMark]:
        url, is_udp = self._url, self._url.startswith("udp")
        form = "mpegts" if is_udp else "rtsp"
        options = _UDP_OPTIONS | _listening_options(url) if is_udp else _RTSP_OPTIONS
        try:
            with av.open(url, "r", form, container_options=options, timeout=_TIMEOUTS) as opened:
                if not opened.streams.video:
                    raise StreamError("it carries no video")
                yield from _decode(opened)
        except av.FFmpegError as error:
            is_foreign = is_udp and error.errno == errno.EADDRNOTAVAIL
            reason = _FOREIGN_ADDRESS if is_foreign else reason_for(error)
            raise StreamError(reason) from None  # the original error holds the password


def _decode(container: InputContainer) -> Iterator[Frame | TimeMark]:
    """While each packet gives its own frame, its time is announced before it is decoded."""
    video, converter = container.streams.video[0], VideoReformatter()
    video.codec_context.thread_count = 1  # more threads would each hold a frame back
    tick, started, in_step = Fraction(video.time_base or 1), False, False
    for packet in _stamped(container.demux(video)):
        arrived, started = time.monotonic(), started or packet.is_keyframe
        if in_step and packet.pts is not None:
            yield TimeMark(packet.pts * tick, arrived)
        try:
            frames = video.decode(packet) if started else []
        except av.InvalidDataError:
            continue  # the gap in the timestamps counts it as dropped
        in_step = [frame.pts for frame in frames] == [packet.pts]
        for frame in frames:
            if frame.width * frame.height > MAX_FRAME_PIXELS:
                raise StreamError("its frames are over the limit of 8192 x 8192")
            if frame.pts is not None and not frame.is_corrupt:
                width, height = shown_size(frame, video)
                picture = partial(upright_rgb, frame, converter)
                yield Frame(frame.pts * tick, picture, width / height, arrived=arrived)


def _stamped(packets: Iterator["av.Packet[VideoStream]"]) -> Iterator["av.Packet[VideoStream]"]:
    """FFmpeg gives the first packet of an RTSP stream, often its key frame, no timestamp."""
    first = list(islice(packets, 2))
    if first[1:] and first[0].pts is None and first[1].pts is not None:
        first[0].pts = first[1].pts - (first[0].duration or 0)
    return chain(first, packets)


def _listening_options(url: str) -> dict[str, str]:
    """Left to itself, FFmpeg listens on every interface unless the host is a multicast group."""
    try:
        found = socket.getaddrinfo(urlsplit(url).hostname, None, type=socket.SOCK_DGRAM)
        address, _ = socket.getnameinfo(found[0][4], socket.NI_NUMERICHOST)
    except (OSError, UnicodeError):
        raise StreamError("its host's name doesn't resolve") from None
    return {} if ip_address(address).is_multicast else {"localaddr": address}
