"""TensorRT 8.6, 10 or 11, computing with ONNX Runtime on the bytes at the addresses it is given.

As in the real one, a refusal is a False or a None, with its reason in the log. Only
`set_optimization_profile_async` raises.
"""

import json
import weakref
from enum import IntEnum
from functools import partial
from types import SimpleNamespace

import numpy as np
import onnx

from cabinbench.runtime.backends.onnx_runtime import open_session
from tests.stand_ins import profiling

_NETWORK_FLAGS = {8: ["EXPLICIT_BATCH"], 10: ["EXPLICIT_BATCH", "STRONGLY_TYPED"]}
_NETWORK_FLAGS[11] = ["STRONGLY_TYPED"]
_DTYPES = {"float32": "FLOAT", "float16": "HALF", "uint8": "UINT8", "int64": "INT64"}
_DTYPES |= {"int8": "INT8", "int32": "INT32", "bool": "BOOL"}
BYTES_A_CLIP = 100 << 20
"""What a context reserves for each clip of a profile's largest batch."""
DataType = IntEnum("DataType", list(_DTYPES.values()))
LayerType = IntEnum("LayerType", ["REDUCE", "POOLING", "CAST", "QUANTIZE", "DEQUANTIZE", "OTHER"])
_LAYERS = {"ReduceMean": LayerType.REDUCE, "GlobalAveragePool": LayerType.REDUCE}
_LAYERS |= {"AveragePool": LayerType.POOLING, "Cast": LayerType.CAST}
_LAYERS |= {"QuantizeLinear": LayerType.QUANTIZE, "DequantizeLinear": LayerType.DEQUANTIZE}
Strategy = IntEnum("Strategy", ["STATIC", "ON_PROFILE_CHANGE"], start=0)


class ILogger:
    Severity = IntEnum("Severity", ["INTERNAL_ERROR", "ERROR", "WARNING"], start=0)


class Dims(tuple):
    pass


def _describe(value):
    tensor = value.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    shape = Dims(dim.dim_value or -1 for dim in tensor.shape.dim)
    return SimpleNamespace(shape=shape, numpy=dtype, dtype=DataType[_DTYPES[dtype.name]])


class TensorRt:
    """Tests plant faults in `refused` (names of calls), `on_input` and `on_output`."""

    ILogger, Dims, DataType, LayerType = ILogger, Dims, DataType, LayerType
    IProfiler, LayerInformationFormat = profiling.IProfiler, profiling.LayerInformationFormat
    MemoryPoolType = IntEnum("MemoryPoolType", ["WORKSPACE"])
    TensorIOMode = IntEnum("TensorIOMode", ["INPUT", "OUTPUT"])
    TensorFormat = IntEnum("TensorFormat", ["LINEAR"])
    ProfilingVerbosity = IntEnum("Verbosity", ["LAYER_NAMES_ONLY", "NONE", "DETAILED"], start=0)

    def __init__(self, version, cuda):
        self.__version__, self.cuda, self.major = version, cuda, int(version.split(".")[0])
        self.NetworkDefinitionCreationFlag = IntEnum("Flag", _NETWORK_FLAGS[self.major], start=0)
        precisions = ["FP16", "INT8", "OBEY_PRECISION_CONSTRAINTS"] * (self.major < 11)
        self.BuilderFlag = IntEnum("BuilderFlag", ["TF32", *precisions])
        self.Builder, self.Runtime = partial(Builder, self), partial(Runtime, self)
        self.OnnxParser = Parser
        if self.major > 8:
            self.ExecutionContextAllocationStrategy = Strategy
        self.refused, self.on_input, self.on_output = set(), lambda x: x, lambda y: y
        self.builds, self.loaded, self.batches, self.alive = [], [], [], weakref.WeakSet()

    @property
    def reserved_bytes(self):
        return sum(each.reserved_bytes for each in self.alive if isinstance(each, Context))

    def init_libnvinfer_plugins(self, logger, namespace):
        return True

    def accepts(self, call, logger, condition=True):
        self.cuda.require_context()
        if call in self.refused or not condition:
            logger.log(ILogger.Severity.WARNING, "a warning")
            logger.log(ILogger.Severity.ERROR, f"{call} was refused")
            return False
        return True

    def plan(self, graph, batches):
        """`batches` has the smallest and the largest of each optimisation profile."""
        header = [self.__version__, self.cuda.name, batches, len(self.builds)]
        return json.dumps(header).encode() + b"\n" + graph


