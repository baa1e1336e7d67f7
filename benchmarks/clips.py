"""The clips that an attack benchmark works on."""

from dataclasses import dataclass, replace
from pathlib import Path

from cabinbench.bench.evaluation import Bout
from cabinbench.bench.judge import Judge
from cabinbench.core.clip_sets import load_clip_set
from cabinbench.core.progress import no_progress
from cabinbench.workflows.engines import OneEngine


@dataclass(frozen=True)
class Clips:
    right: list[Bout]
    """Those that the engine gets right when clean."""
    count: int


def default_engine(model: Path, backend: str | None = None) -> OneEngine:
    return OneEngine.of(
        model, backend=backend, precision=None, profile=None, pins=(), progress=no_progress
    )


def read_split(judge: Judge, data: Path, split: str) -> Clips:
    entries = load_clip_set(data, judge.card.labels, split=split)
    bouts = (Bout(entry, entry.read(judge.card.clip)) for entry in entries)
    return Clips(
        [b for b in bouts if judge.clean(b.entry, b.clip).status == "correct"], len(entries)
    )


def labelled_as_seen(judge: Judge, data: Path, count: int) -> list[Bout]:
    """Test clips with the engine's own verdicts for labels, so that none is skipped."""
    bouts = []
    for entry in load_clip_set(data, judge.card.labels, split="test")[:count]:
        clip = entry.read(judge.card.clip)
        label = judge.rule.verdict(judge.engine.run(clip[None])[0])
        bouts.append(Bout(replace(entry, label=label), clip))
    return bouts
