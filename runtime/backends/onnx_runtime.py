"""The ONNX Runtime back end, on the CPU or on CUDA."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cabinbench.core.errors import EngineError, MissingPartError, cause_of
from cabinbench.core.extras import require
from cabinbench.core.hashes import hash_bytes
from cabinbench.core.model.bundle import INPUT_NAME, OUTPUT_NAME, state_names
from cabinbench.core.model.description import ModelCard
from cabinbench.core.protocols import Clip, Clips, EngineInfo, Logits, Resident
from cabinbench.device_profiles.host import describe_host
from cabinbench.runtime.backends.base import CheckedBackend

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_DTYPES = {"float": "float32", "double": "float64"}  # the others have numpy's names


def import_onnx_runtime(*, cuda: bool) -> Any:
    """Import the library, or say how to install one that has the device."""
    require("onnxruntime", "running an ONNX graph")
    import onnxruntime

    if cuda and _CUDA not in onnxruntime.get_available_providers():
        raise MissingPartError(
            "this ONNX Runtime has no CUDA provider; on a machine with an NVIDIA GPU, "
            'install the checkout in a new environment with: pip install ".[gpu]"'
        )
    return onnxruntime


def open_session(
    graph: bytes,
    *,
    cuda: bool = False,
    spare_cores: int = 0,
    half: bool = False,
    trace_in: Path | None = None,
) -> Any:
    """Open an `InferenceSession` on the device that was asked for, and never on another.

    `trace_in` is a folder for its profile, and for the graph as it was optimised.
    """
    onnxruntime = import_onnx_runtime(cuda=cuda)
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # errors are raised; logging them too would say them twice
    # The default counts the machine's cores, not those that this process may use.
    options.intra_op_num_threads = max(1, describe_host().cores - spare_cores)
    # Threads that spin long after a call would take the cores from decoding and from PyTorch.
    if tuple(map(int, onnxruntime.__version__.split(".")[:2])) >= (1, 32):
        options.add_session_config_entry("session.intra_op.spin_duration_us", "1000")
    else:
        options.add_session_config_entry("session.force_spinning_stop", "1")
    # Fused integer kernels differ from one processor to the next; Q/DQ as written doesn't.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    if half:  # in 1.32, the last level of optimisation crashes on a half-precision ResNet and LSTM
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    if trace_in:
        options.enable_profiling, options.profile_file_prefix = True, str(trace_in / "trace")
        options.optimized_model_filepath = str(trace_in / "optimised.onnx")
    if cuda and hasattr(onnxruntime, "preload_dlls"):
        onnxruntime.preload_dlls()
    providers = [(_CUDA, {"use_tf32": "0"})] if cuda else [_CPU]
    try:
        session = onnxruntime.InferenceSession(graph, options, providers, enable_fallback=False)
    except Exception as error:  # its error classes share no base
        raise EngineError(f"ONNX Runtime can't load the graph: {cause_of(error)}") from error
    if cuda and _CUDA not in session.get_providers():
        raise MissingPartError("ONNX Runtime couldn't start CUDA; check the driver and cuDNN")
    session.disable_fallback()
    return session


@contextmanager
def reporting_failure() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise EngineError(f"ONNX Runtime failed: {cause_of(error)}") from error


def run_session(session: Any, outputs: list[str], inputs: dict[str, Any]) -> list[Logits]:
    with reporting_failure():
        return [np.asarray(values, np.float32) for values in session.run(outputs, inputs)]


def _zero_states(session: Any) -> dict[str, NDArray[Any]]:
    """What a bundle's graph takes besides the frames, in its first step."""
    kinds = ((value, value.type[len("tensor(") : -1]) for value in session.get_inputs()[1:])
    return {value.name: np.zeros(value.shape, _DTYPES.get(kind, kind)) for value, kind in kinds}


