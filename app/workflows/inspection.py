"""`cabinbench inspect`."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from typing_extensions import Unpack

from cabinbench.core.errors import InputError
from cabinbench.core.options import VideoOptions
from cabinbench.core.tracks import split_track, with_track
from cabinbench.core.video.reader import bag_video, read_timeline
from cabinbench.workflows.options import workflow


@dataclass(frozen=True)
class VideoFacts:
    path: str
    frames: int
    width: int
    height: int
    seconds: float | None
    """None for a raw stream or a folder of frames, unless `fps` is given."""

    def __str__(self) -> str:
        length = "no timestamps" if self.seconds is None else f"{self.seconds:.3f} s"
        return f"{self.path}: {self.frames} frames, {self.width}x{self.height}, {length}"


@dataclass(frozen=True)
class BagFacts(VideoFacts):
    topic: str
    encoding: str
    cut_off: bool
    """Whether a crash cut the bag off. The other facts are then of what is left."""

    def __str__(self) -> str:
        return f"{super().__str__()}, {self.encoding}{', cut off' if self.cut_off else ''}"


@workflow
def inspect(video: str | Path, **options: Unpack[VideoOptions]) -> VideoFacts:
    """Read a whole video, and give its frame count, displayed size and length."""
    path = with_track(Path(video), options.get("track"))
    timeline = read_timeline(path, fps=options.get("fps"))
    seconds = None if timeline.seconds is None else round(timeline.seconds, 6)
    facts = str(video), timeline.frames, timeline.width, timeline.height, seconds
    if bag := bag_video(path):
        first = next(bag.frames_from(timeline, 0)).message
        encoding = first.format if first.codec == "raw" else str(first.codec)
        return BagFacts(*facts, bag.topic, encoding, bag.bag.is_cut_off)
    return VideoFacts(*facts)


def cameras_in(video: str | Path, track: int | None = None) -> list[str]:
    """The address of each camera topic of a bag. Any other video gives its own address."""
    cameras: list[str] = []
    if track is None and split_track(Path(video))[1] is None:
        with suppress(InputError):  # `inspect` raises it again
            cameras = bag.cameras if (bag := bag_video(Path(video))) else []
    return [f"{Path(video)}#/{topic.lstrip('/')}" for topic in cameras] or [str(video)]
