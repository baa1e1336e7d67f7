"""Gradients from an ONNX graph, with none of the model's code."""

import json
import pickle
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper
from torch import nn

from cabinbench import workflows
from cabinbench.attacks.criterion import Criterion
from cabinbench.attacks.saliency.maps import heat_map
from cabinbench.core.errors import ExportError, InputError, MissingPartError
from cabinbench.core.model.bundle import load_bundle
from cabinbench.core.model.decision import DecisionRule
from cabinbench.engines.in_memory import Model
from cabinbench.engines.model_source import ExportOptions, ModelSource
from cabinbench.models.accelerate.quick_network import quick_copy
from cabinbench.models.graph_module import GraphModule
from cabinbench.models.graph_network import CheckedGraph, network_from_graph
from cabinbench.runtime.backends.onnx_runtime import open_session
from tests import networks
from tests.export.test_export import user_onnx
from tests.export.test_own_precision import own_file
from tests.support import SHAPE, network_of, opened, proposal_of, random_clips, write_model

pytestmark = pytest.mark.filterwarnings("ignore")  # of the tools that make the test files
CLIPS = random_clips(2)
KEYS = {"labels": ["calm", "fight"], "clip": SHAPE.model_dump(), "input": {"layout": "NCTHW"}}
NEEDS_3_11 = pytest.mark.skipif(sys.version_info < (3, 11), reason="onnx2pytorch 0.5 lacks it")


def gradient(network):
    clips = torch.tensor(CLIPS).float().requires_grad_()
    return torch.autograd.grad(network(clips).diff().sum(), clips)[0]


def distance(found, expected):
    return float((found - expected).norm() / expected.norm())


def converted(source):
    return network_from_graph(CheckedGraph.in_bundle(source.bundle))


def graph_of(nodes):
    return onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]>'
        f"g (float[1, 5, 4] clips) => (float[] logits) {{ {nodes} }}"
    )


@pytest.mark.parametrize(
    "factory",
    [
        "conv",
        "one_sigmoid",
        "recurrent",
        pytest.param("attention", marks=NEEDS_3_11),
        pytest.param("framewise", marks=NEEDS_3_11),
    ],
)
def test_the_gradient_is_the_sources(tmp_path, factory):
    form = {"layout": "NCTHW", "channels": "bgr", "mean": [0.1, 0.4, 0.7], "std": [0.2, 0.3, 0.5]}
    source = ModelSource(write_model(tmp_path, factory, input=form))
    assert distance(gradient(converted(source)), gradient(source.network)) < 1e-4


def test_a_confident_probability_keeps_its_gradient():
    def probabilities(clips):
        logits = networks.brightness()(clips) + torch.tensor([0, 75.0])
        return logits.softmax(1)[None].mean(0)

    source = ModelSource(Model(networks.Lambda(probabilities), **KEYS))
    assert gradient(source.network).all()
    assert distance(gradient(converted(source)), gradient(source.network)) < 1e-4


@pytest.mark.parametrize("activation", [nn.ReLU, nn.ReLU6, nn.SiLU, nn.GELU])
def test_saliency_maps_are_the_sources(activation):
    torch.manual_seed(0)
    layers = nn.Conv3d(3, 4, 3, (1, 2, 2), 1), activation(), nn.Flatten(), nn.Linear(5120, 2)
    source = ModelSource(Model(nn.Sequential(*layers), **KEYS))
    ours, criterion = converted(source), Criterion(DecisionRule.of(source.card), 0)
    for method in ("saliency", "guided-backprop", "grad-cam"):
        found, expected = (heat_map(n, CLIPS[0], criterion, method) for n in (ours, source.network))
        assert expected.any()
        assert np.allclose(found, expected, atol=1e-3 * expected.max())
    assert quick_copy(ours) is not ours


@pytest.mark.parametrize(
    "nodes",
    [
        "s = Constant<value = int64[2] {-2, 1}>() e = Constant<value = int64[2] {-99, 99}>()"
        "a = Constant<value = int64[2] {-2, 2}>() t = Constant<value = int64[2] {-2, 2}>()"
        "logits = Slice(clips, s, e, a, t)",
        "i = Constant<value = int64[2, 1] {-1, 1}>() logits = Gather<axis = -1>(clips, i)",
        "yes = Constant<value = bool {0}>() logits = If(yes) <"
        "then_branch = a () => (float[] x) { x = Neg(clips) },"
        "else_branch = b () => (float[] y) { y = Exp(clips) }>",
        "z = Constant<value = float {0}>() m = Greater(clips, z) i = NonZero(m) s = Shape(i)"
        "logits = Cast<to = 1>(s)",
        "s = Constant<value = float[5] {0.01, 0.1, 0.2, 0.3, 1}>()"
        "z = Constant<value = uint8[5] {0, 10, 128, 255, 3}>()"
        "q = QuantizeLinear(clips, s, z) logits = DequantizeLinear(q, s, z)",
    ],
    ids=["slice", "gather", "branch", "size that varies", "quantised"],
)
def test_nodes_give_what_onnx_runtime_does(nodes):
    model, values = graph_of(nodes), np.arange(-7, 13, dtype=np.float32).reshape(1, 5, 4)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    (expected,) = open_session(model.SerializeToString()).run(None, {"clips": values})
    found = GraphModule(model.graph, torch.zeros(1, 5, 4))(torch.tensor(values))
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_a_node_cannot_call_a_function_of_pytorch(monkeypatch):
    calls = []
    monkeypatch.setattr(torch, "load", calls.append)
    with pytest.raises(ExportError, match=r"operator Load .* isn't a standard operator"):
        GraphModule(graph_of("logits = Load(clips)").graph, torch.zeros(1, 5, 4))
    assert not calls