class _Stepper:
    """Two sets of states take turns as input and output, and never leave the device."""

    def __init__(self, session: Any, device: str) -> None:
        from onnxruntime import OrtValue

        self._session, self._zeros = session, list(_zero_states(session).values())
        with reporting_failure():
            self._sets = [
                [OrtValue.ortvalue_from_numpy(zero.copy(), device, 0) for zero in self._zeros]
                for _ in range(2)
            ]
            self._bindings = [self._bind(*self._sets), self._bind(*self._sets[::-1])]
        self._turn = 0

    def run(self, steps: Clips) -> Logits:
        return np.concatenate([self._step(frames) for frames in steps[:, None]])

    def _step(self, frames: Clips) -> Logits:
        binding = self._bindings[self._turn]
        with reporting_failure():
            binding.bind_cpu_input(INPUT_NAME, frames)
            binding.bind_output(OUTPUT_NAME)
            self._session.run_with_iobinding(binding)
            logits: Logits = binding.get_outputs()[0].numpy().copy()
        self._turn = 1 - self._turn
        return logits

    def reset(self) -> None:
        with reporting_failure():
            for state, zero in zip(self._sets[self._turn], self._zeros, strict=True):
                state.update_inplace(zero)

    def _bind(self, before: list[Any], after: list[Any]) -> Any:
        binding = self._session.io_binding()
        binding.bind_output(OUTPUT_NAME)  # first, so that it stays the first of the outputs
        for index, (old, new) in enumerate(zip(before, after, strict=True)):
            binding.bind_ortvalue_input(state_names(index)[0], old)
            binding.bind_ortvalue_output(state_names(index)[1], new)
        return binding


class OnnxRuntimeBackend(CheckedBackend):
    def __init__(
        self,
        graph: bytes,
        card: ModelCard,
        *,
        precision: str = "fp32",
        cuda: bool = False,
        spare_cores: int = 0,
        trace_in: Path | None = None,
    ) -> None:
        super().__init__(card)
        self._graph, self._precision, self._cuda = graph, precision, cuda
        self._spare_cores, self._trace_in = spare_cores, trace_in
        self._device = "cuda" if cuda else "cpu"
        self._card, self.suits_threads = card, not cuda

    def copy_for_thread(self, threads: int) -> "OnnxRuntimeBackend":
        spare = describe_host().cores - threads
        return OnnxRuntimeBackend(
            self._graph, self._card, precision=self._precision, cuda=self._cuda, spare_cores=spare
        )

    def _open(self) -> None:
        self.session = open_session(
            self._graph,
            cuda=self._cuda,
            spare_cores=self._spare_cores,
            half=self._precision == "fp16",
            trace_in=self._trace_in,
        )
        # Dynamic quantisation takes its ranges from the whole batch, and so mixes its clips.
        mixes_clips = self._precision == "int8" and b"DynamicQuantize" in self._graph
        self._singly = mixes_clips or self.session.get_inputs()[0].shape[0] == 1
        self.info = EngineInfo(
            backend="onnxruntime-cuda" if self._cuda else "onnxruntime",
            precision=self._precision,
            device="CUDA device 0" if self._cuda else describe_host().cpu_name,
            hash=hash_bytes(self._graph),
            versions={"onnxruntime": import_onnx_runtime(cuda=self._cuda).__version__},
        )

    def watch(self, clip: Clip, names: list[str]) -> Iterator[list[Logits]]:
        """These outputs of the graph, for each call that one clip takes."""
        states = _zero_states(self.session)
        carry = dict(map(state_names, range(len(states))))
        for frames in self._split(clip)[:, None]:
            with reporting_failure():
                values = self.session.run([*names, *carry.values()], {INPUT_NAME: frames, **states})
            states = dict(zip(carry, values[len(names) :], strict=True))
            yield [np.asarray(tensor, np.float32) for tensor in values[: len(names)]]

    def run_resident(self, clips: Resident) -> Logits:
        start, count, size = clips.data_ptr(), len(clips), math.prod(self._dims)
        if self._singly:
            logits = np.concatenate([self._run_at(start + i * size, 1) for i in range(count)])
        else:
            logits = self._run_at(start, count)
        return self._checked(logits, count)

    def _run_at(self, address: int, count: int) -> Logits:
        binding, shape = self.session.io_binding(), (count, *self._dims)
        with reporting_failure():
            binding.bind_input(INPUT_NAME, self._device, 0, np.uint8, shape, address)
            binding.bind_output(OUTPUT_NAME)
            self.session.run_with_iobinding(binding)
            logits: Logits = binding.copy_outputs_to_cpu()[0]
        return logits

    def _new_stepper(self) -> _Stepper:
        return _Stepper(self.session, self._device)

    def _compute(self, clips: Clips) -> Logits:
        if self.step_frames:
            return self._in_steps(clips)
        if self._singly and len(clips) > 1:
            return np.concatenate([self._compute(clip[None]) for clip in clips])
        return run_session(self.session, [OUTPUT_NAME], {INPUT_NAME: clips})[0]

    def _close(self) -> None:
        del self.session
