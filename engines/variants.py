"""Keeping whichever of a bundle's graphs this device runs faster."""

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

_WORTH = 0.9  # of the plain graph's time; less than this could be noise
_CALLS, _FEWEST_CALLS, _SECONDS = 15, 3, 2
_log = logging.getLogger(__name__)


class Choice(BaseModel):
    variant: str
    median_ms: dict[str, float]


def faster_graph(
    graphs: Sequence[GraphEntry],
    device: object,
    open_on: Callable[[GraphEntry], AbstractContextManager[Engine]],
    bundle: Bundle,
    clock: Callable[[], float] = time.perf_counter,
) -> GraphEntry:
    """Measured once for each `device`, so that later commands all get the same engine."""
    if not graphs[1:]:
        return graphs[0]
    by_name = {graph.variant: graph for graph in graphs}
    key = hash_json([[graph.sha256 for graph in graphs], device])
    file = cache_root() / "variants" / f"{key[:16]}.json"
    with suppress(OSError, ValidationError, KeyError):
        return by_name[Choice.model_validate_json(file.read_bytes()).variant]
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
    choice = Choice(
        variant=fastest if times[fastest] < _WORTH * times[plain] else plain, median_ms=times
    )
    with suppress(OSError):  # with no cache to write to, it is measured again next time
        write_text(file, choice.model_dump_json(indent=2))
    return by_name[choice.variant]


def _median_ms(engine: Engine, clips: Clips, clock: Callable[[], float]) -> float:
    times: list[float] = []
    while len(times) < (_CALLS if sum(times) < _SECONDS else _FEWEST_CALLS):
        before = clock()
        engine.run(clips)
        times.append(clock() - before)
    return 1000 * median(times)
