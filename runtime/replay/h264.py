"""H.264 as a camera makes it: no delay, and a key frame each second."""

from fractions import Fraction
from functools import partial

import av
from av.video.codeccontext import VideoCodecContext
from av.video.frame import PictureType
from av.video.reformatter import VideoReformatter
from av.video.stream import VideoStream

from cabinbench.core.protocols import Image
from cabinbench.core.video.colours import tag_yuv, to_yuv
from cabinbench.core.video.playback import Frame
from cabinbench.core.video.reader import upright_rgb
from cabinbench.runtime.replay.pictures import Pictures, VideoFormat
from cabinbench.runtime.replay.playlist import FrameInfo, PlayedFrames

CRF = 23
TICK = Fraction(1, 90_000)


def camera_options(encoder: str, crf: int) -> dict[str, str]:
    """For x264 or x265: a packet for each frame, and a key frame only where one is asked for."""
    own = {"x264": "keyint=infinite", "x265": "keyint=-1:open-gop=0:log-level=none:pools=none"}
    return {
        "crf": str(crf),
        "preset": "ultrafast",
        "tune": "zerolatency",
        "forced-idr": "1",
        f"{encoder}-params": f"{own[encoder]}:repeat-headers=1",
    }


class H264Encoder:
    """Encodes on one thread, so that the same pictures give the same bytes on every machine."""

    def __init__(self, context: VideoCodecContext, video: VideoFormat, crf: int) -> None:
        video.apply_to(context)
        context.time_base, context.framerate, context.thread_count = TICK, video.rate, 1
        tag_yuv(context)
        context.options = camera_options("x264", crf)
        self._context, self._converter, self._second = context, VideoReformatter(), -1

    def encode(self, info: FrameInfo, picture: Image) -> "av.Packet[VideoStream]":
        frame = to_yuv(picture, self._converter)
        frame.pts, frame.time_base = round(info.time / TICK), TICK
        frame.pict_type = PictureType.I if int(info.time) > self._second else PictureType.NONE
        self._second = int(info.time)
        (packet,) = self._context.encode(frame)
        packet.duration = round(info.length / TICK)
        return packet


class H264Link:
    """Encodes and decodes in memory, to give the frames that a receiver would see."""

    def __init__(self, video: VideoFormat, crf: int) -> None:
        self._encoder = H264Encoder(av.CodecContext.create("libx264", "w"), video, crf)
        self._decoder, self._converter = av.CodecContext.create("h264", "r"), VideoReformatter()
        self._decoder.thread_count, self._aspect = 1, video.aspect

    def send(self, info: FrameInfo, picture: Image) -> Frame:
        (frame,) = self._decoder.decode(self._encoder.encode(info, picture))
        shown = partial(upright_rgb, frame, self._converter)
        return Frame(info.time, shown, self._aspect, info.length)


def through_h264(video: VideoFormat, pictures: Pictures, crf: int) -> PlayedFrames:
    link = H264Link(video, crf)
    return ((info, link.send(info, picture)) for info, picture in pictures)
