"""A streaming PyTorch model as a network that takes whole clips, and as a back end of steps."""

import sys
from contextlib import redirect_stdout
from functools import cached_property

import torch
from torch import Tensor, nn

from cabinbench.core.errors import EngineError, cause_of
from cabinbench.core.model.description import ModelDescription
from cabinbench.core.model.outputs import model_inputs
from cabinbench.core.model.probes import moving_scene
from cabinbench.core.model.steps import of_one_step, pool_steps
from cabinbench.core.protocols import Clips, Logits
from cabinbench.models.heads import find_head
from cabinbench.models.highest_step import HighestStep
from cabinbench.models.network import Network
from cabinbench.models.state_carrier import StateCarrier
from cabinbench.models.torch_backend import TorchBackend

State = list[Tensor] | None
"""None is a state of zeros."""


class StreamingNetwork(Network):
    """Feeds each clip step by step from a state of zeros. Gradients go back through every step."""

    def __init__(self, module: nn.Module, description: ModelDescription) -> None:
        step, examples = of_one_step(description), []
        for scene in (0, 4):
            arrays = model_inputs(moving_scene(step.clip, scene)[None], step.input)
            inputs = list(map(torch.tensor, arrays))
            examples.append(inputs if step.input.pathways else inputs[0])
        with redirect_stdout(sys.stderr):
            carrier = StateCarrier(module.eval(), description, examples)
        super().__init__(carrier, step, find_head(carrier, step))
        carrier.after = []
        self.description, self.card = description, description.card_with(self.body.head.card_output)
        self.step_frames, self.one_at_a_time = step.clip.frames, True

    @property
    def carrier(self) -> StateCarrier:
        assert isinstance(self.body.module, StateCarrier)
        return self.body.module

    @cached_property
    def cuts_gradients(self) -> bool:
        """Whether a state depends on the frames but has no gradient, as after `detach`."""
        states = []
        for scene in (0, 4):
            frames = torch.tensor(moving_scene(self.card.clip, scene)[None], device=self.device)
            with torch.enable_grad(), self.running():
                states.append(self.run_steps(frames.float().requires_grad_(), None)[1])
        return any(
            one.is_floating_point() and not one.requires_grad and not torch.equal(one, other)
            for one, other in zip(*states, strict=True)
        )

    def step(self, inputs: list[Tensor], state: State) -> tuple[Tensor, list[Tensor]]:
        """From one step's normalised inputs to its logits and the next state."""
        carrier = self.carrier
        carrier.before = state
        try:
            return self.body(*inputs), carrier.after
        finally:
            carrier.before, carrier.after = None, []

    def run_steps(self, frames: Tensor, state: State) -> tuple[Tensor, list[Tensor]]:
        """From a batch of one clip to a row of logits for each step, and the last state."""
        rows = []
        for part in frames.split(self.step_frames, dim=1):
            logits, state = self.step(self.model_inputs(part), state)
            rows.append(logits)
        return torch.cat(rows), state or []

    def forward(self, clips: Tensor) -> Tensor:
        steps = (self.run_steps(clip[None], None)[0] for clip in clips)
        if self.card.over_time == "max" and clips.requires_grad:
            return torch.stack(list(map(HighestStep(0), steps)))
        return torch.stack([pool_steps(rows, self.card.over_time, torch) for rows in steps])


class _Stepper:
    def __init__(self, network: StreamingNetwork) -> None:
        self._network = network
        self._state: State = None

    def run(self, steps: Clips) -> Logits:
        network = self._network
        try:
            with torch.no_grad(), network.running():
                frames = torch.tensor(steps, device=network.device).flatten(0, 1)[None].float()
                rows, self._state = network.run_steps(frames, self._state)
        except Exception as error:
            raise EngineError(f"the PyTorch model failed: {cause_of(error)}") from error
        logits: Logits = rows.float().cpu().numpy()
        return logits

    def reset(self) -> None:
        self._state = None


class StreamingTorchBackend(TorchBackend):
    def _new_stepper(self) -> _Stepper:
        assert isinstance(self._network, StreamingNetwork)
        return _Stepper(self._network)
