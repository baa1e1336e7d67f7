"""What goes into an evaluation for one video, and what comes out."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from cabinbench.attacks.base import Proposal
from cabinbench.bench.runs.records import ConditionKey, Verdict
from cabinbench.bench.runs.saved_clips import SavedClips
from cabinbench.core.data.clip_sets import ClipEntry
from cabinbench.core.errors import UnreadableVideoError
from cabinbench.core.model.decision import DecisionRule
from cabinbench.core.model.description import ModelCard
from cabinbench.core.protocols import Clip
from cabinbench.core.text import safe_text
from cabinbench.core.video.windows import Window, WindowedVideo


@dataclass(frozen=True)
class PendingVideo:
    """A video that is still to be judged. It is the unit of work that a worker gets."""

    entry: ClipEntry
    done: frozenset[str] = frozenset()
    """The attacks that it has met already."""
    saving: bool = False
    """Whether the frames of all its windows are wanted back."""
    decoded: WindowedVideo | UnreadableVideoError | None = None

    def read(self, card: ModelCard, saved: SavedClips | None) -> WindowedVideo:
        """The frames that an earlier run `saved` stand in for the video."""
        if isinstance(self.decoded, UnreadableVideoError):
            raise self.decoded
        return self.decoded or (saved.read(self.entry.id) if saved else self.entry.windows(card))

    def with_frames(self, card: ModelCard, saved: SavedClips | None) -> "PendingVideo":
        """For a worker that has no copy of the video."""
        try:
            video = self.read(card, saved)
            return replace(self, decoded=replace(video, windows=list(video.windows)))
        except UnreadableVideoError as error:
            return replace(self, decoded=UnreadableVideoError(safe_text(str(error))))


@dataclass(frozen=True, eq=False)
class CleanClip:
    """One clip of a video, before any attack."""

    id: str
    label: int
    frames: Clip
    start: float | None = None
    """For a window of a long video: where it begins, in seconds."""
    done: frozenset[str] = frozenset()
    cache: dict[object, Any] = field(default_factory=dict)
    labels: tuple[str, ...] | None = None
    """All its labels, from which each rule has its own right verdict. With None, it is `label`."""

    @classmethod
    def of(
        cls, entry: ClipEntry, window: Window, done: frozenset[str] = frozenset()
    ) -> "CleanClip":
        return cls(entry.id, entry.label, window.clip, window.start, done, labels=entry.labels)

    def under(self, rule: DecisionRule) -> "CleanClip":
        """With the rule's right verdict, and a cache that no other alarm's attacks share."""
        if self.labels is None:
            return self
        return replace(self, label=rule.truth(self.labels), cache=self.cache.setdefault(rule, {}))


@dataclass(frozen=True)
class Outcome:
    """A verdict, with the frames behind it."""

    verdict: Verdict
    proposal: Proposal | None = None
    """What the engine saw, if that was an attack's."""
    original: Clip | None = None
    windows: Sequence["Outcome"] = ()
    """For a long video. The other fields are then those of the window that decided it."""
    source_logits: list[float] | None = None
    """The PyTorch model's answer on a clean clip, if that has been asked yet."""

    @property
    def fooled(self) -> bool:
        return self.verdict.status == "fooled"

    def noting(self, **facts: Any) -> "Outcome":
        """A copy whose verdict has these facts too."""
        return replace(self, verdict=self.verdict.model_copy(update=facts))


@dataclass(frozen=True)
class JudgedVideo:
    entry: ClipEntry
    seconds: float | None
    outcomes: dict[ConditionKey, Outcome]
    """Each engine's clean condition comes before its attacks."""
    clip_seconds: float | None = None
