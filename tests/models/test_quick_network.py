import threading

import numpy as np
import torch
from torch import nn

from cabinbench.core.model.description import load_description
from cabinbench.models.accelerate.quick_network import QuickConv, quick_copy
from cabinbench.models.network import load_network
from tests.support import SHAPE, network_of, random_clips, write_architecture


def test_any_convolution_keeps_its_answer_and_its_gradient():
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    for case in range(150):
        kernel, stride, dilation = rng.choice([[1, 1, 3], [1, 1, 2], [1, 1, 2]], 3, axis=1).tolist()
        stride = stride if case % 2 else [1, 1, 1]
        kernel, groups = rng.permutation(kernel).tolist(), int(rng.choice([1, 2, 4]))
        padding = [
            spacing * (size // 2) * (case % 5 > 0)
            for size, spacing in zip(kernel, dilation, strict=True)
        ]
        layer = nn.Conv3d(4, 4, kernel, stride, padding, dilation, groups, bias=case % 3 > 0)
        clips = torch.randn(2, 4, 5, 6, 7, requires_grad=True)
        theirs, ours = layer(clips), QuickConv(layer)(clips)
        weights = torch.randn_like(theirs)
        gradients = [torch.autograd.grad(made, clips, weights)[0] for made in (theirs, ours)]
        assert torch.allclose(theirs, ours, atol=1e-5), layer
        assert torch.allclose(*gradients, atol=1e-5), layer


def test_the_copy_has_no_batch_norm_and_leaves_the_network_alone(tmp_path):
    network, clips = network_of(tmp_path, "conv"), torch.tensor(random_clips(2)).float()
    before, quick = network.fingerprint(), quick_copy(network)
    assert not any(isinstance(layer, nn.BatchNorm3d | nn.Conv3d) for layer in quick.modules())
    assert torch.allclose(quick(clips), network(clips), atol=1e-4)
    assert network.fingerprint() == before


def test_a_model_that_the_copy_would_change_is_attacked_as_it_is(tmp_path, caplog):
    class Branching(nn.Module):
        def __init__(self, layers):
            super().__init__()
            self.layers = layers

        def forward(self, clips):
            features = self.layers[0](clips)
            return self.layers[2:](self.layers[1](features) + features)

    network = network_of(tmp_path, "conv")
    network.body.module[1].weight.fill_(3)
    network.body.module = Branching(network.body.module)
    caplog.set_level("INFO", "cabinbench")
    assert quick_copy(network) is quick_copy(network) is network
    (said,) = caplog.messages
    assert said.endswith("not from a faster copy: its logits didn't match")


def test_a_copy_that_fails_says_why_and_a_model_with_no_convolution_says_nothing(tmp_path, caplog):
    caplog.set_level("INFO", "cabinbench")
    network = network_of(tmp_path, "linear")
    assert (quick_copy(network), caplog.messages) == (network, [])
    network = network_of(tmp_path, "conv")
    network.body.module.lock = threading.Lock()
    assert quick_copy(network) is network
    assert "raised TypeError: cannot pickle" in caplog.text


def test_a_network_of_frames_keeps_its_activations_when_its_norms_are_folded(tmp_path):
    model = write_architecture(tmp_path, "lrcn", SHAPE, backbone="test_efficientnet")
    network, clips = load_network(load_description(model)), torch.tensor(random_clips(2)).float()
    quick = quick_copy(network)
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in quick.modules())
    assert torch.allclose(quick(clips), network(clips), atol=1e-4)
