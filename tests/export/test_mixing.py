"""An export keeps in float32 the layers that need it, and no others."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from cabinbench import workflows
from cabinbench.core.model.bundle import load_bundle
from cabinbench.core.model.probes import make_probes
from cabinbench.core.progress import no_progress
from cabinbench.core.video.clips import read_clip
from cabinbench.export.graphs import element_types
from cabinbench.export.mixing.layers import HalfLayers, Int8Layers
from cabinbench.export.mixing.search import fewest_needed
from cabinbench.export.nodes import module_of, nodes_matching
from cabinbench.export.overflow import find_overflow
from cabinbench.export.quantise import to_int8
from cabinbench.export.stacking import rewrite
from cabinbench.export.watching import count_multiplications, logits_on
from tests.export import test_precisions
from tests.export.test_fidelity import model_of as broken_model
from tests.support import CARD, SHAPE, opened, write_grey_clips, write_model

LEVELS = {"calm": range(40, 128, 11), "fight": range(135, 223, 11)}


def identity(bias=0.0):
    layer = nn.Conv3d(3, 3, 1)
    layer.weight.data = torch.eye(3).reshape(3, 3, 1, 1, 1)
    layer.bias.data.fill_(bias)
    return layer


def lead_of(x):
    return (x.mean((1, 2, 3, 4)) - 0.5) * 10


class Fragile(nn.Module):
    """`body.1` reads its pixels on top of 100, so INT8 leaves it two or three levels of them."""

    def __init__(self, offset=100):
        super().__init__()
        self.body = nn.Sequential(identity(offset), identity(-offset), identity(), identity())

    def forward(self, x):
        lead = lead_of(self.body(x))
        return torch.stack([-lead / 2, lead / 2], 1)


def less_fragile():
    return Fragile(10)


def on_a_step_of_four():
    """That is half precision's step at 5,000."""
    return Fragile(5000)


class TwoAlarms(Fragile):
    """`fight` is always raised, and far more surely than `fall`, which alone is fragile."""

    def forward(self, x):
        fall = lead_of(self.body(x))
        return torch.stack([fall * 0 + 30, fall], 1)


class Hopeless(Fragile):
    def __init__(self):
        super().__init__()
        self.body = identity()

    def forward(self, x):
        return super().forward(x + 20) - torch.tensor([-100, 100])


def model_of(folder, factory="Fragile", **changes):
    return write_model(folder, source={"factory": f"{__file__}:{factory}"}, **changes)


@pytest.fixture(scope="module")
def greys(tmp_path_factory):
    return write_grey_clips(tmp_path_factory.mktemp("greys"), LEVELS)


@pytest.fixture
def export(tmp_path, cli, greys):
    def run(*more, model=None):
        options = ["--precision", "int8", "--calibration", greys, "--out", tmp_path / "b"]
        return cli("export", model or model_of(tmp_path), *options, *more)

    return run


def in_int8(folder):
    graph = onnx.load(folder / "model-int8.onnx")
    return [module_of(name) for name in Int8Layers(graph).names]


def test_the_one_fragile_layer_is_kept_and_named(export, tmp_path, greys):
    done = export()
    assert (done.status, done.err) == (0, "")
    assert (
        "4 layers that int8 can take, float32 keeps 1. 75% of their multiplications are left"
        in done.out
    )
    assert "  body.1 (Conv): alone it gives an error of up to" in done.out
    assert "On 8 held-out clips" in done.out
    assert in_int8(tmp_path / "b") == ["body.0", "body.2", "body.3"]
    clips = np.stack([read_clip(file, SHAPE) for file in greys.parent.glob("*/*.mkv")])
    with opened(tmp_path / "b", "onnxruntime") as engine:
        lead = np.diff(engine.run(clips)).ravel()
    # The brightest clip may be held out, and then be cut to the next one's range.
    assert np.abs(lead - (clips.mean((1, 2, 3, 4)) / 255 - 0.5) * 10).max() < 0.5