class Layer:
    def __init__(self, node, types):
        def tensors(names):
            return [SimpleNamespace(name=n, dtype=types.get(n)) if n else None for n in names]

        self.operator, self.type = node.op_type, _LAYERS.get(node.op_type, LayerType.OTHER)
        self.num_inputs, self.get_input = len(node.input), tensors(node.input).__getitem__
        self.num_outputs, self.get_output = len(node.output), tensors(node.output).__getitem__
        self.precision, self._output_types = None, {}
        self.set_output_type = self._output_types.__setitem__

    def may_run_in_half(self, flags):
        """On 8.6, whatever the graph's types say."""
        held = {self.precision, self._output_types.get(0)} == {DataType.FLOAT}
        return "FP16" in flags and not (held and "OBEY_PRECISION_CONSTRAINTS" in flags)


class Parser:
    def __init__(self, network, logger):
        self._network, network.parser = network, weakref.ref(self)

    def parse(self, graph):
        model, network = onnx.shape_inference.infer_shapes(graph), self._network
        values = (*model.graph.input, *model.graph.value_info, *model.graph.output)
        types = {v.name: _describe(v).dtype for v in values if v.type.tensor_type.elem_type}
        network.graph, network.num_inputs = graph, len(model.graph.input)
        network.get_input = lambda index: _describe(model.graph.input[index])
        network.layers = [Layer(node, types) for node in model.graph.node]
        network.num_layers, network.get_layer = len(network.layers), network.layers.__getitem__
        return True


class Config:
    def __init__(self, trt):
        self.flags, self.batches, self.timings = {trt.BuilderFlag.TF32}, [], None
        self.set_flag, self.clear_flag = self.flags.add, self.flags.discard

    def set_memory_pool_limit(self, pool, size):
        self.workspace = size

    def add_optimization_profile(self, profile):
        self.batches.append(profile.batches)
        return len(self.batches) - 1

    def create_timing_cache(self, content):
        grown = memoryview(content + b"t")
        return None if content.strip(b"t") else SimpleNamespace(serialize=lambda: grown)

    def set_timing_cache(self, timings, ignore_mismatch):
        self.timings = timings
        return not ignore_mismatch


class OptimizationProfile:
    def set_shape(self, name, smallest, tuned, largest):
        assert smallest[1:] == tuned[1:] == largest[1:]
        assert smallest[0] <= tuned[0] <= largest[0]
        self.batches = [smallest[0], largest[0]]


class Builder:
    def __init__(self, trt, logger):
        assert trt.cuda.started, "with no driver, the real one crashes"
        self._trt, self._logger = trt, logger
        self.create_builder_config = partial(Config, trt)
        self.create_optimization_profile = OptimizationProfile

    def create_network(self, bits):
        flags = {flag.name for flag in self._trt.NetworkDefinitionCreationFlag if bits >> flag & 1}
        assert self._trt.major > 8 or "EXPLICIT_BATCH" in flags
        return SimpleNamespace(typed=self._trt.major == 11 or "STRONGLY_TYPED" in flags)

    def build_serialized_network(self, network, config):
        assert network.parser() is not None, "the parser's weights were freed"
        trt, flags = self._trt, {flag.name for flag in config.flags}
        quantised = b"QuantizeLinear" in network.graph
        legal = not flags & {"FP16", "INT8"} if network.typed else "INT8" in flags or not quantised
        if not trt.accepts("build_serialized_network", self._logger, legal and config.batches):
            return None
        trt.builds.append(SimpleNamespace(network=network, config=config, flags=flags))
        return memoryview(trt.plan(network.graph, config.batches))


class Runtime:
    def __init__(self, trt, logger):
        assert trt.cuda.started, "with no driver, the real one crashes"
        self._trt, self._logger = trt, logger
        trt.alive.add(self)

    def deserialize_cuda_engine(self, plan):
        trt, (header, _, graph) = self._trt, plan.partition(b"\n")
        trt.loaded.append(plan)
        ours = header.startswith(json.dumps([trt.__version__, trt.cuda.name])[:-1].encode())
        if not trt.accepts("deserialize_cuda_engine", self._logger, ours):
            return None
        return Engine(trt, self._logger, weakref.ref(self), graph, json.loads(header)[2])


