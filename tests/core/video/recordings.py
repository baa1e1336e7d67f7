"""Recordings whose every frame shows its own number, and a check that both readers agree."""

from fractions import Fraction

import av
import numpy as np

from cabinbench.core.video.playback import play
from cabinbench.core.video.reader import read_pictures, read_timeline, reader_for

RATE = 10


def numbered(number, size):
    """The number's ten bits, as stripes."""
    bits = (number >> np.arange(size[0]) * 10 // size[0]) & 1
    return np.tile((40 + 160 * bits).astype(np.uint8)[None, :, None], (size[1], 1, 3))


def number_in(picture):
    row = picture[len(picture) // 2, :, 1]
    return sum(int(row[(2 * bit + 1) * len(row) // 20] > 120) << bit for bit in range(10))


def record(
    path, numbers, ticks=None, *, size=(80, 16), codec=None, pixel=None, mux=None, **options
):
    """`ticks` are tenths of a second. Key frames are two seconds apart, with B-frames between."""
    codec = codec or ("mpeg2video" if path.suffix == ".mpg" else "libx264")
    with av.open(str(path), "w", container_options=mux or {}) as container:
        usual = {"g": "20", "bf": "2", "sc_threshold": "0" if "x264" in codec else "1000000000"}
        usual = {} if codec == "mjpeg" else usual
        stream = container.add_stream(codec, rate=RATE, options=usual | options)
        stream.width, stream.height = size
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        stream.codec_context.thread_count = 1
        if pixel:
            stream.codec_context.sample_aspect_ratio = pixel
        for number, tick in zip(numbers, ticks or range(len(numbers)), strict=True):
            frame = av.VideoFrame.from_ndarray(numbered(number, size))
            frame.pts, frame.time_base = tick, Fraction(1, RATE)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def has_timestamps(path):
    return reader_for(path).has_timestamps()


def join(path, *parts):
    path.write_bytes(b"".join(part.read_bytes() for part in parts))
    return path


def read_both_ways(path, fps=None):
    """The frames' numbers, and their edges in ticks, which a file and a stream must agree on."""
    timeline, frames = read_timeline(path, fps=fps), list(play(path, fps=fps))
    numbers = [number_in(p) for _, p in read_pictures(path, timeline, range(timeline.frames))]
    assert [number_in(frame.picture()) for frame in frames] == numbers
    assert [0] + [frame.time + frame.length for frame in frames] == list(timeline.edges)
    assert [f.aspect for f in frames] == [timeline.size_at(n).aspect for n in range(len(frames))]
    return numbers, [edge * RATE for edge in timeline.edges]
