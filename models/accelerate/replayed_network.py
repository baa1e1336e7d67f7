"""A copy of a network whose gradients come faster on CUDA.

One clip leaves a GPU waiting for Python to start each kernel, so both passes are recorded once
as CUDA graphs, and then replayed.
"""

import copy
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from cabinbench.models.network import Network


class _Recording:
    """The two CUDA graphs. `holder` marks the forward pass whose activations they now hold."""

    def __init__(self, body: nn.Module, examples: Sequence[Tensor]) -> None:
        self.inputs = [example.detach().clone().requires_grad_() for example in examples]
        self.holder = object()
        self.forward, self.backward = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            _warm_up(body, self.inputs)
        with torch.cuda.graph(self.forward, stream=stream, capture_error_mode="thread_local"):
            logits = body(*self.inputs)
        self.logits, self.logits_gradient = logits.detach(), torch.zeros_like(logits)
        with torch.cuda.graph(self.backward, self.forward.pool(), stream, "thread_local"):
            self.gradients = torch.autograd.grad(logits, self.inputs, self.logits_gradient)

    def run(self, inputs: Sequence[Tensor], holder: object) -> None:
        for recorded, values in zip(self.inputs, inputs, strict=True):
            recorded.data.copy_(values)
        self.forward.replay()
        self.holder = holder


def _warm_up(body: nn.Module, examples: Sequence[Tensor]) -> None:
    """Raise if the model reads a value back to the CPU, which a CUDA graph can't do."""
    torch.autograd.grad(body(*examples).sum(), examples)  # libraries set themselves up
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.cuda.set_sync_debug_mode("error")
        try:
            torch.autograd.grad(body(*examples).sum(), examples)
        finally:
            torch.cuda.set_sync_debug_mode("default")


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, recording: _Recording, *inputs: Tensor) -> Tensor:
        context.recording, context.token = recording, object()
        context.save_for_backward(*inputs)
        recording.run(inputs, context.token)
        logits: Tensor = recording.logits.clone()
        return logits

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        recording = context.recording
        if recording.holder is not context.token:  # another pass has overwritten the layers' values
            recording.run(context.saved_tensors, context.token)
        recording.logits_gradient.copy_(gradients[0])
        recording.backward.replay()
        recording.holder = None
        return None, *(gradient.clone() for gradient in recording.gradients)


class _Replayed(nn.Module):
    def __init__(self, body: nn.Module, examples: Sequence[Tensor]) -> None:
        super().__init__()
        self._recording = _Recording(body, examples)
        self._body = body  # the recording reads its weights

    def forward(self, *inputs: Tensor) -> Tensor:
        logits: Tensor = _Replay.apply(self._recording, *inputs)
        return logits


def replayed_copy(network: Network, clip: Tensor) -> Network:
    """A copy that replays CUDA graphs. It takes only batches of `clip`'s shape."""
    quick = copy.deepcopy(network)
    quick.add_module("body", _Replayed(quick.body, quick.model_inputs(clip)))
    return quick
