"""A PyTorch model that takes clips and gives logits, as the exported graph does."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

import torch
from torch import Tensor, nn

from cabinbench.core.errors import InputError
from cabinbench.core.hashes import hash_bytes, hash_json, hash_path
from cabinbench.core.model.description import ModelCard, ModelDescription
from cabinbench.core.model.input_format import InputFormat
from cabinbench.device_profiles.host import describe_host
from cabinbench.models.architectures import build_architecture
from cabinbench.models.factory import build_module, copy_module, forbidding_calls_to
from cabinbench.models.heads import LogitsModel, find_head
from cabinbench.models.weights import load_weights


class ClipModel(nn.Module):
    """Takes float RGB clips (N, T, H, W, 3) in grey levels, and normalises them for `body`."""

    offset: Tensor
    scale: Tensor

    def __init__(self, body: nn.Module, form: InputFormat) -> None:
        super().__init__()
        self.body, self._form = body, form
        offset, scale = form.offset_and_scale()
        self.register_buffer("offset", torch.from_numpy(offset))
        self.register_buffer("scale", torch.from_numpy(scale))

    @property
    def device(self) -> torch.device:
        return self.offset.device

    @property
    def is_recurrent(self) -> bool:
        """cuDNN's recurrent layers refuse gradients in eval mode, so such a model avoids cuDNN."""
        return any(isinstance(layer, nn.RNNBase) for layer in self.modules())

    def model_input(self, clips: Tensor) -> Tensor:
        return self._form.normalise(clips, self.offset, self.scale, torch)

    def forward(self, clips: Tensor) -> Tensor:
        logits: Tensor = self.body(self.model_input(clips))
        return logits


class Network(ClipModel):
    """The user's model, frozen and in eval mode. Gradients are taken through it."""

    body: LogitsModel

    def __init__(self, module: nn.Module, description: ModelDescription) -> None:
        module.eval()
        for parameter in module.parameters():  # a TorchScript module refuses `requires_grad_`
            parameter.requires_grad_(False)
        super().__init__(LogitsModel(module, find_head(module, description)), description.input)
        self.description = description
        self.card: ModelCard = description.card_with(self.body.head.card_output)
        self.eval()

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
    return Network(module, description)


def copy_network(module: nn.Module, description: ModelDescription) -> Network:
    """Make a network from a copy of a module in memory, which is left as it is."""
    with forbidding_calls_to(module):
        return Network(copy_module(module, description.path), description)


def name_of_device(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else describe_host().cpu_name
