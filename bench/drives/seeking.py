"""A few seconds from anywhere in a long drive, without decoding what comes before."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from fractions import Fraction
from functools import partial
from itertools import chain, takewhile
from pathlib import Path

from av.video.reformatter import VideoReformatter

from cabinbench.bench.drives.fleet import Recording
from cabinbench.core.heap import release_freed_memory
from cabinbench.core.video.containers import INDEXED, errors_in_one_line, open_video
from cabinbench.core.video.playback import Frame, play_excerpt
from cabinbench.core.video.reader import VideoFile, reader_for, size_of, upright_rgb
from cabinbench.core.video.timeline import Excerpt


class Seeker(ExitStack):
    """Keeps the last file open, since opening a long MP4 reads all of its index.

    So finish with one stretch of frames before asking for the next.
    """

    def __init__(self, fps: float | None) -> None:
        super().__init__()
        self._fps = fps
        self._file: Path | None = None

    def frames_between(
        self, drive: Recording, joins: Sequence[float], start: float, end: float
    ) -> Iterator[Frame]:
        """The frames on screen from `start` to `end` of the drive, up to the next join."""
        if drive.parts[1:]:
            index = max(0, bisect_right(joins, start + 1e-6) - 1)
            played = (
                each for each in drive.parts[index].source.connect() if isinstance(each, Frame)
            )
            frames = _later_by(played, Fraction(joins[index]).limit_denominator())
        else:
            frames = self._from(next(iter(drive.files)), start)
        until_the_end = takewhile(lambda frame: frame.time <= end, frames)
        return (frame for frame in until_the_end if frame.time + frame.length > start)

    def _from(self, file: Path, start: float) -> Iterator[Frame]:
        if isinstance(reader_for(file), VideoFile):
            frames = self._by_the_index(file, start)
            if first := next(frames, None):
                return chain([first], frames)
        excerpt = Excerpt(Fraction(start).limit_denominator(), None)
        return _later_by(play_excerpt(file, excerpt, fps=self._fps), excerpt.start)

    def _by_the_index(self, file: Path, start: float) -> Iterator[Frame]:
        """The frames from a key frame before `start`, or none if the file has no sound index."""
        with errors_in_one_line(file):
            if file != self._file:
                self._open(file)
            container, stream, origin = self._container, self._stream, self._first_stamp
            tick, converter = stream.time_base, VideoReformatter()
            if not (container.format.name.startswith(INDEXED) and tick) or origin is None:
                return
            container.seek(origin + int(start / tick), stream=stream)
            usual = 1 / Fraction(stream.guessed_rate or 25)
            for number, frame in enumerate(container.decode(stream)):
                time = ((frame.pts or 0) - origin) * tick
                if not number and time > start:
                    return
                aspect = size_of(frame, Fraction(stream.sample_aspect_ratio or 1)).aspect
                length = frame.duration * tick if frame.duration else usual
                yield Frame(time, partial(upright_rgb, frame, converter), aspect, length)

    def _open(self, file: Path) -> None:
        self._file = None
        self.close()
        release_freed_memory()
        self._container, self._stream = self.enter_context(open_video(file))
        first = next(self._container.decode(self._stream), None)
        self._file, self._first_stamp = file, first.pts if first else None


def _later_by(frames: Iterator[Frame], seconds: Fraction) -> Iterator[Frame]:
    return (replace(frame, time=frame.time + seconds) for frame in frames)
