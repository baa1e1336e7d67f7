"""Building a TensorRT engine. One path serves 8.6, 10 and 11, by asking what each has."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import tensorrt as trt

from cabinbench.core.errors import EngineError, cause_of
from cabinbench.core.model.bundle import INPUT_NAME
from cabinbench.device_profiles.profiles import BuildSettings
from cabinbench.runtime.backends.tensorrt.engine import sizes
from cabinbench.runtime.backends.tensorrt.log import LOG, failure


@dataclass(frozen=True)
class BuiltPlan:
    plan: bytes
    timing_cache: bytes | None


def build_engine(
    graph: bytes, precision: str, options: BuildSettings, *, timing_cache: bytes | None = None
) -> BuiltPlan:
    """Build an engine with one profile tuned for a single clip and one for `options.batch`. A
    graph whose batch is fixed at 1 gets only the first.

    `timing_cache` is an earlier build's, or empty to start one, or None to keep none.
    """
    LOG.errors.clear()
    builder = trt.Builder(LOG)
    flags = trt.NetworkDefinitionCreationFlag.__members__  # their values differ between versions
    typed_by_graph = "STRONGLY_TYPED" in flags
    flag = flags["STRONGLY_TYPED" if typed_by_graph else "EXPLICIT_BATCH"]
    network = builder.create_network(1 << int(flag))
    parser = trt.OnnxParser(network, LOG)  # owns the weights until the build ends
    if not parser.parse(graph):
        errors = [str(parser.get_error(index)) for index in range(parser.num_errors)]
        raise EngineError(f"TensorRT can't parse the graph: {cause_of(Exception(*errors[:1]))}")
    if network.num_inputs == 0:  # no bytes at all parse without an error
        raise EngineError("TensorRT found no input in the graph")

    config = builder.create_builder_config()
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, options.workspace_mb << 20)
    config.builder_optimization_level = options.optimisation_level
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED  # so `layers` can inspect it
    # TF32 is on by default, and keeps 10 bits of 23. Beside INT8's 7 that loses nothing, and it
    # keeps the layers with no Q/DQ on the tensor cores.
    if precision != "int8":
        config.clear_flag(trt.BuilderFlag.TF32)
    if not typed_by_graph and precision != "fp32":
        _allow_precision(config, network, precision)
    stated_batch, *dims = sizes(network.get_input(0).shape)
    for batch in [1] if stated_batch == 1 else sorted({1, options.batch}):
        profile = builder.create_optimization_profile()
        smallest, largest = trt.Dims([1, *dims]), trt.Dims([batch, *dims])
        profile.set_shape(INPUT_NAME, smallest, largest, largest)
        if config.add_optimization_profile(profile) < 0:
            raise failure(f"add a profile for batches of {batch}")
    timings = None if timing_cache is None else _attach_timings(config, timing_cache)

    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise failure(f"build the {precision} engine")
    return BuiltPlan(_content(plan), None if timings is None else _content(timings.serialize()))


def _allow_precision(
    config: "trt.IBuilderConfig", network: "trt.INetworkDefinition", precision: str
) -> None:
    """TensorRT 8.6 chooses each layer's type itself, among those that flags allow. This gives
    it the graph's types, as later versions take them.
    """
    flags = trt.BuilderFlag.__members__
    layers = [network.get_layer(index) for index in range(network.num_layers)]
    if precision == "int8":
        config.set_flag(flags["INT8"])
    if any(tensor.dtype == trt.DataType.HALF for layer in layers for tensor in _outputs(layer)):
        config.set_flag(flags["FP16"])
        config.set_flag(flags["OBEY_PRECISION_CONSTRAINTS"])
        layer: Any  # these two are gone in 11
        for layer in _float32_layers(layers):
            layer.precision = trt.DataType.FLOAT
            for index in range(layer.num_outputs):
                layer.set_output_type(index, trt.DataType.FLOAT)


def _float32_layers(layers: "list[trt.ILayer]") -> "Iterator[trt.ILayer]":
    """The layers that the graph keeps in float32. Those after a dequantisation only look so: they
    are fused with it and run in INT8, up to the next cast or sum over a feature map.
    """
    kinds = trt.LayerType
    quantised: set[str] = set()
    for layer in layers:
        inputs = [t for t in map(layer.get_input, range(layer.num_inputs)) if t is not None]
        ends_fusion = layer.type in (kinds.CAST, kinds.REDUCE, kinds.POOLING)
        if layer.type in (kinds.QUANTIZE, kinds.DEQUANTIZE) or (
            not ends_fusion and any(tensor.name in quantised for tensor in inputs)
        ):
            quantised.update(tensor.name for tensor in _outputs(layer))
        elif inputs and all(t.dtype == trt.DataType.FLOAT for t in (inputs[0], *_outputs(layer))):
            yield layer


def _outputs(layer: "trt.ILayer") -> "list[trt.ITensor]":
    return [layer.get_output(index) for index in range(layer.num_outputs)]


def _attach_timings(config: "trt.IBuilderConfig", stored: bytes) -> "trt.ITimingCache":
    """A damaged or foreign cache only costs time, so it is replaced with an empty one."""
    for content in (stored, b""):
        timings = config.create_timing_cache(content)
        if timings is not None and config.set_timing_cache(timings, False):
            LOG.errors.clear()
            return timings
    raise failure("start a timing cache")


def _content(memory: object) -> bytes:
    return bytes(memory)  # type: ignore[call-overload,no-any-return]
