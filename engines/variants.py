"""Choosing among a bundle's variants: graphs that give the same answers at different speeds."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from statistics import median

from pydantic import BaseModel, ValidationError

from cabinbench.core.errors import EngineError, ExportError
from cabinbench.core.hashes import hash_json
from cabinbench.core.model.bundle import Bundle, GraphEntry
from cabinbench.core.protocols import Clips
from cabinbench.core.writing import write_text
from cabinbench.engines.engine import Engine
from cabinbench.export.engine_cache import cache_root
from cabinbench.runtime.backends.timing import CallTimer

_WORTH = 0.9  # a variant must take under this share of the plain time; a smaller gain may be noise
_CALLS, _ENOUGH = 15, {2.0: 3}  # after 2 seconds, 3 calls are enough
_log = logging.getLogger(__name__)


class VariantChoice(BaseModel):
    variant: str
    median_ms: dict[str, float]


def faster_graph(
    graphs: Sequence[GraphEntry],
    device: object,
    open_on: Callable[[GraphEntry], AbstractContextManager[Engine]],
    bundle: Bundle,
    clock: Callable[[], float] = time.perf_counter,
) -> GraphEntry:
    """Time the graphs once for each `device`, so that later commands all get the same engine."""
    if not graphs[1:]:
        return graphs[0]
    by_name = {graph.variant: graph for graph in graphs}
    key = hash_json([[graph.sha256 for graph in graphs], device])
    file = cache_root() / "variants" / f"{key[:16]}.json"
    with suppress(OSError, ValidationError, KeyError):
        return by_name[VariantChoice.model_validate_json(file.read_bytes()).variant]
    times = {}
    for graph in graphs:  # one at a time, since a board may not hold both
        try:
            with open_on(graph) as engine:
                times[graph.variant] = _median_ms(engine, bundle.probes[:1], clock)
        except (EngineError, ExportError) as error:
            if graph is graphs[0]:
                raise
            _log.warning("the %s graph isn't used: %s", graph.variant, error)
    fastest, plain = min(times, key=times.__getitem__), graphs[0].variant
    choice = VariantChoice(
        variant=fastest if times[fastest] < _WORTH * times[plain] else plain, median_ms=times
    )
    with suppress(OSError):  # with no cache to write to, it is measured again next time
        write_text(file, choice.model_dump_json(indent=2))
    return by_name[choice.variant]


def _median_ms(engine: Engine, clips: Clips, clock: Callable[[], float]) -> float:
    return median(CallTimer(engine, clips, clock).time(_CALLS, _ENOUGH).total)
