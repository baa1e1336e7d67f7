"""An opened, checked model."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from cabinbench.attacks.defences.base import Defence
from cabinbench.core.model.decision import DecisionRule
from cabinbench.core.model.description import ModelCard
from cabinbench.core.protocols import Backend, Clip, Clips, EngineInfo, Logits
from cabinbench.engines.batching import Batching
from cabinbench.runtime.backends.defended import DefendedBackend


@dataclass(frozen=True)
class Engine:
    """A batch of clips goes in, and logits come out. `EngineLoader.open` gives one."""

    backend: Backend
    card: ModelCard
    """Its labels, its clip's size and its alarm rule."""
    cautions: tuple[str, ...] = ()
    """What a reader must know about this engine's figures."""
    calibrated_on: frozenset[str] = frozenset()
    """The hashes of the files that set its INT8 ranges."""
    defence: Defence | None = None
    batching: Batching = field(default_factory=Batching)
    variant: str | None = None
    """Which of the bundle's graphs it runs."""
    built: bytes | None = None
    """A TensorRT engine of ours, for workers to load."""
    cached_at: Path | None = None
    """The file of that engine in the cache."""
    gpu_bytes: tuple[int, int] = (0, 0)
    """The GPU memory that opening it took, and how much of that it freed. Only TensorRT tells."""

    @property
    def info(self) -> EngineInfo:
        return self.backend.info

    @cached_property
    def rule(self) -> DecisionRule:
        return DecisionRule.of(self.card)

    def run(self, clips: Clips) -> Logits:
        return self.backend.run(clips)

    def logits(self, clip: Clip) -> Logits:
        """Run one clip by itself. In a batch, rounding could make it depend on its neighbours."""
        logits: Logits = self.backend.run(clip[None])[0]
        return logits

    def behind(self, spec: str, defence: Defence) -> "Engine":
        """The same engine with a defence in front of it."""
        defended = DefendedBackend(self.backend, spec, defence)
        return replace(self, backend=defended, defence=defence, batching=Batching())