def test_held_out_clips_set_no_range(export, tmp_path, greys):
    export()
    graph = onnx.load(tmp_path / "b/model-int8.onnx").graph
    first = next(node for node in graph.node if node.op_type == "QuantizeLinear")
    (scale,) = (
        onnx.numpy_helper.to_array(t) for t in graph.initializer if t.name == first.input[1]
    )
    assert scale * 127 * 255 == pytest.approx(LEVELS["fight"][-2])


def test_each_of_several_alarms_must_agree(export, tmp_path):
    alarms = {"labels": ["fight", "fall"], "alarm": {"fight": 0.5, "fall": 0.5}}
    model = model_of(tmp_path, "TwoAlarms", multi_label=True, **alarms)
    assert export(model=model).status == 0
    assert "body.1" not in in_int8(tmp_path / "b")
    assert load_bundle(tmp_path / "b").manifest.graphs[0].on_calibration.same_verdict == 16


@pytest.mark.parametrize(
    ("words", "left"),
    [
        (["--keep", "body.1", "--keep", "/module/body/body.3/Conv"], ["body.0", "body.2"]),
        (["--keep", "body.[012]"], ["body.3"]),
        (["--keep", "body.0", "--max-error", "0.5"], ["body.2", "body.3"]),
    ],
)
def test_layers_can_be_named(export, tmp_path, words, left):
    assert "named by --keep" in export(*words).out
    assert in_int8(tmp_path / "b") == left


def test_an_agreement_that_cannot_be_met(export, tmp_path):
    model = model_of(tmp_path, "Hopeless")
    export("--max-error", "0.5", model=model).refused("no choice of int8 layers", "--max-error")
    assert not (tmp_path / "b").exists()
    done = export(model=model)
    assert done.status == 0
    assert "no choice of int8 layers follows the source within 0.5" in done.err
    assert "MISSES the agreement" in done.out


def test_bad_requests_get_one_line(export, tmp_path):
    export("--keep", "body.11").refused("no such layer", "did you mean 'body.1'")
    export("--keep", "body").refused("leaves no layer in int8")
    export("--max-error", "nan").refused("above 0")
    export("--keep", "body.1", "--precision", "fp32").refused("--precision fp16 or int8")
    assert not (tmp_path / "b").exists()


def test_only_the_layers_around_an_overflow_stay_in_float32(tmp_path):
    model = broken_model(tmp_path, "overflows_to_nan")
    (graph,) = workflows.export(model, out=tmp_path / "b", precision="fp16").graphs
    assert [layer.module for layer in graph.mixture.kept] == ["0.2", "0.3", "0.4"]
    half = onnx.load(tmp_path / "b/model-fp16.onnx")
    types = element_types(half)
    in_float = [n for n in half.graph.node if types.get(n.output[0]) == onnx.TensorProto.FLOAT]
    assert [module_of(n.name) for n in in_float if n.op_type == "Conv"] == ["0.2", "0.4"]
    assert find_overflow(half, list(make_probes(SHAPE)), CARD) is None


def test_fp16_is_mended_where_it_loses_digits_too(tmp_path):
    """Half precision has steps of 0.5 at 1,000."""
    model = broken_model(tmp_path, "rides_on_an_offset")
    (graph,) = workflows.export(model, out=tmp_path / "b", precision="fp16").graphs
    assert {layer.reason for layer in graph.mixture.kept} == {"error"}
    assert "inner.1.0" in [layer.module for layer in graph.mixture.kept]
    assert graph.mixture.met


def test_rounding_that_onnx_runtime_hides_is_refused(tmp_path, cli):
    model = model_of(tmp_path, "on_a_step_of_four")
    done = cli("export", model, "--out", tmp_path / "b", "--precision", "fp16", "--keep", "none")
    done.refused("the fp16 export failed", "same answer to every clip")


