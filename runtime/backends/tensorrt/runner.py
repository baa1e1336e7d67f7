"""Moving batches through an engine, with one part's copy in overlapping another's compute."""

import math
import threading
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pycuda.driver as cuda
from numpy.typing import NDArray

from cabinbench.core.errors import EngineError
from cabinbench.core.protocols import Resident
from cabinbench.runtime.backends.tensorrt.engine import LoadedEngine, Tensor
from cabinbench.runtime.backends.tensorrt.gpu import on_gpu

_Inputs: TypeAlias = NDArray[Any] | Resident
_STAGES = ("copy_in", "compute", "copy_out")


class GpuBytes(NamedTuple):
    """The GPU memory of the weights, the buffers and the contexts. CUDA's own isn't included."""

    peak: int
    released: int
    """How much has been freed since the peak."""


@dataclass(frozen=True)
class _Buffers:
    """The buffers and events for one part of a batch."""

    host_in: NDArray[Any]
    host_out: NDArray[Any]
    device: list[Any]
    """The input, then each output."""
    events: dict[str, tuple[Any, Any]]
    """The start and the end of each stage."""


@dataclass
class GpuState:
    """A streaming model's state. Each tensor has two buffers, which take turns to be written."""

    buffers: list[tuple[Any, Any]]
    sizes: list[int]
    is_zero: bool = True
    """Whether the next step must clear the buffers that it reads."""


