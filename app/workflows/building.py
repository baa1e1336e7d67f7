"""`cabinbench build`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cabinbench.core.errors import InputError
from cabinbench.core.model.bundle import load_bundle
from cabinbench.core.progress import Progress, no_progress
from cabinbench.core.secrets import keeps_secrets
from cabinbench.engines.loader import choose_profile
from cabinbench.engines.model_source import parse_precisions
from cabinbench.engines.tensorrt import choose_slot, open_built
from cabinbench.runtime.backends.tensorrt.gpu import find_gpu


@dataclass(frozen=True)
class BuiltEngine:
    precision: str
    path: Path
    hash: str
    variant: str


@keeps_secrets
def build(
    bundle: str | Path,
    *,
    profile: str | Path | None = None,
    precision: str | Sequence[str] | None = None,
    progress: Progress = no_progress,
) -> list[BuiltEngine]:
    """Build and check an engine for each of the bundle's precisions, unless one is cached."""
    if not Path(bundle).is_dir():
        raise InputError(f"{bundle} is no bundle folder; make one with: cabinbench export")
    opened, chosen = load_bundle(Path(bundle)), choose_profile(profile, for_tensorrt=True)
    precisions = parse_precisions(precision) or opened.precisions
    gpu, engines = find_gpu(), []
    for graph, slot in [choose_slot(opened, p, chosen, gpu, (), progress) for p in precisions]:
        with open_built(opened, graph, slot, (), progress) as engine:
            engines.append(BuiltEngine(slot.precision, slot.path, engine.info.hash, graph.variant))
    return engines
