"""Encoding frames as video."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from av.video.stream import VideoStream

from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.protocols import Clip, Image
from cabinbench.core.video.colours import tag_yuv, to_rgb, to_yuv
from cabinbench.core.writing import whole_file


def write_lossless(path: Path, clip: Clip, shape: ClipShape) -> None:
    """Write FFV1 in Matroska, timed so that the clip rule reads back exactly these frames."""
    # Matroska counts milliseconds. Rounding down keeps the file no longer than `seconds`.
    frame_ms = int(1000 * Fraction(str(shape.seconds)) / shape.frames) if shape.seconds else 125
    # Level 1 has no slices, and so takes frames of any size.
    _write(path, clip, Fraction(1000, frame_ms), ("matroska", "ffv1"), {"level": "1"})


def write_h264(path: Path, frames: Iterable[Image], *, fps: float) -> None:
    # With its macroblock tree on, x264 gives other bytes from one run to the next.
    options = {"crf": "20", "preset": "veryfast", "threads": "1", "mbtree": "0"}
    _write(path, frames, Fraction(fps).limit_denominator(1001), ("mp4", "libx264"), options)


def after_h264(clip: Clip, *, crf: int) -> Clip:
    """The clip after H.264 compression. One thread does it, so that it is the same everywhere."""
    _, height, width, _ = clip.shape
    even = np.pad(clip, ((0, 0), (0, height % 2), (0, width % 2), (0, 0)), "edge")
    encoder, decoder = av.CodecContext.create("libx264", "w"), av.CodecContext.create("h264", "r")
    encoder.height, encoder.width = even.shape[1:3]
    tag_yuv(encoder)
    encoder.time_base, encoder.framerate = Fraction(1, 25), Fraction(25)
    encoder.thread_count = decoder.thread_count = 1
    encoder.options = {"crf": str(crf), "preset": "veryfast", "tune": "zerolatency"}
    forth, back, decoded = VideoReformatter(), VideoReformatter(), []
    for index, picture in enumerate(even):
        frame = to_yuv(picture, forth)
        frame.pts = index
        (packet,) = encoder.encode(frame)
        (frame,) = decoder.decode(packet)
        decoded.append(to_rgb(frame, back))
    return np.ascontiguousarray(np.stack(decoded)[:, :height, :width], np.uint8)


def _write(
    path: Path,
    frames: Iterable[Image],
    rate: Fraction,
    form: tuple[str, str],
    options: dict[str, str],
) -> None:
    (muxer, codec), converter = form, VideoReformatter()
    same_bytes_each_time = {"fflags": "+bitexact"}
    with (
        whole_file(path) as draft,
        av.open(f"file:{draft}", "w", muxer, container_options=same_bytes_each_time) as container,
    ):
        stream = container.add_stream(codec, rate=rate, options=options)
        assert isinstance(stream, VideoStream)
        if is_lossless := codec == "ffv1":
            stream.pix_fmt = "bgr0"
        else:
            tag_yuv(stream.codec_context)
        for index, picture in enumerate(frames):
            if index == 0:
                stream.height, stream.width = picture.shape[:2]
            frame = (
                av.VideoFrame.from_ndarray(picture) if is_lossless else to_yuv(picture, converter)
            )
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
