"""`cabinbench build`."""

from dataclasses import dataclass
from pathlib import Path

from typing_extensions import Unpack

from cabinbench.core.errors import InputError
from cabinbench.core.options import BuildOptions, EngineOptions
from cabinbench.engines.loader import EngineLoader
from cabinbench.workflows.options import workflow


@dataclass(frozen=True)
class BuiltEngine:
    """A checked TensorRT engine in the cache."""

    precision: str
    path: Path
    hash: str
    variant: str


@workflow
def build(bundle: str | Path, **options: Unpack[BuildOptions]) -> list[BuiltEngine]:
    """Build and check an engine for each of the bundle's precisions, unless one is cached."""
    if not Path(bundle).is_dir():
        raise InputError(f"{bundle} is no bundle folder; make one with: cabinbench export")
    on_tensorrt: EngineOptions = {**options, "backend": "tensorrt", "pins": ()}
    loader, built = EngineLoader.from_options(bundle, on_tensorrt), []
    precisions = loader.model.options.precisions or loader.model.bundle.precisions
    for precision in precisions:
        loader.model.bundle.variants(precision)  # a missing graph is refused before any build
    for precision in precisions:
        with loader.open_at(precision) as engine:
            assert engine.cached_at and engine.variant
            built.append(BuiltEngine(precision, engine.cached_at, engine.info.hash, engine.variant))
    return built
