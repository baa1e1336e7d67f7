"""A user's PyTorch model behind the front that the exported graph has."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

import torch
from torch import Tensor, nn

from cabinbench.core.errors import InputError
from cabinbench.core.hashes import hash_bytes, hash_json, hash_path
from cabinbench.core.model.description import ModelCard, ModelDescription
from cabinbench.device_profiles.host import describe_host
from cabinbench.models.architectures import build_architecture
from cabinbench.models.factory import build_module, copy_module, forbidding_calls_to
from cabinbench.models.heads import LogitsModel, find_head
from cabinbench.models.weights import load_weights


class Network(nn.Module):
    """Takes float clips (N, T, H, W, 3) in grey levels, RGB, and gives logits."""

    offset: Tensor
    scale: Tensor

    def __init__(self, body: LogitsModel, description: ModelDescription) -> None:
        super().__init__()
        self.body, self.description = body, description
        self.card: ModelCard = description.card_with(body.head.card_output)
        offset, scale = description.input.offset_and_scale()
        self.register_buffer("offset", torch.from_numpy(offset))
        self.register_buffer("scale", torch.from_numpy(scale))
        self.eval()

    @property
    def device(self) -> torch.device:
        return self.offset.device

    @property
    def device_name(self) -> str:
        if self.device.type == "cuda":
            return torch.cuda.get_device_name(self.device)
        return describe_host().cpu_name

    def model_input(self, clips: Tensor) -> Tensor:
        form = self.description.input
        ordered = clips.flip(-1) if form.channels == "bgr" else clips
        return (ordered.permute(form.axes).contiguous() - self.offset) * self.scale

    def forward(self, clips: Tensor) -> Tensor:
        logits: Tensor = self.body(self.model_input(clips))
        return logits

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
        """True float32 and repeatable kernels on CUDA, and the model's prints kept out of our
        JSON. cuDNN's recurrent layers are left out, since they refuse gradients in eval mode.
        """
        recurrent = any(isinstance(layer, nn.RNNBase) for layer in self.modules())
        exact = torch.backends.cudnn.flags(
            enabled=not recurrent, benchmark=False, deterministic=True, allow_tf32=False
        )
        with exact, redirect_stdout(sys.stderr):
            yield


def load_network(description: ModelDescription) -> Network:
    """Build the PyTorch model that a `model.yaml` names."""
    source = description.source
    if source.factory:
        module = build_module(description, source.factory)
    elif source.architecture and source.weights:
        module = build_architecture(source.architecture, len(description.labels), source.backbone)
        load_weights(module, source.weights, key=source.weights_key)
    else:
        raise InputError(f"{description.path} has no PyTorch source")
    return _frozen_network(module, description)


def copy_network(module: nn.Module, description: ModelDescription) -> Network:
    """Make a network from a copy of a module in memory, which is left as it is."""
    with forbidding_calls_to(module):
        return _frozen_network(copy_module(module, description.path), description)


def _frozen_network(module: nn.Module, description: ModelDescription) -> Network:
    module.eval()
    for parameter in module.parameters():  # a TorchScript module refuses `requires_grad_`
        parameter.requires_grad_(False)
    return Network(LogitsModel(module, find_head(module, description)), description)