def test_a_stacked_graph_keeps_the_same_layers(tmp_path, monkeypatch):
    monkeypatch.setattr(rewrite, "LEAST_WORK", 0)
    workflows.export(model_of(tmp_path), out=tmp_path / "b", precision="fp16", keep=["body.[01]"])
    half = onnx.load(tmp_path / "b/model-fp16-stacked.onnx")
    types, convolutions = element_types(half), (n for n in half.graph.node if n.op_type == "Conv")
    is_half = {module_of(n.name): types[n.output[0]] == 10 for n in convolutions}
    assert is_half == {"body.0": False, "body.1": False, "body.2": True, "body.3": True}


def test_the_simulation_of_fp16_rounds_as_numpy_does():
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 17]>
        g (uint8[N, 4, 32, 40, 3] clips) => (float[N, 2] logits) <float up = {1000.3}> {
            values = Cast<to = 1>(clips)
            high = Add(values, up)
            low = Sub(high, up)
            flat = Flatten(low)
            first = Constant<value = int64[2] {0, 999}>()
            logits = Gather<axis = 1>(flat, first)
        }"""
    )
    clips, layers, up = make_probes(SHAPE), HalfLayers(model), np.float16(1000.3)
    values = clips.reshape(len(clips), -1)[:, [0, 999]].astype(np.float16)
    rounded = np.stack(list(logits_on(layers.simulation(()), CARD, clips)))
    assert (rounded == values + up - up).all()
    assert (rounded != values).any()
    kept = np.stack(list(logits_on(layers.simulation({"high", "low"}), CARD, clips)))
    assert np.allclose(kept, values, atol=1e-3)


def test_a_kept_convolution_takes_its_skips_pair_with_it(tmp_path):
    model = write_model(tmp_path, source={"factory": f"{test_precisions.__file__}:Skips"})
    workflows.export(model, out=tmp_path / "b")
    source, clips = onnx.load(tmp_path / "b/model-fp32.onnx"), make_probes(SHAPE)[:2]
    layers = Int8Layers(to_int8(source, clips, no_progress, CARD))
    assert len(layers.names) == 6
    nodes = layers.graph(nodes_matching("plain", layers.names)).graph.node
    maker = {node.output[0]: node.op_type for node in nodes}
    first = next(node for node in nodes if node.op_type == "Add")
    assert [maker[name] for name in first.input] == ["Conv", "Conv"]
    assert len(layers.graph(layers.names).graph.node) == len(source.graph.node)


def test_multiplications_are_counted(bundle):
    graph = onnx.load(bundle / "model-fp32.onnx")
    counts = count_multiplications(graph, CARD, make_probes(SHAPE)[0])
    assert list(counts.values()) == [4 * 15 * 19 * 3 * 27, 4 * 15 * 19 * 2]


def test_no_kept_layer_is_needless():
    rng = np.random.default_rng(0)
    for _ in range(200):
        harm = dict(enumerate(rng.exponential(size=rng.integers(1, 30)) ** 3))
        limit = rng.uniform(0, 1.1) * sum(harm.values())

        def is_enough(keep, harm=harm, limit=limit):
            return sum(size for name, size in harm.items() if name not in keep) <= limit

        kept = fewest_needed(rng.permutation(len(harm)).tolist(), is_enough)
        assert is_enough(kept)
        assert not any(is_enough(kept - {name}) for name in kept)


@pytest.mark.parametrize(
    ("node", "module"),
    [
        ("model//module/stem/stem.2/stem.2.0/se/conv_reduce/Conv", "stem.2.0.se.conv_reduce"),
        (
            "model//module/blocks.1/res_blocks.0/branch2/conv_b/Conv/stacked/7_Conv",
            "blocks.1.res_blocks.0.branch2.conv_b",
        ),
        ("model//module/module.0/Conv", "0"),
        ("/fc/Gemm", "fc"),
        ("model//module/Reshape_1", None),
        ("model/Conv_12", None),
        ("front/1_Sub", None),
    ],
)
def test_a_nodes_module(node, module):
    assert module_of(node) == module
