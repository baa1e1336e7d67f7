"""Back ends that run a TensorRT engine: one that was built from a bundle, or the user's own."""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cabinbench.core.errors import InputError
from cabinbench.core.hashes import hash_bytes
from cabinbench.core.model.bundle import INPUT_NAME
from cabinbench.core.model.description import ModelCard, ModelDescription
from cabinbench.core.model.outputs import Head, identify_head, model_input, probing_inputs
from cabinbench.core.model.probes import moving_scene
from cabinbench.core.protocols import Clips, EngineInfo, Logits, Resident
from cabinbench.runtime.backends.base import CheckedBackend
from cabinbench.runtime.backends.tensorrt.engine import Tensor
from cabinbench.runtime.backends.tensorrt.gpu import find_gpu
from cabinbench.runtime.backends.tensorrt.runner import GpuState, PipelinedRunner


class _Stepper:
    def __init__(self, run: Callable[[Clips, GpuState], Logits], state: GpuState) -> None:
        self._run, self._state = run, state

    def run(self, steps: Clips) -> Logits:
        return self._run(steps, self._state)

    def reset(self) -> None:
        self._state.is_zero = True


class TensorRtBackend(CheckedBackend):
    """Runs a plan, which is TensorRT's word for the bytes of a built engine."""

    def __init__(self, plan: bytes, card: ModelCard, *, precision: str) -> None:
        super().__init__(card)
        self._plan, self._precision = plan, precision

    def _open(self) -> None:
        gpu = find_gpu()
        versions = {"tensorrt": gpu.tensorrt, "cuda": gpu.cuda}
        plan_hash = hash_bytes(self._plan)
        self.info = EngineInfo("tensorrt", self._precision, gpu.name, plan_hash, versions)
        self.runner = PipelinedRunner(self._plan, self._input_dims)
        self._spare_states: list[GpuState] = []

    def _input_dims(self, tensor: Tensor) -> tuple[int, ...]:
        return (self.step_frames or self._dims[0], *self._dims[1:])

    def _new_stepper(self) -> _Stepper:
        state = self._spare_states.pop() if self._spare_states else self.runner.new_state()
        stepper = _Stepper(self._run, state)
        stepper.reset()
        weakref.finalize(stepper, self._spare_states.append, state)  # for the next source
        return stepper

    def _compute(self, clips: NDArray[Any]) -> Logits:
        return self._in_steps(clips) if self.step_frames else self._run(clips)

    def _run(self, inputs: NDArray[Any], state: GpuState | None = None) -> Logits:
        logits = self.runner.run(inputs, state)
        self.stage_ms = self.runner.stage_ms
        return logits

    def _close(self) -> None:
        self.runner.close()


class BuiltEngineBackend(TensorRtBackend):
    """An engine that was built from a bundle, and so takes clips as they are."""

    def run_resident(self, clips: Resident) -> Logits:
        return self._checked(self.runner.run(clips), len(clips))


class OwnEngineBackend(TensorRtBackend):
    """An engine that the user built. What a bundle's graph does at its ends is done on the host."""

    # Found on opening.
    card: ModelCard
    head: Head
    has_our_front: bool

    def __init__(self, plan: bytes, description: ModelDescription) -> None:
        super().__init__(plan, description, precision=description.source.precision or "unstated")
        self._description = description

    @property
    def takes_floats(self) -> bool:
        return self.runner.input.dtype.kind == "f"

    def _open(self) -> None:
        super()._open()
        try:
            description = self._description
            if self.has_our_front:  # its graph has pooled any steps
                description = description.model_copy(update={"class_axis": None})
            if self.runner.input.dtype == np.uint8:
                inputs = [self._feed(moving_scene(description.clip, i)[None]) for i in range(8)]
            else:
                inputs = [one for (one,) in probing_inputs(description)]
            values = self.runner.run(np.concatenate(inputs))
            if self.has_our_front and self._description.output == "sigmoid":
                self.head = Head("sigmoid", single=False, cut=True)  # our graphs give logits
            else:
                outputs = values.reshape(len(values), *self.runner.engine.output_shape)
                self.head = identify_head(outputs, None, description)
        except BaseException:
            self._close()
            raise
        self.card = self._description.card_with(self.head.card_output)

    def _input_dims(self, tensor: Tensor) -> tuple[int, ...]:
        description = self._description
        self.has_our_front = tensor.name == INPUT_NAME and tensor.dtype == np.uint8
        form = description.input
        if not self.has_our_front and (form.pathways or form.groups[0] != "N"):
            raise InputError(
                f"{description.path}: an engine of your own must take one input, with N alone as "
                "its first axis; name the ONNX file under 'source', and cabinbench builds it"
            )
        dims = self._dims if self.has_our_front else form.shapes(description.clip)[0][1:]
        if len(tensor.shape) != len(dims) + 1 or any(
            have not in (-1, want) for have, want in zip(tensor.shape[1:], dims, strict=True)
        ):
            raise InputError(
                f"{description.path}: 'clip' and 'input.layout' describe clips of {dims}, but "
                f"{description.source.engine} takes {tensor.shape[1:]}; make them agree"
            )
        if tensor.dtype.kind != "f" and tensor.dtype != np.uint8:
            raise InputError(
                f"{description.source.engine} takes {tensor.dtype}, not float or uint8"
            )
        return dims

    def _compute(self, clips: Clips) -> Logits:
        return self.head.logits(super()._compute(self._feed(clips)))

    def _feed(self, clips: Clips) -> NDArray[Any]:
        """An engine that takes uint8 must normalise for itself."""
        form = self._description.input
        if self.has_our_front:
            return clips
        if self.runner.input.dtype != np.uint8:
            return model_input(clips, form)
        return np.rint(form.arrange(clips)) if form.is_grey else form.arrange(clips)
