"""The clips that an attack benchmark works on."""

from dataclasses import dataclass, replace
from pathlib import Path

from cabinbench.bench.evaluation.executors import Judging
from cabinbench.bench.evaluation.outcomes import CleanClip, PendingVideo
from cabinbench.bench.runs.records import Verdict
from cabinbench.core.data.clip_sets import ClipEntry, load_clip_set
from cabinbench.core.video.windows import Window, WindowedVideo
from cabinbench.engines.engine import Engine
from cabinbench.engines.loader import EngineLoader


@dataclass(frozen=True)
class Clips:
    right: list[CleanClip]
    """Those that the engine gets right when clean."""
    count: int


def default_engine(model: Path, backend: str | None = None) -> EngineLoader:
    return EngineLoader.from_options(model, {"backend": backend})


def read_clips(engine: Engine, data: Path, split: str, count: int | None = None) -> list[CleanClip]:
    entries = load_clip_set(data, engine.card.labels, split=split)[:count]
    return [CleanClip(entry.id, entry.label, entry.read(engine.card.clip)) for entry in entries]


def read_split(engine: Engine, data: Path, split: str) -> Clips:
    clips = read_clips(engine, data, split)
    return Clips([clip for clip in clips if _verdict(engine, clip) == clip.label], len(clips))


def labelled_as_seen(engine: Engine, data: Path, count: int) -> list[CleanClip]:
    """Test clips with the engine's own verdicts for labels, so that none is skipped."""
    clips = read_clips(engine, data, "test", count)
    return [replace(clip, label=_verdict(engine, clip)) for clip in clips]


def as_pending(clip: CleanClip, engine: Engine) -> PendingVideo:
    """Decoded already, so that only the attack and the engine are timed."""
    labels = (engine.card.labels[clip.label],)
    entry = ClipEntry(clip.id, clip.id, Path(), clip.label, clip.id, "", labels=labels)
    return PendingVideo(entry, decoded=WindowedVideo([Window(clip.frames)]))


def attacked(judging: Judging, videos: list[PendingVideo]) -> list[Verdict]:
    """Each video's verdict under the plan's one attack."""
    with judging.judge(videos, Path()) as judged:
        return [[*video.outcomes.values()][1].verdict for video in judged]


def _verdict(engine: Engine, clip: CleanClip) -> int:
    return engine.rule.verdict(engine.logits(clip.frames))
