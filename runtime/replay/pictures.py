"""The pictures of a stream: all of one size, and attacked when the schedule says."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import chain
from typing import TYPE_CHECKING

from av.video.codeccontext import VideoCodecContext

from cabinbench.core.errors import InputError
from cabinbench.core.model.clip_shape import ClipShape, Fit
from cabinbench.core.protocols import Alteration, Image
from cabinbench.core.video.clips import fit_picture
from cabinbench.core.video.playback import Frame
from cabinbench.runtime.replay.playlist import ALWAYS, FrameInfo, Playlist, Span, at_rate, span_at

if TYPE_CHECKING:
    from cabinbench.core.video.ros_cameras import RosOrigin

Pictures = Iterator[tuple[FrameInfo, Image]]


@dataclass(frozen=True)
class VideoFormat:
    width: int
    height: int
    rate: Fraction
    """Frames a second. Single frames may differ, unless the stream was given a constant rate."""
    pixel_aspect: Fraction = Fraction(1)
    ros: "RosOrigin | None" = field(default=None, compare=False)
    """The camera, if the frames come from ROS."""

    @property
    def aspect(self) -> float:
        """Width over height, as a player shows the frames."""
        return round(self.width * self.pixel_aspect) / self.height

    def apply_to(self, encoder: VideoCodecContext) -> None:
        encoder.width, encoder.height = self.width, self.height
        if self.pixel_aspect != 1:
            encoder.sample_aspect_ratio = self.pixel_aspect


@dataclass(frozen=True)
class FrameTransform:
    """What is done to a playlist's frames on their way out: a new size, a rate and an attack."""

    attack: Alteration | None = None
    during: Sequence[Span] = ALWAYS
    size: tuple[int, int] | None = None
    """In square pixels. None keeps the first frame's own pixels, whatever their shape."""
    fit: Fit = "crop"
    rate: Fraction | None = None

    def start(
        self, playlist: Playlist, *, even: bool, steady: bool
    ) -> tuple[VideoFormat, Pictures]:
        """Read the first frame, and return the stream's format and all its pictures.

        `even` rounds each side up to an even number, as YUV needs. `steady` gives a constant
        rate, for a sink that ignores timestamps.
        """
        frames = playlist.frames()
        first = next(frames, None)
        if first is None:
            raise InputError(f"{playlist.parts[0].source.name} has no frame to play")
        video, frames = self.format_of(first[1], even=even), chain([first], frames)
        if self.rate or steady:
            frames = at_rate(frames, video.rate)
        return video, self._pictures(frames, video)

    def format_of(self, first: Frame, *, even: bool) -> VideoFormat:
        picture = first.picture()
        width, height = self.size or (picture.shape[1], picture.shape[0])
        pixel_aspect = Fraction(1) if self.size else _pixel_aspect(first, picture)
        if even:
            width, height = width + width % 2, height + height % 2
        rate = self.rate or max(Fraction(round(1 / first.length)), Fraction(1))
        return VideoFormat(width, height, rate, pixel_aspect, first.ros)

    def fitted(self, frame: Frame, video: VideoFormat) -> Image:
        """The frame's picture at the stream's size."""
        picture = frame.picture()
        pixels = *picture.shape[:2], _pixel_aspect(frame, picture)
        if pixels == (video.height, video.width, video.pixel_aspect):
            return picture
        shape = ClipShape.model_construct(
            frames=1, height=video.height, width=video.width, fit=self.fit
        )
        return fit_picture(picture, shape, aspect=frame.aspect / video.pixel_aspect)

    def is_due(self, info: FrameInfo) -> bool:
        """Whether the attack's schedule covers this frame."""
        return span_at(self.during, float(info.time + info.length / 2)) is not None

    def _pictures(self, frames: Iterator[tuple[FrameInfo, Frame]], video: VideoFormat) -> Pictures:
        aspect, fitted = video.aspect, None
        for info, frame in frames:
            if frame is not fitted:  # a constant rate repeats frames
                fitted, picture = frame, self.fitted(frame, video)
            if self.attack and self.is_due(info):
                yield replace(info, attacked=True), self.attack(picture, float(info.time), aspect)
            else:
                yield info, picture


def _pixel_aspect(frame: Frame, picture: Image) -> Fraction:
    height, width, _ = picture.shape
    return frame.pixel_aspect or Fraction(frame.aspect * height / width).limit_denominator(width)
