"""A graph that takes one clip, on each back end that runs graphs."""

import numpy as np
import onnx
import pytest

from cabinbench.core.model.bundle import INPUT_NAME
from cabinbench.engines.model_source import ModelSource
from cabinbench.engines.plugin import BackendPlugin
from cabinbench.runtime.backends.onnx_runtime import open_session
from tests.support import opened, random_clips, write_model

CLIPS = random_clips(5)
MEANS = CLIPS.mean((1, 2, 3))[:, :2] / 255


@pytest.fixture
def model(tmp_path):
    """Its logits are the means of red and green. With time first, its batch can't be freed."""
    text = """<ir_version: 8, opset_import: ["": 17]>
        fixed (float[1, 3, 4, 32, 40] x) => (float[1, 2] logits)
        <int64[2] rows = {4, 3}, float[3, 2] w = {1, 0, 0, 1, 0, 0}> {
            means = ReduceMean<axes = [3, 4], keepdims = 0>(x)
            by_time = Transpose<perm = [2, 0, 1]>(means)
            frames = Reshape(by_time, rows)
            colour = ReduceMean<axes = [0]>(frames)
            logits = MatMul(colour, w)
        }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    form = {"input": {"layout": "NCTHW"}, "output": "logits"}
    return write_model(tmp_path, source={"onnx": "model.onnx"}, **form)


def test_tensorrt_builds_it_for_one_clip(trt, model):
    with opened(model, "tensorrt") as engine:
        assert engine.run(CLIPS) == pytest.approx(MEANS, abs=1e-4)
    assert trt.builds[0].config.batches == [[1, 1]]


def test_a_plug_in_is_given_one_clip_at_a_time(model):
    class Plugin(BackendPlugin):
        device, versions = "cpu", {}

        def load(self, graph, card, threads):
            self.session = open_session(graph)
            return self

        def run(self, clips):
            return self.session.run(None, {INPUT_NAME: clips})[0]

    bundle = ModelSource(model).bundle
    graph = bundle.files["model-fp32.onnx"]
    with Plugin("mine").make_backend(graph, bundle.card, "fp32", 0) as engine:
        assert np.allclose(engine.run(CLIPS), MEANS, atol=1e-4)
    assert (bundle.manifest.format, bundle.manifest.takes_one_clip) == (2, True)
