"""A deserialised engine: its tensors, and an execution context for each range of batch sizes."""

import math
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import tensorrt as trt

from cabinbench.core.errors import EngineError
from cabinbench.core.model.bundle import OUTPUT_NAME, is_state, state_names
from cabinbench.runtime.backends.tensorrt.log import LOG, failure

MAX_BATCH = 32
"""Buffers are made for no more than this, unless the engine takes no fewer."""

# TensorRT 8.6's own `nptype` fails on numpy 1.24.
_DTYPES = {"UINT8": "u1", "INT8": "i1", "INT32": "i4", "INT64": "i8", "BOOL": "?"}
_DTYPES |= {"HALF": "f2", "FLOAT": "f4"}


def sizes(dims: "trt.Dims") -> tuple[int, ...]:
    return tuple(dims[axis] for axis in range(len(dims)))


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    """-1 stands for a size that isn't fixed."""


@dataclass
class OptimisationProfile:
    """A range of batch sizes that the engine was tuned for."""

    index: int
    smallest: int
    largest: int
    context: "trt.IExecutionContext | None" = None
    """It is made when first needed, since it reserves the memory for the layers' outputs."""
    reserved_bytes: int = 0


def read_tensors(plan: bytes) -> tuple[list[Tensor], list[Tensor]]:
    """An engine's inputs and outputs. A free size of an input, other than its first, is the one
    that it was tuned for. The GPU's context must be current.
    """
    runtime, engine = _deserialise(plan)
    try:
        inputs, outputs = (
            [_read_tensor(engine, name) for name in names] for names in _inputs_and_outputs(engine)
        )
        for index, tensor in enumerate(inputs):
            if -1 in tensor.shape[1:]:
                tuned = sizes(engine.get_tensor_profile_shape(tensor.name, 0)[1])
                inputs[index] = replace(tensor, shape=(tensor.shape[0], *tuned[1:]))
        return inputs, outputs
    finally:
        del engine, runtime  # in this order


def _deserialise(plan: bytes) -> tuple["trt.Runtime", "trt.ICudaEngine"]:
    trt.init_libnvinfer_plugins(cast(Any, LOG), "")  # declared as a bare pointer
    runtime = trt.Runtime(LOG)
    engine = runtime.deserialize_cuda_engine(plan)
    if engine is None:
        raise failure("load the engine, which works only with the GPU and version that built it")
    return runtime, engine


def _inputs_and_outputs(engine: "trt.ICudaEngine") -> tuple[list[str], list[str]]:
    names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
    inputs = [name for name in names if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT]
    return inputs, [name for name in names if name not in inputs]


def _read_tensor(engine: "trt.ICudaEngine", name: str) -> Tensor:
    kind = engine.get_tensor_dtype(name).name
    if kind not in _DTYPES or engine.get_tensor_format(name) != trt.TensorFormat.LINEAR:
        raise EngineError(f"the engine's '{name}' isn't a plain array; rebuild it with one")
    return Tensor(name, np.dtype(_DTYPES[kind]), sizes(engine.get_tensor_shape(name)))


