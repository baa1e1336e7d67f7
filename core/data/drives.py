"""A drive: one long video, and the incidents that were marked in it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from cabinbench.core.video.timeline import Excerpt

Span = tuple[float, float]


class Incident(NamedTuple):
    """Its times are seconds from the video's first frame. If they are equal, it is a moment."""

    start: float
    end: float
    label: str = ""
    place: str = ""
    """Where it was read, for messages."""


@dataclass(frozen=True)
class Drive:
    """A video that someone watched for incidents. It may have none."""

    id: str
    """The video's path from the list's folder. Like `group` and `split`, it is safe text."""
    file: Path
    incidents: tuple[Incident, ...] = ()
    """In order of their starts. They may overlap."""
    group: str = ""
    """Drives of one group share a car, a camera or a person, so they aren't independent."""
    grouped: bool = False
    """Whether the list names the group. If not, `group` is only the drive's id."""
    group_in_doubt: bool = False
    """Whether a column that wasn't used may join this drive's group to others."""
    split: str = ""
    fps: float | None = None
    """The frame rate, if the video has no timestamps."""
    excerpt: Excerpt | None = None
    """Set if only this part was watched. The rest isn't known to be quiet."""
    place: str = ""
    columns: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The list's other cells, such as `weather`, where all the drive's rows agree on them."""

    def spans_of(self, label: str) -> list[Span]:
        """When incidents with this label go on, in order and without overlaps."""
        return merge_spans(each[:2] for each in self.incidents if each.label == label)


def merge_spans(spans: Iterable[Span]) -> list[Span]:
    """Sort the spans, and make one of those that overlap."""
    kept: list[Span] = []
    for start, end in sorted(spans):
        if kept and (start < kept[-1][1] or start == kept[-1][0]):
            kept[-1] = kept[-1][0], max(kept[-1][1], end)
        else:
            kept.append((start, end))
    return kept
