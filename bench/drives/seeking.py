"""A few seconds from anywhere in a long drive, without decoding what comes before."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from itertools import chain, takewhile
from pathlib import Path

from av.video.reformatter import VideoReformatter

from cabinbench.bench.drives.fleet import Recording
from cabinbench.core.video.containers import INDEXED, open_video
from cabinbench.core.video.playback import Frame, play_excerpt
from cabinbench.core.video.reader import VideoFile, reader_for, size_of, upright_rgb
from cabinbench.core.video.timeline import Excerpt


def frames_between(
    drive: Recording, joins: Sequence[float], start: float, end: float, fps: float | None
) -> Iterator[Frame]:
    """The frames on screen from `start` to `end`, in the drive's seconds, up to the next join."""
    if drive.parts[1:]:
        index = max(0, bisect_right(joins, start + 1e-6) - 1)
        played = (item for item in drive.parts[index].source.connect() if isinstance(item, Frame))
        frames = _later_by(played, Fraction(joins[index]).limit_denominator())
    else:
        frames = _from(next(iter(drive.files)), start, fps)
    until_the_end = takewhile(lambda frame: frame.time <= end, frames)
    return (frame for frame in until_the_end if frame.time + frame.length > start)


def _later_by(frames: Iterator[Frame], seconds: Fraction) -> Iterator[Frame]:
    return (replace(frame, time=frame.time + seconds) for frame in frames)


def _from(file: Path, start: float, fps: float | None) -> Iterator[Frame]:
    if isinstance(reader_for(file), VideoFile):
        frames = _by_the_index(file, start)
        if first := next(frames, None):
            return chain([first], frames)
    excerpt = Excerpt(Fraction(start).limit_denominator(), None)
    return _later_by(play_excerpt(file, excerpt, fps=fps), excerpt.start)


def _by_the_index(file: Path, start: float) -> Iterator[Frame]:
    """The frames from a key frame before `start`, or none if the file has no sound index."""
    with open_video(file) as (container, stream):
        tick, converter = stream.time_base, VideoReformatter()
        first = next(container.decode(stream), None)
        if not (container.format.name.startswith(INDEXED) and tick and first) or first.pts is None:
            return
        container.seek(first.pts + int(start / tick), stream=stream)
        usual = 1 / Fraction(stream.guessed_rate or 25)
        for number, frame in enumerate(container.decode(stream)):
            time = ((frame.pts or 0) - first.pts) * tick
            if not number and time > start:
                return
            aspect = size_of(frame, Fraction(stream.sample_aspect_ratio or 1)).aspect
            length = frame.duration * tick if frame.duration else usual
            yield Frame(time, partial(upright_rgb, frame, converter), aspect, length)
