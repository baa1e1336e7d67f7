"""`layers` from end to end. Only the stand-in GPU's times are known, so only those are checked."""

import json

import onnx
import pytest
import torch
from torch import nn

from cabinbench import workflows
from cabinbench.bench.layers import profile
from cabinbench.bench.layers.describing import blocks_of
from cabinbench.bench.layers.measuring import explain_gap
from cabinbench.bench.layers.on_tensorrt import read_layer
from cabinbench.bench.layers.profile import Profile, ProfiledLayer
from cabinbench.bench.layers.results import FORMAT, LayersResult
from cabinbench.bench.report.layers_page import render_layers
from cabinbench.core.reading import read_stored
from cabinbench.export.self_test import write_model_to_export
from cabinbench.export.stacking import rewrite
from tests.export import test_fidelity, test_mixing
from tests.networks import Lambda, brightness
from tests.stand_ins.cuda import COMPUTE_MS
from tests.support import ROOT, write_grey_clips, write_model


@pytest.fixture(autouse=True)
def _few_calls(monkeypatch):
    monkeypatch.setattr(profile, "_CALLS_A_TURN", 1)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.ReLU())
        self.block = nn.Sequential(
            nn.Conv2d(16, 16, 3, padding=1, groups=16), nn.ReLU(), nn.Conv2d(16, 16, 1)
        )
        self.head = nn.Linear(16, 2)

    def forward(self, x):
        x = self.stem(x[:, :, 0])
        return self.head((self.block(x) + x).relu().mean((2, 3)))


def overflows_on_white():
    """No probe is white all over, so the export doesn't see it."""

    def answer(x):
        darkest = x.flatten(1).amin(1, keepdim=True)
        huge = darkest * 260 * 260
        return brightness()(x) + (huge - huge)

    return Lambda(answer)


def model_of(folder, factory, **changes):
    return write_model(folder, source={"factory": f"{__file__}:{factory}"}, **changes)


def test_each_fused_layer_has_its_nodes_its_module_and_its_kind(tmp_path, cli):
    model = model_of(tmp_path, "Residual", name="<b>test")
    done = cli("layers", model, "--out", tmp_path / "layers.json")
    assert (done.status, done.err) == (0, "")
    result = read_stored(tmp_path / "layers.json", LayersResult, newest_format=FORMAT)
    found = {layer.module: layer for layer in result.layers}
    assert found["stem.0"].nodes == [f"model//module/stem/stem.{n}" for n in ("0/Conv", "1/Relu")]
    assert [(found[m].kind, found[m].precision) for m in ("block.0", "block.2", "head")] == [
        ("grouped convolution", "fp32"),
        ("convolution", "fp32"),
        ("matrix product", "fp32"),
    ]
    operators = [operator for layer in result.layers if layer.nodes for operator in layer.operators]
    assert [operators.count(name) for name in ("Conv", "Relu", "Add")] == [3, 3, 1]
    for totals in (result.blocks, result.kinds):
        assert "reformatting" not in [total.name for total in totals]
        parts = [*totals, result.reformatting]
        assert sum(part.ms for part in parts) == pytest.approx(result.layers_ms)
        assert sum(part.layers for part in parts) == len(result.layers)
    shares = sum(layer.share for layer in result.layers)
    assert shares == pytest.approx(result.layers_ms / result.unprofiled_ms)
    assert (result.why_not is None) == (abs(shares - 1) <= 0.1)
    assert len(done.out.split("The slowest layers\n")[1].split("\n\n")[0].splitlines()) == 11
    page = (tmp_path / "layers.html").read_text()
    assert "&lt;b&gt;test" in page
    assert "<b>test" not in page


def test_a_stacked_graphs_layers_are_named_for_the_models(tmp_path, monkeypatch):
    monkeypatch.setattr(rewrite, "LEAST_WORK", 0)
    manifest = workflows.export(write_model(tmp_path, "padded_conv"), out=tmp_path / "b")
    pins = [manifest.graphs[1].sha256]
    result = workflows.layers(tmp_path / "b", out=tmp_path / "l.json", pins=pins)
    assert result.variant == "stacked"
    assert {layer.module for layer in result.layers if "convolution" in layer.kind} == {"0", "2"}


