"""Encoding frames as video."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from av.video.stream import VideoStream

from cabinbench.core.description import ClipShape
from cabinbench.core.protocols import Clip, Image
from cabinbench.core.writing import whole_file


def write_lossless(path: Path, clip: Clip, shape: ClipShape) -> None:
    """FFV1 in Matroska, timed so that the clip rule reads back exactly these frames."""
    # Matroska counts milliseconds. Rounding down keeps the file no longer than `seconds`.
    frame_ms = int(1000 * Fraction(str(shape.seconds)) / shape.frames) if shape.seconds else 125
    # Level 1 has no slices, and so takes frames of any size.
    _write(path, clip, Fraction(1000, frame_ms), ("matroska", "ffv1", "bgr0"), {"level": "1"})


def write_h264(path: Path, frames: Iterable[Image], *, fps: float) -> None:
    options = {"crf": "20", "preset": "veryfast", "threads": "1"}
    _write(
        path, frames, Fraction(fps).limit_denominator(1001), ("mp4", "libx264", "yuv420p"), options
    )


def after_h264(clip: Clip, *, crf: int) -> Clip:
    """Encoded and decoded in memory, on one thread so that it is the same everywhere."""
    _, height, width, _ = clip.shape
    even = np.pad(clip, ((0, 0), (0, height % 2), (0, width % 2), (0, 0)), "edge")
    encoder, decoder = av.CodecContext.create("libx264", "w"), av.CodecContext.create("h264", "r")
    encoder.height, encoder.width, encoder.pix_fmt = *even.shape[1:3], "yuv420p"
    encoder.time_base, encoder.framerate = Fraction(1, 25), Fraction(25)
    encoder.thread_count = decoder.thread_count = 1
    encoder.options = {"crf": str(crf), "preset": "veryfast", "tune": "zerolatency"}
    to_yuv, to_rgb, decoded = VideoReformatter(), VideoReformatter(), []
    for index, picture in enumerate(even):
        frame = to_yuv.reformat(
            av.VideoFrame.from_ndarray(picture, "rgb24"), format="yuv420p", threads=1
        )
        frame.pts = index
        (packet,) = encoder.encode(frame)
        (frame,) = decoder.decode(packet)
        decoded.append(to_rgb.reformat(frame, format="rgb24", threads=1).to_ndarray())
    return np.ascontiguousarray(np.stack(decoded)[:, :height, :width], np.uint8)


def _write(
    path: Path,
    frames: Iterable[Image],
    rate: Fraction,
    form: tuple[str, str, str],
    options: dict[str, str],
) -> None:
    muxer, codec, pixel_format = form
    same_bytes_each_time = {"fflags": "+bitexact"}
    with (
        whole_file(path) as draft,
        av.open(f"file:{draft}", "w", muxer, container_options=same_bytes_each_time) as container,
    ):
        stream = container.add_stream(codec, rate=rate, options=options)
        assert isinstance(stream, VideoStream)
        for index, picture in enumerate(frames):
            if index == 0:
                stream.height, stream.width, stream.pix_fmt = *picture.shape[:2], pixel_format
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="rgb24")))
        container.mux(stream.encode(None))
