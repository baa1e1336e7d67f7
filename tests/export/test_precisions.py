import shutil

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper
from torch import nn

from cabinbench import workflows
from cabinbench.core.errors import InputError
from cabinbench.core.hashes import hash_path
from cabinbench.core.model.bundle import load_bundle
from cabinbench.core.video.clips import read_clip
from cabinbench.export.self_test import CARD, self_test
from cabinbench.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from tests.support import SHAPE, grey, opened, write_grey_clips, write_model


def test_the_manifest_gives_each_graphs_true_size_and_error(bundle, scenes):
    files = [scenes.parent / f"{index}.mkv" for index in range(12)]  # the train split
    clips, stored = np.stack([read_clip(file, SHAPE) for file in files]), load_bundle(bundle)
    assert stored.manifest.calibrated_on == sorted(map(hash_path, files))
    with opened(bundle.parent / "model.yaml", "torch") as source:
        expected = source.run(clips)
    errors = []
    for graph in stored.manifest.graphs:
        with opened(bundle, "onnxruntime", graph.precision) as engine:
            logits = engine.run(clips)
        errors.append(np.abs(logits - expected).max())
        assert graph.size_bytes == (bundle / graph.file).stat().st_size
        assert graph.on_calibration.largest_logit_error == pytest.approx(errors[-1], abs=1e-4)
        assert graph.on_calibration.same_verdict == sum(logits.argmax(1) == expected.argmax(1))
    assert errors[0] < 1e-4 < errors[1] < errors[2] < 0.1 * np.abs(expected).max()


def test_int8_ranges_come_from_the_clips_and_the_weights(tmp_path):
    data = write_grey_clips(tmp_path / "data", {"any label": [51, 102]})
    model = write_model(tmp_path, "linear")
    workflows.export(model, out=tmp_path / "b", precision="int8", calibration=data)
    graph = onnx.load(tmp_path / "b/model-int8.onnx").graph
    values = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    pixels, weights = (node.input for node in graph.node if node.op_type == "QuantizeLinear")
    assert values[pixels[1]] == pytest.approx(102 / 255 / 127)
    assert values[weights[1]] == pytest.approx(np.abs(values[weights[0]]).max(1) / 127)
    assert all(values[name].dtype == np.int8 for name in (pixels[2], weights[2]))


class Skips(nn.Module):
    """A plain skip, one with a convolution of its own, and a last one that only a mean reads."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        for name in ("stem", "plain", "long1", "long2", "short", "last"):
            self.add_module(name, nn.Conv3d(3, 3, 1))

    def forward(self, x):
        x = self.stem(x)
        x = (self.plain(x) + x).relu()
        x = self.short(x) + self.long2(self.long1(x).relu())
        return 9 * (self.last(x) + x).mean((2, 3, 4))[:, :2]


def test_int8_quantises_the_residual_and_not_the_convolution_beside_it(tmp_path, scenes):
    model = write_model(tmp_path, source={"factory": f"{__file__}:Skips"})
    workflows.export(model, out=tmp_path / "b", precision="int8", calibration=scenes)
    nodes = onnx.load(tmp_path / "b/model-int8.onnx").graph.node
    maker = {node.output[0]: node for node in nodes}
    adds = [node for node in nodes if node.op_type == "Add"]
    assert [[maker[name].op_type for name in add.input] for add in adds] == [
        ["Conv", "DequantizeLinear"],
        ["DequantizeLinear", "Conv"],
        ["Conv", "Add"],
    ]
    assert maker[adds[0].input[0]].input[0] == adds[0].input[1]  # one pair, and so one scale


def test_in_fp16_a_sum_past_65504_stays_in_float32(tmp_path):
    workflows.export(write_model(tmp_path, "wide_sum"), out=tmp_path / "b", precision="fp16")
    model = onnx.shape_inference.infer_shapes(onnx.load(tmp_path / "b/model-fp16.onnx"))
    types = {value.name: value.type.tensor_type.elem_type for value in model.graph.value_info}
    taken = {node.op_type: types.get(node.input[0]) for node in model.graph.node if node.input}
    assert (taken["Conv"], taken["GlobalAveragePool"]) == (
        onnx.TensorProto.FLOAT16,
        onnx.TensorProto.FLOAT,
    )
    with opened(tmp_path / "b", "onnxruntime") as engine:
        assert np.allclose(engine.run(grey(255)[None]), [[30, -30]], atol=0.1)


def test_a_fault_that_a_model_cannot_show_is_disclosed(tmp_path, cli, brightness):
    done = cli("export", brightness, "--out", tmp_path, "--precision", "fp16")
    assert "swapped colour channels or reversed frames would change too little" in done.out


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_doctors_answers_worked_out_in_numpy_are_its_graphs(precision):
    test = self_test(precision)
    with OnnxRuntimeBackend(test.graph, CARD) as engine:
        assert np.allclose(engine.run(test.clips), test.logits, atol=0.01)


def test_calibration_goes_on_without_missing_videos_when_asked(tmp_path, caplog):
    data = write_grey_clips(tmp_path / "data", {"calm": [51, 102, 153]})
    (tmp_path / "data/calm/102.mkv").unlink()
    model, options = write_model(tmp_path, "linear"), {"precision": "int8", "calibration": data}
    with pytest.raises(InputError, match="--skip-missing"):
        workflows.export(model, out=tmp_path / "b", **options)
    manifest = workflows.export(model, out=tmp_path / "b", skip_missing=True, **options)
    assert len(manifest.calibrated_on) == 2
    assert "missing videos left out: 1 (calm/102.mkv)" in caplog.text


def test_bad_requests_get_one_line(tmp_path, cli, bundle, scenes, brightness):
    export = ["export", bundle.parent / "model.yaml", "--out", tmp_path / "b", "--precision"]
    cli(*export, "int8").refused("--calibration")
    cli(*export, "fp61").refused("unknown precision 'fp61'")
    cli(*export, "int8", "--calibration", scenes, "--calibration-split", "val").refused("'val'")
    shutil.copytree(scenes.parent, tmp_path / "data")
    (tmp_path / "data/clips.csv").write_text(scenes.read_text().replace("train", "dev"))
    cli(*export, "int8", "--calibration", tmp_path / "data/clips.csv").refused("no train split")
    export[1] = brightness
    cli(*export, "int8", "--calibration", scenes).refused("no convolution or linear layer")
    assert not (tmp_path / "b").exists()