@pytest.mark.parametrize("trt", ["8.6.1", "10.3.0", "11.4.0"], indirect=True)
def test_on_tensorrt_the_shares_add_up(trt, bundle, tmp_path):
    result = workflows.layers(bundle, out=tmp_path / "l.json", backend="tensorrt")
    assert (result.unprofiled_ms, result.why_not) == (COMPUTE_MS, None)
    assert sum(layer.share for layer in result.layers) == pytest.approx(1)
    slowest = max(result.layers, key=lambda layer: layer.ms)
    assert (slowest.module, slowest.operators) == ("0", ["Conv", "Relu"])
    assert slowest.share == pytest.approx(10 / (len(result.layers) + 9))
    assert (result.layers[0].kind, result.layers[0].nodes) == ("reformatting", [])
    assert "another 2.00 ms" in result.cautions[-1]
    assert [build.config.profiling_verbosity.name for build in trt.builds] == ["DETAILED"]


@pytest.mark.parametrize(
    ("backend", "precision", "ran_in"),
    [("tensorrt", "fp16", "fp16"), ("tensorrt", "int8", "int8"), ("onnxruntime", "int8", "fp32")],
)
def test_the_precision_is_the_one_that_it_ran_in(trt, bundle, tmp_path, backend, precision, ran_in):
    result = workflows.layers(bundle, out=tmp_path / "l.json", backend=backend, precision=precision)
    (convolution,) = (layer for layer in result.layers if layer.kind == "convolution")
    assert convolution.precision == ran_in
    assert 0 < convolution.error < 0.5


def test_an_engine_without_details_says_so(trt, bundle, tmp_path):
    trt.refused.add("details")
    result = workflows.layers(bundle, out=tmp_path / "l.json", backend="tensorrt")
    (convolution,) = (layer for layer in result.layers if layer.kind == "convolution")
    assert (convolution.module, convolution.precision) == ("0", "unknown")
    assert "DETAILED" in result.cautions[-1]


def test_a_users_own_engine(trt, bundle, tmp_path):
    (tmp_path / "own.engine").write_bytes(
        trt.plan((bundle / "model-fp16.onnx").read_bytes(), [[1, 4]])
    )
    model = write_model(tmp_path, source={"engine": "own.engine", "precision": "fp16"})
    result = workflows.layers(model, out=tmp_path / "l.json")
    slowest = max(result.layers, key=lambda layer: layer.ms)
    assert (slowest.module, slowest.kind, slowest.precision) == ("0", "convolution", "fp16")
    assert (result.rounding, result.cautions[-1][:14]) == (None, "Errors and NaN")


def test_tensorrts_names_are_read():
    known = {"a/Conv", "a/Add", "a/Relu", "a/Conv_1"}
    assert read_layer({"Name": "a/Conv + PWN(a/Add, a/Relu)"}, [1], known).nodes == [
        "a/Conv",
        "a/Add",
        "a/Relu",
    ]
    assert read_layer({"Name": "a/Conv_1_myl0_7"}, [1], known).nodes == ["a/Conv_1"]
    listed = {"Name": "k", "Metadata": "[ONNX Layer: m[0]/Add]\x1f[ONNX Layer: b][ONNX Layer: b]"}
    assert read_layer(listed, [1], known).nodes == ["m[0]/Add", "b"]


def test_the_layer_that_adds_the_error_is_found(tmp_path, cli):
    data = write_grey_clips(tmp_path / "data", test_mixing.LEVELS)
    model = test_mixing.model_of(tmp_path, "less_fragile")
    workflows.export(model, out=tmp_path / "b", keep="body.3", precision="int8", calibration=data)
    data.write_text(data.read_text().rpartition("fight/")[0])  # the brightest is out of range
    done = cli("layers", tmp_path / "b", "--data", data, "--out", tmp_path / "l.json")
    assert done.status == 0
    result = json.loads((tmp_path / "l.json").read_text())
    errors = {x["module"]: x["error"] for x in result["layers"] if x["kind"] == "convolution"}
    # Its steps are 10.8 / 127, and the margin is ten times the mean pixel.
    assert errors["body.1"] == pytest.approx(10 * 10.8 / 127 / 2, rel=0.1)
    assert errors["body.3"] == 0 < errors["body.2"] < 0.05
    assert "body.3 (Conv): named by --keep" in done.out
    assert result["rounding"]["nodes"][0]["module"] == "body.1"


