"""Stacked graphs give the plain ones' answers, and the device keeps the faster."""

import json
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from cabinbench import workflows
from cabinbench.core.errors import EngineError
from cabinbench.core.model.bundle import load_bundle
from cabinbench.engines import variants
from cabinbench.export import exporter
from cabinbench.export.stacking import rewrite
from cabinbench.export.wrapping import Chain
from cabinbench.runtime.backends.onnx_runtime import open_session
from tests.support import judged_by, read_run, write_model


@pytest.fixture(autouse=True)
def _any_size(monkeypatch):
    monkeypatch.setattr(rewrite, "LEAST_WORK", 0)


def random_graph(rng):
    """Convolutions of every kind, among what X3D and I3D put between them."""
    channels, dims = 3, rng.integers(1, 12, 3).tolist()
    chain = Chain("x", "g")
    chain.then("Identity")

    def numbers(*shape):
        return rng.normal(0, 1.5 / np.prod(shape[1:]) ** 0.5, shape).astype(np.float32)

    def convolve(made, groups, strides, sizes=(1, 3, 3, 5)):
        kernel, dilations = rng.choice(sizes, 3), rng.choice([1, 1, 2], 3)
        weights = numbers(made, channels // groups, *kernel)
        pads = np.tile(dilations * (kernel - 1) // 2, 2).tolist()
        settings = {"group": groups, "strides": strides, "dilations": dilations.tolist()}
        return chain.then(
            "Conv", weights, *[numbers(made)][: rng.integers(2)], pads=pads, **settings
        )

    steps = ["dense", "depthwise", "skip", "excite", "norm", "pool", *["bottleneck"] * 4]
    for step in ["dense", *rng.choice(steps, 6)]:
        before, strides = chain.end, rng.choice([1, 1, 1, 2], 3).tolist()
        if step == "dense":
            convolve(made := int(rng.integers(2, 20)), 1, strides)
            channels = made
        elif step == "depthwise":
            convolve(channels, channels, strides)
        elif step == "skip":
            convolve(channels, 1, [1, 1, 1])
            chain.then("Add", before)
        elif step == "bottleneck":
            narrow, wide = channels, int(rng.integers(2, 40))
            convolve(wide, 1, [1, 1, 1], sizes=[1])
            chain.then("Relu")
            channels = wide
            convolve(wide, wide, [1, 1, 1])
            convolve(narrow, 1, [1, 1, 1], sizes=[1])
            channels = narrow
            chain.then("Add", before)
        elif step == "excite":
            chain.then("ReduceMean", axes=[2, 3, 4])
            chain.then("Conv", numbers(channels, channels, 1, 1, 1))
            chain.then("Sigmoid")
            chain.then("Mul", before)
        elif step == "norm":
            chain.then("BatchNormalization", *np.abs(numbers(4, channels)) + np.float32(0.5))
        else:
            chain.then("MaxPool", kernel_shape=[1, 3, 3], pads=[0, 1, 1] * 2)
        chain.then(str(rng.choice(["Relu", "Relu", "Sigmoid", "Identity"])))
    chain.then("Flatten")
    ends = [("x", ["batch", 3, *dims]), (chain.end, None)]
    given, made = ([helper.make_tensor_value_info(n, TensorProto.FLOAT, d)] for n, d in ends)
    graph = helper.make_graph(chain.nodes, "g", given, made, chain.constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), dims


def test_any_stacked_graph_gives_the_plain_ones_answers():
    rng, rewritten = np.random.default_rng(0), 0
    for case in range(150):
        plain, dims = random_graph(rng)
        if (stacked := rewrite.stack_frames(plain)) is None:
            continue
        rewritten += 1
        clips = {"x": rng.normal(size=(2, 3, *dims)).astype(np.float32)}
        first, second = (
            open_session(m.SerializeToString()).run(None, clips)[0] for m in (plain, stacked)
        )
        assert np.allclose(first, second, rtol=1e-4, atol=1e-4), case
    assert rewritten > 120


@pytest.fixture
def both(tmp_path):
    workflows.export(
        write_model(tmp_path, "padded_conv"), out=tmp_path / "bundle", precision="fp32,fp16"
    )
    return tmp_path / "bundle"


def test_a_bundle_keeps_both_graphs_and_either_can_be_pinned(both, tmp_path, grey_clips):
    graphs = load_bundle(both).manifest.graphs
    assert [graph.file.removesuffix(".onnx") for graph in graphs] == [
        *("model-fp32", "model-fp32-stacked", "model-fp16", "model-fp16-stacked")
    ]
    assert graphs[1].on_probes.largest_logit_error < 1e-4
    assert all(
        len(t.dims) < 5 or np.prod(t.dims) <= 3
        for t in onnx.load(both / graphs[1].file).graph.initializer
    )
    for graph in graphs[:2]:
        out = tmp_path / graph.variant
        workflows.evaluate(both, grey_clips, out=out, attacks=[], pins=[graph.sha256])
        assert read_run(out)[0]["engines"][0]["variant"] == graph.variant


@pytest.mark.parametrize("backend", ["onnxruntime", "tensorrt"])
def test_the_device_measures_once_and_keeps_the_faster(both, trt, monkeypatch, backend):
    times = {"plain": 10, "stacked": 4}
    monkeypatch.setattr(variants, "_median_ms", lambda judge, *_: times.pop(judge.variant))
    for _ in range(2):
        with judged_by(both, backend) as judge:
            assert judge.variant == "stacked"
    (record,) = (variants.cache_root() / "variants").iterdir()
    assert json.loads(record.read_text())["median_ms"] == {"plain": 10, "stacked": 4}


@pytest.mark.parametrize(("seconds", "kept"), [(0.5, "stacked"), (0.95, "plain"), (None, "plain")])
def test_a_graph_must_work_and_be_clearly_faster(both, seconds, kept):
    bundle, ticks = load_bundle(both), []

    @contextmanager
    def open_on(graph):
        if (takes := {"plain": 1, "stacked": seconds}[graph.variant]) is None:
            raise EngineError("it doesn't build")
        yield SimpleNamespace(run=lambda clips: ticks.append(takes))

    chosen = variants.faster_graph(bundle.variants("fp32"), "", open_on, bundle, lambda: sum(ticks))
    assert chosen.variant == kept


def test_a_wrong_rewrite_is_left_out(tmp_path, cli, monkeypatch):
    def faulty(model):
        stacked = rewrite.stack_frames(model)
        kernel = next(tensor for tensor in stacked.graph.initializer if len(tensor.dims) == 4)
        kernel.raw_data = bytes(len(kernel.raw_data))
        return stacked

    monkeypatch.setattr(exporter, "stack_frames", faulty)
    done = cli("export", write_model(tmp_path, "padded_conv"), "--out", tmp_path / "bundle")
    assert "the stacked fp32 graph is left out" in done.err
    assert [graph.variant for graph in load_bundle(tmp_path / "bundle").manifest.graphs] == [
        "plain"
    ]