class LoadedEngine:
    """Use it, and close it, with the GPU's context current."""

    output_shape: tuple[int, ...]
    """Of the scores for one input, flattened unless the batch is their first axis."""

    def __init__(self, plan: bytes) -> None:
        self._runtime, self._engine = _deserialise(plan)
        inputs, outputs = _inputs_and_outputs(self._engine)
        carry = dict(state_names(index) for index in range(sum(map(is_state, inputs))))
        if set(carry.values()) <= set(outputs):
            inputs = [name for name in inputs if name not in carry]
            outputs = [name for name in outputs if name not in carry.values()]
        if len(inputs) != 1 or (len(outputs) != 1 and OUTPUT_NAME not in outputs):
            raise EngineError(
                f"the engine has the inputs {inputs} and the outputs {outputs}; it needs one "
                f"input, and one output or one named '{OUTPUT_NAME}'"
            )
        self.input = _read_tensor(self._engine, inputs[0])
        self.states = [(_read_tensor(self._engine, old), new) for old, new in carry.items()]
        """Each state of a streaming model, and the name of the output that feeds it."""
        # The scores come first. The others need somewhere to go, and are not read.
        self.outputs = [
            _read_tensor(self._engine, n) for n in sorted(outputs, key=lambda n: n != OUTPUT_NAME)
        ]
        profiles = list(map(self._read_profile, range(self._engine.num_optimization_profiles)))
        self._single = min(profiles, key=lambda profile: (profile.smallest, profile.largest))
        self._batched = max(self._single, *profiles, key=lambda profile: profile.largest)
        self.peak_reserved_bytes = 0

    @property
    def largest_batch(self) -> int:
        return self._batched.largest

    @property
    def reserved_bytes(self) -> int:
        profiles = {profile.index: profile for profile in (self._single, self._batched)}
        return sum(profile.reserved_bytes for profile in profiles.values() if profile.context)

    def prepare(self, dims: tuple[int, ...], stream: int) -> list[int]:
        """Get ready for inputs of `dims` each. Returns each output's values per input."""
        self._dims, self._stream = dims, stream
        shapes = self._output_shapes(self.largest_batch)
        self.release_batch_memory()
        if any(size < 0 for shape in shapes for size in shape):
            raise EngineError("the size of an output of the engine depends on its data")
        self.output_shape = (1, *shapes[0][1:])
        if math.prod(shapes[0]) != math.prod(self.output_shape) * self.largest_batch:
            self.output_shape = (math.prod(shapes[0]) // self.largest_batch,)
        return [math.ceil(math.prod(shape) / self.largest_batch) for shape in shapes]

    def release_batch_memory(self) -> None:
        """Free the context for batches, which a camera never needs. No work may be queued."""
        if self._batched is not self._single:
            self._batched.context = None

    def padded_size(self, count: int) -> int:
        """The batch that the engine runs for `count` inputs."""
        return max(count, self._profile_for(count).smallest)

    def single_context(self) -> "trt.IExecutionContext":
        """The context that runs one clip."""
        return self._context_for(self.padded_size(1))

    def enqueue(self, batch: int, addresses: list[int], stream: int) -> None:
        """`addresses` are on the GPU: the input's, each output's, and then for each state the
        one that is read and the one that is written.
        """
        context = self._context_for(batch)
        names = [tensor.name for tensor in (self.input, *self.outputs)]
        names += [name for old, new in self.states for name in (old.name, new)]
        for name, address in zip(names, addresses, strict=True):
            if not context.set_tensor_address(name, address):
                raise failure(f"bind '{name}'")
        if not context.execute_async_v3(stream):
            raise failure("run the engine")

    def close(self) -> None:
        """The order matters: contexts need the engine, and the engine needs the runtime."""
        self._single.context = self._batched.context = None
        del self._engine
        del self._runtime

    def _profile_for(self, count: int) -> OptimisationProfile:
        return self._single if count <= self._single.largest else self._batched

    def _output_shapes(self, batch: int) -> list[tuple[int, ...]]:
        context = self._context_for(batch)
        return [sizes(context.get_tensor_shape(output.name)) for output in self.outputs]

    def _make_context(self, profile: OptimisationProfile) -> "trt.IExecutionContext":
        """By default, and always on 8.6, a context reserves what the largest profile needs."""
        engine: Any = self._engine  # what it has differs between versions
        if strategy := getattr(trt, "ExecutionContextAllocationStrategy", None):
            context = engine.create_execution_context(strategy.ON_PROFILE_CHANGE)
            size_for = getattr(engine, "get_device_memory_size_for_profile_v2", None)  # from 10.1
            size_for = size_for or engine.get_device_memory_size_for_profile
            profile.reserved_bytes = size_for(profile.index)
        else:
            context = engine.create_execution_context()
            profile.reserved_bytes = engine.device_memory_size
        if context is None:
            raise failure("make an execution context")
        profile.context = made = cast("trt.IExecutionContext", context)
        if engine.profiling_verbosity == trt.ProfilingVerbosity.DETAILED:
            made.nvtx_verbosity = trt.ProfilingVerbosity.LAYER_NAMES_ONLY  # more slows each call
        try:
            made.set_optimization_profile_async(profile.index, self._stream)
        except RuntimeError:  # unlike its neighbours, it raises
            profile.context = None
            raise failure(f"select optimisation profile {profile.index}") from None
        self.peak_reserved_bytes = max(self.peak_reserved_bytes, self.reserved_bytes)
        return made

    def _context_for(self, batch: int) -> "trt.IExecutionContext":
        profile, shape = self._profile_for(batch), [batch, *self._dims]
        context = profile.context or self._make_context(profile)
        if not context.set_input_shape(self.input.name, trt.Dims(shape)):
            raise failure(f"take an input of shape {shape}")
        return context

    def _read_profile(self, index: int) -> OptimisationProfile:
        if self.input.shape[0] > 0:
            return OptimisationProfile(index, self.input.shape[0], self.input.shape[0])
        smallest, _, largest = self._engine.get_tensor_profile_shape(self.input.name, index)
        return OptimisationProfile(index, smallest[0], max(smallest[0], min(largest[0], MAX_BATCH)))