class Engine:
    def __init__(self, trt, logger, runtime, graph, batches):
        self.trt, self.logger, self.runtime, self.batches = trt, logger, runtime, batches
        self.session, ends = open_session(graph), onnx.load_from_string(graph).graph
        self.tensors = {value.name: _describe(value) for value in (*ends.input, *ends.output)}
        self.input, *self.states = (value.name for value in ends.input)
        self.outputs = [value.name for value in ends.output]
        self.graph, self.profiling_verbosity = graph, trt.ProfilingVerbosity.DETAILED
        self.num_io_tensors, self.num_optimization_profiles = len(self.tensors), len(batches)
        self.profile_users = weakref.WeakValueDictionary()
        self._sizes = [BYTES_A_CLIP * largest for _, largest in batches]
        if trt.major > 8:
            self.get_device_memory_size_for_profile_v2 = self._sizes.__getitem__
        if trt.major < 11:
            self.device_memory_size = max(self._sizes)
        trt.alive.add(self)

    def get_tensor_name(self, index):
        return list(self.tensors)[index]

    def get_tensor_mode(self, name):
        return self.trt.TensorIOMode["OUTPUT" if name in self.outputs else "INPUT"]

    def get_tensor_dtype(self, name):
        return self.tensors[name].dtype

    def get_tensor_shape(self, name):
        return self.tensors[name].shape

    def get_tensor_format(self, name):
        return self.trt.TensorFormat.LINEAR

    def get_tensor_profile_shape(self, name, index):
        smallest, largest = (Dims([n, *self.tensors[name].shape[1:]]) for n in self.batches[index])
        return [smallest, largest, largest]

    def create_engine_inspector(self):
        return profiling.Inspector(self)

    def create_execution_context(self, *strategy):
        assert self.trt.major > 8 or not strategy
        by_profile = strategy == (Strategy.ON_PROFILE_CHANGE,)
        sizes = self._sizes if by_profile else [max(self._sizes)] * len(self._sizes)
        accepted = self.trt.accepts("create_execution_context", self.logger)
        return Context(self, sizes) if accepted else None


class Context:
    profiler, engine = None, property(lambda self: self._engine())

    def __init__(self, engine, sizes):
        self._engine, self._trt, self._logger = weakref.ref(engine), engine.trt, engine.logger
        self._batches, self._shape, self._addresses = engine.batches[0], None, {}
        self._sizes, self.reserved_bytes = sizes, sizes[0]
        engine.trt.alive.add(self)

    def set_optimization_profile_async(self, index, stream):
        engine = self._engine()
        free = engine.profile_users.setdefault(index, self) is self
        if not self._trt.accepts("set_optimization_profile_async", self._logger, free):
            raise RuntimeError("Error in set optimization profile async.")
        self._batches, self.reserved_bytes = engine.batches[index], self._sizes[index]
        return True

    def set_input_shape(self, name, shape):
        assert isinstance(shape, Dims)
        fits = self._batches[0] <= shape[0] <= self._batches[1]
        fits &= shape[1:] == self._engine().tensors[name].shape[1:]
        self._shape = shape if self._trt.accepts("set_input_shape", self._logger, fits) else None
        return self._shape is not None

    def get_tensor_shape(self, name):
        return Dims([self._shape[0], *self._engine().tensors[name].shape[1:]])

    def set_tensor_address(self, name, address):
        self._addresses[name] = address
        return self._trt.accepts("set_tensor_address", self._logger, name in self._engine().tensors)

    def execute_async_v3(self, stream):
        engine, trt = self._engine(), self._trt
        assert engine.runtime() is not None, "the runtime was freed before its engine"
        ready = self._shape is not None and self._addresses.keys() == engine.tensors.keys()
        if not trt.accepts("execute_async_v3", self._logger, ready):
            return False
        trt.batches.append((self._shape[0], self._batches[1]))
        compute = partial(self._compute, self._shape, dict(self._addresses))
        trt.cuda.compute_on(stream, compute)
        if self.profiler:
            profiling.report(self.profiler, engine.graph)
        return True

    def _compute(self, shape, addresses):
        engine, trt = self._engine(), self._trt
        assert len(set(addresses.values())) == len(addresses), "two tensors share their memory"

        def read(name, shape):
            dtype = engine.tensors[name].numpy
            raw = trt.cuda.read(addresses[name], int(np.prod(shape)) * dtype.itemsize)
            return raw.view(dtype).reshape(shape).copy()

        inputs = {name: read(name, engine.tensors[name].shape) for name in engine.states}
        inputs[engine.input] = np.ascontiguousarray(trt.on_input(read(engine.input, shape)))
        results = engine.session.run(engine.outputs, inputs)
        for name, result in zip(engine.outputs, map(trt.on_output, results), strict=True):
            if result is not None:
                raw = np.ascontiguousarray(result).reshape(-1).view(np.uint8)
                trt.cuda.write(addresses[name], raw)
