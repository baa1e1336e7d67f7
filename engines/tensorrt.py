"""Getting a checked TensorRT engine: from the cache, freshly built, or the user's own."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from cabinbench.core.errors import EngineError, InputError
from cabinbench.core.hashes import hash_bytes
from cabinbench.core.model.bundle import Bundle, Expectation, GraphEntry
from cabinbench.core.model.description import ModelDescription, Precision
from cabinbench.core.model.probes import make_probes
from cabinbench.core.progress import Progress
from cabinbench.device_profiles.profiles import Profile
from cabinbench.engines.batching import batching_on_gpu
from cabinbench.engines.engine import Engine
from cabinbench.engines.model_source import ModelSource
from cabinbench.engines.variants import faster_graph
from cabinbench.export.engine_cache import CachedEngine, EngineKey
from cabinbench.runtime.agreement import (
    check_agreement,
    check_consistency,
    expect_of_another_build,
    run_singly,
)
from cabinbench.runtime.backends.tensorrt.gpu import Gpu, on_gpu

if TYPE_CHECKING:
    from cabinbench.runtime.backends.tensorrt.backend import OwnEngineBackend

_log = logging.getLogger(__name__)


def choose_slot(
    bundle: Bundle,
    precision: Precision,
    profile: Profile,
    gpu: Gpu,
    pins: tuple[str, ...],
    progress: Progress,
) -> tuple[GraphEntry, CachedEngine]:
    """The graph whose engine is pinned, or else the faster one, and its place in the cache."""
    graphs = bundle.variants(precision)

    def slot_of(graph: GraphEntry) -> CachedEngine:
        key = EngineKey(
            graph=graph.sha256,
            options=profile.build,
            tensorrt=gpu.tensorrt,
            gpu=f"{gpu.name} (compute {gpu.compute_capability}, {gpu.multiprocessors} SMs)",
        )
        return CachedEngine(bundle.card.name, precision, key, graph.variant)

    if pins:
        pinned = (g for g in graphs if hash_bytes(slot_of(g).load() or b"").startswith(pins))
        graph = next(pinned, graphs[0])
    else:
        device = slot_of(graphs[0]).key.model_dump()
        graph = faster_graph(
            graphs, device, lambda one: open_built(bundle, one, slot_of(one), (), progress), bundle
        )
    return graph, slot_of(graph)


@contextmanager
def open_built(
    bundle: Bundle, graph: GraphEntry, slot: CachedEngine, pins: tuple[str, ...], progress: Progress
) -> Iterator[Engine]:
    """A new engine enters the cache only once it has passed the check."""
    cached = slot.load()
    stale = slot.why_not_loaded() if cached is None else None
    if cached is None and pins:
        reason = stale or "none is cached here"
        raise EngineError(f"a pinned {slot.precision} engine is never rebuilt, and {reason}")
    if stale:
        _log.warning("%s; building a new one", stale)
    plan = cached or _build(bundle.files[graph.file], slot, progress)
    with open_checked(bundle, graph, plan) as engine:
        if cached is None:
            slot.store(plan)
        yield engine


@contextmanager
def open_checked(bundle: Bundle, graph: GraphEntry, plan: bytes) -> Iterator[Engine]:
    from cabinbench.runtime.backends.tensorrt.backend import BuiltEngineBackend

    with BuiltEngineBackend(plan, bundle.card, precision=graph.precision) as backend:
        # One more than fits, so that a batch in two parts, the second partial, is tried too.
        batch = backend.largest_batch + 1
        check_agreement(backend, bundle.probes, graph, against="the bundle", batch=batch)
        backend.release_bulk()
        yield Engine(
            backend,
            bundle.card,
            _blind_spots(graph),
            bundle.calibrated_on(graph.precision),
            batching=batching_on_gpu(bundle.card.clip, built_for=backend.largest_batch),
            variant=graph.variant,
            built=plan,
        )


@contextmanager
def open_own(subject: ModelSource, description: ModelDescription) -> Iterator[Engine]:
    from cabinbench.runtime.backends.tensorrt.backend import OwnEngineBackend

    file, stated = description.source.engine, description.source.precision
    assert file is not None
    if subject.options.precisions not in (None, (stated,)):
        raise InputError(f"{file} was built at one precision; leave out --precision")
    reference = subject.source.bundle if subject.source else None
    with OwnEngineBackend(file.read_bytes(), description) as backend:
        batch, precision = backend.largest_batch + 1, stated or "fp16"
        check_consistency(backend, make_probes(description.clip), precision, batch=batch)
        backend.release_bulk()
        if reference is None:
            caution = (
                "it was checked only against itself. Add --source to check it against its model."
            )
            yield Engine(backend, backend.card, (caution,))
            return
        expectation = _expected_of(backend, reference, precision)
        check_agreement(backend, reference.probes, expectation, against="--source", batch=1)
        cautions, is_ours = _blind_spots(expectation), isinstance(expectation, GraphEntry)
        if precision == "int8" and not is_ours:
            cautions += ("its calibration clips are unknown, and may be among these.",)
        calibrated_on = reference.calibrated_on(precision) if is_ours else frozenset()
        card = backend.card
        if reference.card.output == "sigmoid":  # its logits alone don't show that
            card = card.model_copy(update={"output": "sigmoid"})
        yield Engine(backend, card, cautions, calibrated_on)


def _blind_spots(expectation: Expectation) -> tuple[str, ...]:
    return tuple(f"its check can't tell {fault} from rounding." for fault in expectation.blind_to)


def _expected_of(engine: "OwnEngineBackend", source: Bundle, precision: Precision) -> Expectation:
    for graph in source.manifest.graphs:  # its very graph, if cabinbench exported it
        if graph.precision == precision != "fp32" and engine.has_our_front:
            return graph

    def as_it_gives(rows: list[list[float]]) -> list[list[float]]:
        is_log_probability = engine.head.to_invert == "softmax"
        shift = np.logaddexp.reduce(rows, axis=1, keepdims=True) if is_log_probability else 0
        return [list(map(float, row)) for row in np.subtract(rows, shift)]

    best = source.manifest.graphs[0]
    known = Expectation(
        probe_logits=as_it_gives(best.probe_logits),
        tolerance=best.tolerance,
        fault_logits={name: as_it_gives(rows) for name, rows in best.fault_logits.items()},
    )
    # Probabilities may come out in half precision, which tells little past a logit of 5.
    within = 5.0 if engine.head.to_invert else None
    return expect_of_another_build(
        known, run_singly(engine, source.probes), precision, within=within
    )


def _build(graph: bytes, slot: CachedEngine, progress: Progress) -> bytes:
    from cabinbench.export.engine_builder import build_engine
    from cabinbench.export.tensorrt_rules import check_for_tensorrt

    check_for_tensorrt(graph, slot.key.tensorrt, name=f"the {slot.precision} graph")
    for _ in progress([graph], f"Building the {slot.precision} engine, which can take minutes"):
        with on_gpu():
            timings = slot.load_timings()
            built = build_engine(graph, slot.precision, slot.key.options, timing_cache=timings)
    if built.timing_cache:
        slot.store_timings(built.timing_cache)
    return built.plan
