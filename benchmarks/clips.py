"""The clips that an attack benchmark works on."""

from dataclasses import dataclass, replace
from pathlib import Path

from cabinbench.bench.evaluation.evaluator import Bout
from cabinbench.core.data.clip_sets import load_clip_set
from cabinbench.engines.engine import Engine
from cabinbench.engines.loader import EngineLoader


@dataclass(frozen=True)
class Clips:
    right: list[Bout]
    """Those that the engine gets right when clean."""
    count: int


def default_engine(model: Path, backend: str | None = None) -> EngineLoader:
    return EngineLoader.from_options(model, {"backend": backend})


def read_split(engine: Engine, data: Path, split: str) -> Clips:
    entries = load_clip_set(data, engine.card.labels, split=split)
    bouts = (Bout(entry, entry.read(engine.card.clip)) for entry in entries)
    return Clips(
        [b for b in bouts if engine.clean(b.entry, b.clip).status == "correct"], len(entries)
    )


def labelled_as_seen(engine: Engine, data: Path, count: int) -> list[Bout]:
    """Test clips with the engine's own verdicts for labels, so that none is skipped."""
    bouts = []
    for entry in load_clip_set(data, engine.card.labels, split="test")[:count]:
        clip = entry.read(engine.card.clip)
        label = engine.rule.verdict(engine.run(clip[None])[0])
        bouts.append(Bout(replace(entry, label=label), clip))
    return bouts
