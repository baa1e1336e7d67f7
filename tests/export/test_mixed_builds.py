"""Graphs of mixed precision on a real TensorRT: the edition for RTX, which builds without a GPU."""

import re

import numpy as np
import onnx
import pytest

from cabinbench import workflows
from cabinbench.bench.layers.describing import describe_layers
from cabinbench.bench.layers.on_tensorrt import read_layer
from cabinbench.core.data.clip_sets import load_clip_set
from cabinbench.core.model.bundle import load_bundle
from cabinbench.runtime.agreement import disagreement, run_singly
from tests.bench.layers import test_layers
from tests.export import test_fidelity, test_real_builds
from tests.export.test_real_builds import calibration_in, check_builds
from tests.support import SHAPE, opened, write_model

build = test_real_builds.build


def layers_in_log(lines):
    """A detailed build logs what the inspector would say, which needs a GPU, a line for each."""
    form = r"^Name: (.*?), LayerType: (\w+), Inputs: \[(.*?)\], Constants.*Metadata: (.*)$"
    for name, kind, inputs, metadata in re.findall(form, "\n".join(lines), re.MULTILINE):
        tensors = [{"Datatype": found} for found in re.findall(r"Datatype: (\w+)", inputs)]
        yield {"Name": name, "LayerType": kind, "Inputs": tensors, "Metadata": metadata}


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_a_kept_layer_is_built_in_float32_and_the_rest_are_not(
    build, tmp_path, monkeypatch, precision
):
    from cabinbench.runtime.backends.tensorrt.log import LOG

    lines = []
    monkeypatch.setattr(type(LOG), "log", lambda self, severity, text: lines.append(text))
    model = write_model(tmp_path, source={"factory": f"{test_layers.__file__}:Residual"})
    options = {"calibration": calibration_in(tmp_path, SHAPE), "keep": "stem"}
    workflows.export(model, out=tmp_path / "b", precision=precision, **options)
    graph = (tmp_path / f"b/model-{precision}.onnx").read_bytes()
    build(graph, precision)
    profiled = [read_layer(layer, [1.0], ()) for layer in layers_in_log(lines)]
    layers = describe_layers(profiled, onnx.load_from_string(graph).graph, 1.0)
    ran_in = {x.module: (x.kind, x.precision) for x in layers if "convolution" in x.kind}
    assert ran_in == {
        "stem.0": ("convolution", "fp32"),
        "block.0": ("grouped convolution", "fp16" if precision == "fp16" else "fp32"),
        "block.2": ("convolution", precision),
    }


def test_a_mended_overflow_builds(build, tmp_path):
    model = test_fidelity.model_of(tmp_path, "overflows_to_nan")
    workflows.export(model, out=tmp_path / "b", precision="fp16", profile="jetson")
    assert len(build(load_bundle(tmp_path / "b").files["model-fp16.onnx"], "fp16")) > 1000


@pytest.mark.large
def test_the_reference_detector_keeps_its_verdicts_and_its_check_sees_faults(
    build, shared, tmp_path
):
    data = shared / "data/fights/clips.csv"
    bundle = check_builds(build, shared / "reference/model.yaml", data, tmp_path)
    assert [graph.blind_to for graph in bundle.manifest.graphs] == [[], [], []]
    (mixed,) = bundle.variants("int8")
    assert mixed.mixture.share_left >= 0.7
    clips = np.stack([entry.read(bundle.card.clip) for entry in load_clip_set(data, None)])
    with opened(tmp_path, "onnxruntime") as exact, opened(tmp_path, "onnxruntime", "int8") as ours:
        assert "reversed frames" in disagreement(ours.run(bundle.probes[:, ::-1]), mixed)
        expected, logits = run_singly(exact, clips), run_singly(ours, clips)
    assert (logits.argmax(1) != expected.argmax(1)).sum() <= 1
    assert np.abs(logits - expected).max() < 0.4