@pytest.mark.parametrize("as_node", [False, True])
def test_a_graph_cannot_read_another_file(tmp_path, monkeypatch, as_node):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other").write_bytes(bytes(4))
    stored = TensorProto(name="w", data_type=TensorProto.FLOAT, data_location=TensorProto.EXTERNAL)
    stored.external_data.add(key="location", value="other")
    graph = graph_of("logits = Add(clips, w)").graph
    if as_node:
        graph.node.insert(0, helper.make_node("Constant", [], ["w"], value=stored))
    else:
        graph.initializer.append(stored)
    with pytest.raises(ExportError, match="in another file"):
        GraphModule(graph, torch.zeros(1, 5, 4))


def test_a_wrong_conversion_is_refused(bundle):
    graph = CheckedGraph.in_bundle(load_bundle(bundle))
    model = onnx.load_from_string(graph.content)
    next(node for node in model.graph.node if node.op_type == "Relu").op_type = "Abs"
    with pytest.raises(ExportError, match="disagrees with ONNX Runtime"):
        network_from_graph(replace(graph, content=model.SerializeToString()))


@pytest.mark.parametrize(
    ("form", "operator"), [("QOperator", "QLinearConv"), ("dynamic", "DynamicQuantizeLinear")]
)
def test_an_operator_with_no_gradient_is_named(tmp_path, cli, clip_list, form, operator):
    command = ["craft", own_file(tmp_path, form), clip_list, "--out", tmp_path / "attack"]
    cli(*command, "--attack", "flicker").refused(f"operator {operator}", "add --source")


def test_a_missing_library_is_named(watcher, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx2pytorch", None)
    with pytest.raises(MissingPartError, match=r"pgd needs onnx2pytorch.*pip install"):
        ModelSource(watcher).require_gradients("pgd")


def test_an_engine_alone_has_no_gradients(tmp_path):
    (tmp_path / "model.engine").touch()
    with pytest.raises(InputError, match=r"only an engine; add --source"):
        ModelSource(write_model(tmp_path, source={"engine": "model.engine"})).crafting_network()


@pytest.mark.parametrize("form", ["half", "QDQ"])
def test_a_lowered_file_gives_its_own_logits_and_a_usable_gradient(tmp_path, form):
    model = own_file(tmp_path, form)
    network, exact = ModelSource(model).crafting_network(), network_of(tmp_path / "own", "conv")
    with opened(model, "onnxruntime") as engine:
        expected = engine.run(CLIPS)
    assert np.allclose(network(torch.tensor(CLIPS).float()), expected, atol=0.02)
    assert distance(gradient(network), gradient(exact)) < 0.3
    # A clip that holds is checked for a masked gradient, which rounding mustn't pass for.
    held = proposal_of("pgd:eps=1,norm=l2,steps=2", network, CLIPS[0], int(expected[0].argmax()))
    assert held.fools_source is False


def test_the_most_precise_graph_comes_first_and_the_judged_ones_second(bundle):
    source = ModelSource(bundle, options=ExportOptions(("fp32", "fp16", "int8")))
    found = {"fp32": source.crafting_network(), **source.lowered_networks()}
    probes = torch.tensor(source.bundle.probes).float()
    known = {name: source.bundle.variants(name)[0].expected_logits for name in found}
    assert list(found) == ["fp32", "fp16", "int8"]
    for name, other in (("fp32", "int8"), ("int8", "fp32")):
        logits = found[name](probes).numpy()
        assert np.abs(logits - known[name]).mean() < np.abs(logits - known[other]).mean() / 10
    assert not ModelSource(bundle).lowered_networks()


def test_a_worker_gets_the_files_own_graph_without_the_file(tmp_path):
    source = ModelSource(user_onnx(tmp_path, "conv"), options=ExportOptions(("fp16",)))
    expected = source.crafting_network().fingerprint()
    sent = pickle.dumps(source.for_worker(exported=True, gradients=True))
    (tmp_path / "user.onnx").unlink()
    received = pickle.loads(sent)
    assert received.crafting_network().fingerprint() == expected
    assert received.lowered_networks()["fp16"].fingerprint() != expected


def test_a_stream_attack_is_crafted_from_a_bundle(watcher, clip_list, tmp_path, flicker):
    crafted = workflows.craft(watcher, clip_list, attack="flicker:steps=20", out=tmp_path / "a")
    assert crafted.model_dump(mode="json")["overlay"] == json.loads(flicker.read_text())["overlay"]
