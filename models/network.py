"""A PyTorch model that takes clips and gives logits, as the exported graph does."""

import copy
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import cached_property, partial
from itertools import chain
from types import FunctionType

import numpy as np
import torch
from torch import Tensor, nn

from cabinbench.core.errors import InputError
from cabinbench.core.hashes import hash_bytes, hash_json, hash_path
from cabinbench.core.model.description import ModelCard, ModelDescription
from cabinbench.core.model.input_format import InputFormat
from cabinbench.core.model.outputs import Head
from cabinbench.core.model.probes import moving_scene
from cabinbench.device_profiles.host import describe_host
from cabinbench.models.architectures import build_architecture
from cabinbench.models.factory import build_module, copy_module, forbidding_calls_to, is_computed
from cabinbench.models.heads import LogitsModel, find_head
from cabinbench.models.weights import load_weights
from cabinbench.runtime.agreement import disagreement, expect


class ClipModel(nn.Module):
    """Takes float RGB clips (N, T, H, W, 3) in grey levels, and normalises them for `body`."""

    offset: Tensor
    scale: Tensor

    def __init__(self, body: nn.Module, form: InputFormat) -> None:
        super().__init__()
        self.body, self._form = body, form
        self.one_at_a_time = False
        offset, scale = form.offset_and_scale()
        self.register_buffer("offset", torch.from_numpy(offset))
        self.register_buffer("scale", torch.from_numpy(scale))

    @property
    def device(self) -> torch.device:
        return self.offset.device

    @cached_property
    def is_recurrent(self) -> bool:
        """cuDNN's recurrent layers refuse gradients in eval mode, so such a model avoids cuDNN."""
        return any(isinstance(layer, nn.RNNBase) for layer in self.modules())

    @property
    def is_self_contained(self) -> bool:
        """A copy shares its hooks and closures with the original, and so whatever they write to."""
        for layer in self.modules():
            hooks = chain(layer._forward_hooks.values(), layer._forward_pre_hooks.values())
            if any(isinstance(hook, FunctionType | partial) for hook in hooks):
                return False
            functions = (value for value in vars(layer).values() if isinstance(value, FunctionType))
            if any(f.__closure__ and not _is_ours(f) for f in functions):
                return False
        return True

    def model_inputs(self, clips: Tensor) -> list[Tensor]:
        """What `body` takes: a tensor for each pathway."""
        form = self._form
        return [form.normalise(part, self.offset, self.scale, torch) for part in form.split(clips)]

    def forward(self, clips: Tensor) -> Tensor:
        if self.one_at_a_time and len(clips) > 1:
            return torch.cat([self.forward(clip) for clip in clips.split(1)])
        logits: Tensor = self.body(*self.model_inputs(clips))
        return logits


class Network(ClipModel):
    """The user's model, frozen and in eval mode. Gradients are taken through it.

    A module that comes with its `head` isn't probed, and must take any number of clips.
    """

    body: LogitsModel

    def __init__(
        self, module: nn.Module, description: ModelDescription, head: Head | None = None
    ) -> None:
        if description.state:  # a `StreamingNetwork` gives the description of one step
            raise InputError(
                f"{description.path}: state: this can't be done with a streaming model"
            )
        module.eval()
        for parameter in module.parameters():  # a TorchScript module refuses `requires_grad_`
            parameter.requires_grad_(False)
        body = LogitsModel(module, head or find_head(module, description), description)
        super().__init__(body, description.input)
        self.description = description
        self.card: ModelCard = description.card_with(self.body.head.card_output)
        self.eval()
        self.one_at_a_time = head is None and not self._takes_batches()

    @property
    def device_name(self) -> str:
        return name_of_device(self.device)

    def fingerprint(self) -> str:
        """A hash of the weights, the input format and the factory's file."""
        factory = self.description.source.factory
        tensors = {
            key: hash_bytes(tensor.cpu().numpy().tobytes())
            for key, tensor in self.state_dict().items()
        }
        form = self.description.input.model_dump()
        return hash_json([tensors, form, factory and hash_path(factory.file)])

    @contextmanager
    def running(self) -> Iterator[None]:
        """Use true float32 and repeatable kernels on CUDA, and keep the model's prints out of our
        JSON output.
        """
        exact = torch.backends.cudnn.flags(
            enabled=not self.is_recurrent, benchmark=False, deterministic=True, allow_tf32=False
        )
        with exact, redirect_stdout(sys.stderr):
            yield

    def _takes_batches(self) -> bool:
        """Whether two clips get the same answers together as they do apart."""
        clips = torch.tensor(np.stack([moving_scene(self.card.clip, n) for n in (0, 4)])).float()
        with torch.no_grad(), self.running():
            apart = torch.cat([self(clip) for clip in clips.split(1)]).float().numpy()
            try:
                together = self(clips).float().numpy()
            except Exception:  # the user's code may raise anything
                return False
        expectation = expect(apart, within=self.body.head.precise_within)
        return together.shape == apart.shape and not disagreement(together, expectation)


def _is_ours(function: FunctionType) -> bool:
    return str(function.__module__).startswith("cabinbench.")


def load_network(description: ModelDescription) -> Network:
    return Network(load_module(description), description)


def load_module(description: ModelDescription) -> nn.Module:
    """Build the PyTorch model that a `model.yaml` names, with its weights."""
    source = description.source
    if source.factory:
        module = build_module(description, source.factory)
    elif source.architecture and source.weights:
        module = build_architecture(source.architecture, len(description.labels), source.backbone)
        load_weights(module, source.weights, key=source.weights_key)
    else:
        raise InputError(f"{description.path} has no PyTorch source")
    return module


def copy_network(
    module: nn.Module,
    description: ModelDescription,
    make: Callable[[nn.Module, ModelDescription], Network] = Network,
) -> Network:
    """Make a network from a copy of a module in memory, which is left as it is."""
    with forbidding_calls_to(module):
        return make(copy_module(module, description.path), description)


def copy_sharing_weights(network: Network) -> Network:
    """A copy for another thread, since a model may keep values on itself as it runs."""
    kept = (value for layer in network.modules() for value in vars(layer).values())
    shared = [*network.parameters(), *(value for value in kept if is_computed(value))]
    return copy.deepcopy(network, {id(value): value for value in shared})


def name_of_device(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else describe_host().cpu_name
