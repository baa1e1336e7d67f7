"""`cabinbench inspect`."""

from dataclasses import dataclass
from pathlib import Path

from cabinbench.core.secrets import keeps_secrets
from cabinbench.core.tracks import with_track
from cabinbench.core.video import read_timeline


@dataclass(frozen=True)
class VideoFacts:
    path: str
    frames: int
    width: int
    height: int
    seconds: float | None
    """None for a raw stream or a folder of frames, unless `fps` is given."""


@keeps_secrets
def inspect(video: str | Path, *, fps: float | None = None, track: int | None = None) -> VideoFacts:
    """Decode a whole video, and give its frame count, displayed size and length."""
    timeline = read_timeline(with_track(Path(video), track), fps=fps)
    seconds = None if timeline.seconds is None else round(timeline.seconds, 6)
    return VideoFacts(str(video), timeline.frames, timeline.width, timeline.height, seconds)
