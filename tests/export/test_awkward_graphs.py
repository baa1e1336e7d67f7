"""Models that PyTorch's exporter refuses or fixes to one batch size, and untidy ONNX files."""

import numpy as np
import onnx
import pytest
import torch
from onnxruntime.transformers import float16
from torch import nn
from torch.nn import functional

from cabinbench import workflows
from cabinbench.core.model.bundle import load_bundle
from cabinbench.export.adaptive_pools import GatheredPools
from cabinbench.export.graphs import is_sorted
from cabinbench.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from tests import networks
from tests.export.test_export import CLIPS, exported_logits, source_logits, user_onnx
from tests.networks import Lambda, _seeded
from tests.support import write_model

pytestmark = pytest.mark.filterwarnings("ignore")  # of the exporters that make the test files


def source_of(factory):
    return {"factory": f"{__file__}:{factory}"}


class Pools(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.classify = nn.Conv3d(3, 2, 1), nn.Linear(494, 2)
        self.average, self.largest = nn.AdaptiveAvgPool3d((3, 5, 7)), nn.AdaptiveMaxPool3d(3)

    def forward(self, x):
        maps = self.conv(x)
        frames, rows = maps.flatten(1, 2), maps.mean((2, 3))
        pooled = [
            self.average(maps),
            self.largest(maps),
            functional.adaptive_avg_pool2d(frames, (3, 2)),
            functional.adaptive_max_pool2d(frames, (1, 7)),
            functional.interpolate(frames, (3, 3), mode="area"),
            functional.adaptive_avg_pool1d(rows, 21),
            functional.adaptive_max_pool1d(rows, 6),
        ]
        return 9 * self.classify(torch.cat([values.flatten(1) for values in pooled], 1))


class Shift(nn.Module):
    """A temporal shift, which moves some channels to the next frame and some to the last."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(3, 6, 3, 4), nn.Conv2d(6, 4, 3)
        self.classify = nn.Linear(4, 2)

    def forward(self, x):
        maps = self.first(x.transpose(1, 2).reshape(-1, 3, 32, 40)).relu()
        frames, channels, height, width = maps.size()
        maps = maps.view(int(frames / 4), 4, channels, height, width)
        shifted = torch.zeros_like(maps)
        shifted[:, :-1, :2], shifted[:, 1:, 2:4] = maps[:, 1:, :2], maps[:, :-1, 2:4]
        shifted[:, :, 4:] = maps[:, :, 4:]
        maps = self.second(shifted.view(int(frames), channels, height, width)).relu()
        return 30 * self.classify(maps.mean((2, 3))).view(len(x), 4, 2).mean(1)


class FirstState(networks.Recurrent):
    def __init__(self):
        super().__init__()
        self.token = nn.Parameter(torch.randn(1, 1, 8))

    def forward(self, x):
        batch = int(x.shape[0])
        steps = self.embed(x).view(batch, 8, -1).transpose(1, 2)
        steps = torch.cat([self.token.expand(batch, -1, -1), steps], 1)
        state = torch.zeros(1, batch, 8), torch.ones(1, batch, 8)
        return 9 * self.classify(self.lstm(steps, state)[0][:, -1])


def pools():
    return _seeded(Pools)


def shift():
    return _seeded(Shift)


def first_state():
    return _seeded(FirstState)


AWKWARD = ["pools", "shift", "first_state"]


@pytest.mark.parametrize("kind", ["avg", "max"])
@pytest.mark.parametrize("sizes", [(1,), (4,), (7,), (16,), (None, 3), (4, 6), (2, 5, 13)])
def test_gathered_pools_have_pytorchs_windows(kind, sizes):
    values = _seeded(lambda: torch.randn(2, 3, *(5, 9, 11)[-len(sizes) :], dtype=torch.float64))
    pool = getattr(functional, f"adaptive_{kind}_pool{len(sizes)}d")
    with GatheredPools():
        ours = pool(values.requires_grad_(), sizes)
    assert (kind, sizes) == ("avg", (1,)) or ours.grad_fn.name().startswith(("Sum", "Amax"))
    torch.testing.assert_close(ours, pool(values, sizes), rtol=0, atol=1e-14 * (kind == "avg"))


@pytest.mark.parametrize("factory", AWKWARD)
def test_the_graph_gives_the_models_logits_on_a_batch_of_another_size(tmp_path, capfd, factory):
    expected = source_logits(tmp_path, None, source=source_of(factory))
    assert np.allclose(exported_logits(tmp_path / "model.yaml"), expected, atol=1e-4)
    assert capfd.readouterr() == ("", "")


def inside(function):
    """The layer `1.inner.0` calls the function. `0.inner.0` has the same name and class."""
    blocks = [Lambda(torch.relu, nn.Sequential(Lambda(step))) for step in (torch.abs, function)]
    return nn.Sequential(*blocks, networks.conv())


def no_such_operator():
    return inside(lambda x: x.cummax(2)[0])


def no_such_form():
    return inside(lambda x: functional.adaptive_max_pool3d(x, 3, True)[1].float().mean() + x)


def branches():
    return inside(lambda x: x if x[0].mean() > 0.45 else 1 - x)


def always_drops():
    return inside(lambda x: functional.dropout(x, 0.5))


@pytest.mark.parametrize(
    ("factory", "words"),
    [
        ("no_such_operator", "calls cummax, which PyTorch can't export"),
        ("no_such_form", "calls adaptive_max_pool3d, in a way"),
        ("branches", "use torch.where"),
        ("always_drops", "only in training mode"),
    ],
)
def test_a_failed_export_names_the_layer_in_one_line(tmp_path, cli, factory, words):
    done = cli("export", write_model(tmp_path, source=source_of(factory)), "--out", tmp_path / "b")
    done.refused("the layer '1.inner.0' (Lambda)", words)
    assert not done.out and "%" not in done.err


def scripted():
    return torch.jit.script(networks.conv())


def test_torchscript_is_named_as_the_cause(tmp_path, cli):
    model = write_model(tmp_path, source=source_of("scripted"))
    cli("export", model, "--out", tmp_path / "b").refused("without TorchScript")


def half_file(folder, factory, keep_io_types=False, **options):
    model, file = user_onnx(folder, factory, **options), folder / "user.onnx"
    half = float16.convert_float_to_float16(onnx.load(file), keep_io_types=keep_io_types)
    assert not (keep_io_types and is_sorted(half.graph))
    onnx.save(half, file)
    return model


@pytest.mark.parametrize("keep_io_types", [False, True])
@pytest.mark.parametrize(
    ("factory", "options"),
    [
        ("softmax_layer", {"opset": 13}),
        ("averaged_softmax", {}),
        ("one_sigmoid", {}),
        ("framewise", {"opset": 20, "batch": 1}),
    ],
)
def test_a_file_from_onnx_runtimes_float16_converter(tmp_path, factory, options, keep_io_types):
    expected = source_logits(tmp_path, factory)
    model = half_file(tmp_path, factory, keep_io_types, **options)
    workflows.export(model, out=tmp_path / "b", profile="jetson")
    bundle = load_bundle(tmp_path / "b")
    assert bundle.precisions == ["fp16"]
    with OnnxRuntimeBackend(bundle.files["model-fp16.onnx"], bundle.card) as engine:
        assert np.allclose(np.diff(engine.run(CLIPS)), np.diff(expected), atol=0.01)


def test_nodes_in_any_order_are_sorted_and_a_cycle_is_refused(tmp_path, cli):
    expected, model = source_logits(tmp_path, "framewise"), user_onnx(tmp_path, "framewise")
    graph = onnx.load(tmp_path / "user.onnx")
    graph.graph.node.reverse()
    onnx.save(graph, tmp_path / "user.onnx")
    assert np.allclose(exported_logits(model), expected, atol=1e-4)
    next(node for node in graph.graph.node if node.op_type == "Conv").input[0] = "logits"
    onnx.save(graph, tmp_path / "user.onnx")
    cli("export", model, "--out", tmp_path / "b").refused("nodes that feed each other")