def test_an_overflow_and_the_nan_after_it_are_traced(tmp_path, cli):
    data = write_grey_clips(tmp_path / "data", {"calm": [40], "fight": [200, 255]})
    options = ["--precision", "fp16", "--data", data, "--out", tmp_path / "l.json"]
    done = cli("layers", model_of(tmp_path, "overflows_on_white"), *options)
    assert "An overflow starts in node model//module/Mul_1. The logits aren't" in done.out
    assert (
        "A NaN starts in node model//module/Sub_1. The logits aren't finite on 1 of 3" in done.out
    )


def test_a_nan_is_traced_in_float32_too(tmp_path):
    data = write_grey_clips(tmp_path / "data", {"calm": [10, 100]})
    model = write_model(tmp_path, "nan_when_dark")
    (fault,) = workflows.layers(model, out=tmp_path / "l.json", data=data).rounding.faults
    assert (fault.kind, fault.node, fault.clips_lost) == ("nan", "model//module/Log", 1)


def test_a_mended_overflow_is_named(tmp_path, cli):
    model = test_fidelity.model_of(tmp_path, "overflows_to_nan")
    done = cli("layers", model, "--precision", "fp16", "--out", tmp_path / "l.json")
    assert "No layer gives NaN or overflows on the 16 generated clips" in done.out
    assert "0.2 (Conv): it has values too large" in done.out


def test_errors_need_the_float_graph(tmp_path):
    workflows.export(write_model(tmp_path, "conv"), out=tmp_path / "b", precision="fp16")
    result = workflows.layers(tmp_path / "b", out=tmp_path / "l.json")
    assert {layer.error for layer in result.layers} == {None}
    assert "needs the fp32 graph" in result.cautions[-1]


def test_a_graph_whose_nodes_have_no_names(tmp_path):
    model, data = write_model_to_export(tmp_path)
    assert not any(node.name for node in onnx.load(tmp_path / "model.onnx").graph.node)
    workflows.export(model, out=tmp_path / "b", precision="int8", calibration=data, keep="none")
    result = workflows.layers(tmp_path / "b", out=tmp_path / "l.json")
    convolutions = [layer for layer in result.layers if layer.kind == "convolution"]
    assert [layer.label for layer in convolutions] == ["model/stem", "model/branch"]
    assert all(layer.error > 0 for layer in convolutions)


@pytest.mark.parametrize(
    ("times", "unprofiled", "profiled", "words"),
    [
        ([[5] * 3, [5.9] * 3], [10] * 3, 11, None),
        ([[5] * 3, [7] * 3], [10] * 3, 13, "slows a call to 13 ms"),
        ([[5] * 3, [7] * 3], [10] * 3, 10, "side by side"),
        ([[5] * 3, [2] * 3], [10] * 3, 10, "3 ms of a call is spent outside"),
        ([[5] * 3, [2] * 3], [10] * 3, 7, "sped up"),
        ([[5] * 3, [7] * 3], [6, 10, 14], 12, "speed varied"),
        ([[5, 2, 2], [2, 5, 2], [2, 2, 5]], [9] * 3, 9, "other programs took 3 ms"),
    ],
)
def test_a_gap_is_explained(times, unprofiled, profiled, words):
    layers = [ProfiledLayer("a", "Conv", [], "fp32", each) for each in times]
    reason = explain_gap(Profile(layers, unprofiled, [profiled]), "onnxruntime")
    assert words in reason if words else reason is None


def test_a_large_block_is_split():
    modules = [f"trunk.stage{s}.{n}.conv" for s in range(4) for n in range(3)] + ["head.fc"]
    assert set(blocks_of(modules).values()) == {*(f"trunk.stage{s}" for s in range(4)), "head"}


def test_bad_requests_get_one_line(tmp_path, cli, bundle):
    command = ["layers", bundle.parent / "model.yaml", "--out", tmp_path / "l.json"]
    cli(*command, "--backend", "torch").refused("can't time its layers")
    cli(*command, "--precision", "int8").refused("--calibration")
    cli(*command, "--precision", "fp32,fp16").refused("one --precision")
    cli(*command, "--split", "test").refused("--data")
    cli(*command, "--out", tmp_path / "l.html").refused("layers.json")
    (tmp_path / "l.html").write_text("mine")
    cli(*command).refused("never overwritten")
    assert not (tmp_path / "l.json").exists()


def test_a_stored_result_opens_whole():
    file = ROOT / "tests/stored/format-1/layers.json"
    result = read_stored(file, LayersResult, newest_format=FORMAT)
    assert result.model_dump(mode="json", exclude_unset=True) == json.loads(file.read_text())
    assert "body.1 (Conv): alone it gives" in render_layers(result)