class PipelinedRunner:
    """Runs a batch in parts of at most `largest_batch`. `dims_of` gives the shape of one input,
    once the engine's input tensor is known.
    """

    def __init__(self, plan: bytes, dims_of: Callable[[Tensor], tuple[int, ...]]) -> None:
        self._owner = threading.get_ident()
        self.stage_ms: dict[str, float] = {}
        self._fixed_bytes = len(plan)  # nearly all of it is weights, which go to the GPU
        with on_gpu(), ExitStack() as held:
            self.engine = LoadedEngine(plan)
            held.callback(self.engine.close)
            self.input, self.largest_batch = self.engine.input, self.engine.largest_batch
            if self.engine.outputs[0].dtype.kind != "f":
                raise EngineError("the engine's output isn't floating-point scores")
            self._copying, self._computing = cuda.Stream(), cuda.Stream()
            dims = dims_of(self.input)
            widths = self.engine.prepare(dims, self._computing.handle)
            self._buffers = [self._allocate(dims, widths, held) for _ in range(2)]
            held.callback(self._drain)
            self._held = held.pop_all()

    def new_state(self) -> GpuState:
        """It is freed when the runner is closed."""
        sizes = [math.prod(old.shape) * old.dtype.itemsize for old, _ in self.engine.states]
        with on_gpu():
            pairs = [(self._reserve(n, self._held), self._reserve(n, self._held)) for n in sizes]
        return GpuState(pairs, sizes)

    def run(self, inputs: _Inputs, state: GpuState | None = None) -> NDArray[np.float32]:
        """Return a row of scores for each input. With a `state`, they are its next steps."""
        if threading.get_ident() != self._owner:
            raise EngineError("a TensorRT engine runs only on the thread that opened it")
        scores = np.empty((len(inputs), self._buffers[0].host_out.shape[1]), np.float32)
        self.stage_ms = dict.fromkeys(_STAGES, 0.0)
        in_flight: deque[tuple[_Buffers, NDArray[np.float32]]] = deque()
        with on_gpu():
            try:
                for number, start in enumerate(range(0, len(inputs), self.largest_batch)):
                    if len(in_flight) == len(self._buffers):
                        self._collect(*in_flight.popleft())
                    buffers = self._buffers[number % len(self._buffers)]
                    part = slice(start, start + self.largest_batch)
                    self._submit(buffers, inputs, start, len(scores[part]), state)
                    in_flight.append((buffers, scores[part]))
                while in_flight:
                    self._collect(*in_flight.popleft())
            except BaseException:
                self._drain()  # or the next call would share buffers with this one's remains
                raise
        return scores

    @property
    def gpu_bytes(self) -> GpuBytes:
        peak = self.engine.peak_reserved_bytes
        return GpuBytes(self._fixed_bytes + peak, peak - self.engine.reserved_bytes)

    def release_batch_memory(self) -> None:
        with on_gpu():
            self.engine.release_batch_memory()

    def close(self) -> None:
        with on_gpu():
            self._held.close()
            del self._buffers, self._copying, self._computing

    def _allocate(self, dims: tuple[int, ...], widths: list[int], held: ExitStack) -> _Buffers:
        batch, outputs = self.largest_batch, self.engine.outputs
        host_in = cuda.pagelocked_zeros((batch, *dims), self.input.dtype)
        host_out = cuda.pagelocked_zeros((batch, widths[0]), outputs[0].dtype)
        sizes = [batch * w * out.dtype.itemsize for w, out in zip(widths, outputs, strict=True)]
        device = [self._reserve(size, held) for size in (host_in.nbytes, *sizes)]
        events = {stage: (cuda.Event(), cuda.Event()) for stage in _STAGES}
        return _Buffers(host_in, host_out, device, events)

    def _reserve(self, size: int, held: ExitStack) -> Any:
        memory = cuda.mem_alloc(size)
        held.callback(memory.free)
        self._fixed_bytes += size
        return memory

    def _advance(self, state: GpuState) -> list[Any]:
        """The buffers that a step reads and writes. The next step reads what this one writes."""
        pairs, state.buffers = state.buffers, [(new, old) for old, new in state.buffers]
        if state.is_zero:
            for (old, _), size in zip(pairs, state.sizes, strict=True):
                cuda.memset_d8_async(int(old), 0, size, self._computing)
            state.is_zero = False
        return [buffer for pair in pairs for buffer in pair]

    def _submit(
        self, buffers: _Buffers, inputs: _Inputs, start: int, count: int, state: GpuState | None
    ) -> None:
        device = buffers.device + (self._advance(state) if state else [])
        batch, size = self.engine.padded_size(count), buffers.host_in[0].nbytes
        if isinstance(inputs, np.ndarray):
            buffers.host_in[:count] = inputs[start : start + count]
        # NaN in both output buffers, so that an answer that was never written can't pass.
        buffers.host_out.fill(np.nan)
        cuda.memset_d8_async(int(buffers.device[1]), 0xFF, buffers.host_out.nbytes, self._computing)
        copy_in, compute, copy_out = (buffers.events[stage] for stage in _STAGES)

        copy_in[0].record(self._copying)
        if isinstance(inputs, np.ndarray):
            cuda.memcpy_htod_async(int(buffers.device[0]), buffers.host_in[:batch], self._copying)
        else:
            address = inputs.data_ptr() + start * size
            cuda.memcpy_dtod_async(int(buffers.device[0]), address, count * size, self._copying)
        copy_in[1].record(self._copying)
        self._computing.wait_for_event(copy_in[1])
        compute[0].record(self._computing)
        self.engine.enqueue(batch, list(map(int, device)), self._computing.handle)
        compute[1].record(self._computing)
        copy_out[0].record(self._computing)
        cuda.memcpy_dtoh_async(buffers.host_out[:batch], int(buffers.device[1]), self._computing)
        copy_out[1].record(self._computing)

    def _collect(self, buffers: _Buffers, scores: NDArray[np.float32]) -> None:
        buffers.events["copy_out"][1].synchronize()
        scores[:] = buffers.host_out[: len(scores)]
        for stage, (start, end) in buffers.events.items():
            self.stage_ms[stage] += end.time_since(start)

    def _drain(self) -> None:
        for stream in (self._copying, self._computing):
            with suppress(cuda.Error):  # a fault that was already reported comes back here
                stream.synchronize()
