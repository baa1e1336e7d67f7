"""`cabinbench inspect`."""

from dataclasses import dataclass
from pathlib import Path

from typing_extensions import Unpack

from cabinbench.core.options import VideoOptions
from cabinbench.core.tracks import with_track
from cabinbench.core.video.reader import read_timeline
from cabinbench.workflows.options import workflow


@dataclass(frozen=True)
class VideoFacts:
    path: str
    frames: int
    width: int
    height: int
    seconds: float | None
    """None for a raw stream or a folder of frames, unless `fps` is given."""


@workflow
def inspect(video: str | Path, **options: Unpack[VideoOptions]) -> VideoFacts:
    """Decode a whole video, and give its frame count, displayed size and length."""
    timeline = read_timeline(with_track(Path(video), options.get("track")), fps=options.get("fps"))
    seconds = None if timeline.seconds is None else round(timeline.seconds, 6)
    return VideoFacts(str(video), timeline.frames, timeline.width, timeline.height, seconds)
