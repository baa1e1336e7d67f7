"""Opening a checked TensorRT engine: from the cache, freshly built, or the user's own."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from cabinbench.core.errors import EngineError, InputError
from cabinbench.core.hashes import hash_bytes
from cabinbench.core.model.bundle import Bundle, Expectation, GraphEntry
from cabinbench.core.model.description import ModelDescription
from cabinbench.core.model.probes import make_probes
from cabinbench.core.model.source_section import Precision
from cabinbench.core.progress import Progress
from cabinbench.core.registry import register
from cabinbench.engines.batching import Batching, batching_on_gpu
from cabinbench.engines.engine import Engine
from cabinbench.engines.model_source import ModelSource
from cabinbench.engines.opener import UNKNOWN_CALIBRATION, EngineOpener, EngineRequest
from cabinbench.engines.variants import faster_graph
from cabinbench.export.engine_cache import CachedEngine, EngineKey
from cabinbench.runtime.agreement import (
    check_agreement,
    check_consistency,
    expect_of_another_build,
    run_singly,
)
from cabinbench.runtime.backends.tensorrt.gpu import Gpu, find_gpu, on_gpu

if TYPE_CHECKING:
    from cabinbench.runtime.backends.tensorrt.backend import OwnEngineBackend

_UNCHECKED = "it was checked only against itself. Add --source to check it against its model."
_log = logging.getLogger(__name__)


@register("back end", "tensorrt")
class TensorRtOpener(EngineOpener):
    def check_usable(self) -> None:
        find_gpu()

    def open(self, request: EngineRequest) -> AbstractContextManager[Engine]:
        gpu, model = find_gpu(), request.model
        if model.own_engine:
            return _open_own(model, model.own_engine)
        graphs = model.bundle.variants(request.precision)
        for graph in graphs:
            if plan := request.built.get((graph.precision, graph.variant)):
                return _open_plan(model.bundle, graph, plan)
        open_graph = partial(_open_cached, request, gpu)
        if request.pins:
            for graph in graphs:
                plan = _place_in_cache(request, gpu, graph).load()
                if plan and hash_bytes(plan).startswith(request.pins):
                    return open_graph(graph)
            return open_graph(graphs[0])
        device = _place_in_cache(request, gpu, graphs[0]).key.model_dump()
        return open_graph(faster_graph(graphs, device, open_graph, model.bundle))


def _place_in_cache(request: EngineRequest, gpu: Gpu, graph: GraphEntry) -> CachedEngine:
    key = EngineKey(
        graph=graph.sha256,
        options=request.profile.build,
        tensorrt=gpu.tensorrt,
        gpu=f"{gpu.name} (compute {gpu.compute_capability}, {gpu.multiprocessors} SMs)",
    )
    return CachedEngine(request.model.card.name, graph.precision, key, graph.variant)


@contextmanager
def _open_cached(request: EngineRequest, gpu: Gpu, graph: GraphEntry) -> Iterator[Engine]:
    """Build the engine unless it is cached. It enters the cache only after passing the check."""
    bundle, place = request.model.bundle, _place_in_cache(request, gpu, graph)
    cached = place.load()
    stale = place.why_not_loaded() if cached is None else None
    if cached is None and request.pins:
        reason = stale or "none is cached here"
        raise EngineError(f"a pinned {graph.precision} engine is never rebuilt, and {reason}")
    if stale:
        _log.warning("%s; building a new one", stale)
    plan = cached or _build(bundle.files[graph.file], place, request.model.progress)
    with _open_plan(bundle, graph, plan) as engine:
        if cached is None:
            place.store(plan)
        yield replace(engine, cached_at=place.path)


@contextmanager
def _open_plan(bundle: Bundle, graph: GraphEntry, plan: bytes) -> Iterator[Engine]:
    """A plan is TensorRT's word for the bytes of a built engine."""
    from cabinbench.runtime.backends.tensorrt.backend import BuiltEngineBackend

    with BuiltEngineBackend(plan, bundle.card, precision=graph.precision) as backend:
        runner = backend.runner
        # One more than fits, so that a batch in two parts, the second partial, is tried too.
        batch = runner.largest_batch + 1
        check_agreement(backend, bundle.probes, graph, against="the bundle", batch=batch)
        runner.release_batch_memory()
        batching = batching_on_gpu(bundle.card.clip, built_for=runner.largest_batch)
        yield Engine(
            backend,
            bundle.card,
            _blind_spots(graph),
            bundle.calibrated_on(graph.precision),
            batching=Batching() if bundle.card.state else batching,
            variant=graph.variant,
            built=plan,
            gpu_bytes=runner.gpu_bytes,
        )


@contextmanager
def _open_own(model: ModelSource, description: ModelDescription) -> Iterator[Engine]:
    """Open an engine that the user built, and check it against `--source` if that is given."""
    from cabinbench.runtime.backends.tensorrt.backend import OwnEngineBackend

    file, stated = description.source.engine, description.source.precision
    assert file is not None
    if description.state:
        raise InputError(
            f"{description.path}: state: a streaming model can't be given as a built engine; "
            "name its ONNX file under 'source', and cabinbench builds the engine"
        )
    if model.options.precisions not in (None, (stated,)):
        raise InputError(f"{file} was built at one precision; leave out --precision")
    reference = model.source.bundle if model.source else None
    with OwnEngineBackend(file.read_bytes(), description) as backend:
        batch, precision = backend.runner.largest_batch + 1, stated or "fp16"
        check_consistency(backend, make_probes(description.clip), precision, batch=batch)
        backend.runner.release_batch_memory()
        if reference is None:
            yield Engine(backend, backend.card, (_UNCHECKED,), gpu_bytes=backend.runner.gpu_bytes)
            return
        expectation = _expected_of(backend, reference, precision)
        check_agreement(backend, reference.probes, expectation, against="--source", batch=1)
        cautions, is_ours = _blind_spots(expectation), isinstance(expectation, GraphEntry)
        if precision == "int8" and not is_ours:
            cautions += (UNKNOWN_CALIBRATION,)
        calibrated_on = reference.calibrated_on(precision) if is_ours else frozenset()
        card = backend.card
        if reference.card.output == "sigmoid":  # its logits alone don't show that
            card = card.model_copy(update={"output": "sigmoid"})
        yield Engine(backend, card, cautions, calibrated_on, gpu_bytes=backend.runner.gpu_bytes)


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


def _build(graph: bytes, place: CachedEngine, progress: Progress) -> bytes:
    from cabinbench.export.engine_builder import build_engine
    from cabinbench.export.tensorrt_rules import check_for_tensorrt

    check_for_tensorrt(graph, place.key.tensorrt, name=f"the {place.precision} graph")
    for _ in progress([graph], f"Building the {place.precision} engine, which can take minutes"):
        with on_gpu():
            timings = place.load_timings()
            built = build_engine(graph, place.precision, place.key.options, timing_cache=timings)
    if built.timing_cache:
        place.store_timings(built.timing_cache)
    return built.plan
