"""Source models that are quantised or in half precision already."""

import numpy as np
import onnx
import pytest
import torch
from onnxruntime import quantization
from onnxruntime.transformers import float16

from cabinbench import workflows
from cabinbench.core.model.input_format import InputFormat
from cabinbench.core.model.outputs import model_input
from cabinbench.core.model.probes import make_probes
from tests import networks
from tests.export.test_export import user_onnx
from tests.export.test_fidelity import overflows_to_nan
from tests.support import SHAPE, opened, write_model

pytestmark = pytest.mark.filterwarnings("ignore")  # of the tools that make the test files


class Probes(quantization.CalibrationDataReader):
    def __init__(self):
        self.left = [model_input(make_probes(SHAPE), InputFormat(layout="NCTHW"))]

    def get_next(self):
        return {"clips": self.left.pop()} if self.left else None


def lower(file, form):
    if form == "half":
        half = float16.convert_float_to_float16(onnx.load(file), keep_io_types=True)
        onnx.save(half, file)
    elif form == "dynamic":
        quantization.quantize_dynamic(file, file, op_types_to_quantize=["MatMul"])
    else:
        options = {"ActivationSymmetric": True, "WeightSymmetric": True, "QuantizeBias": False}
        quantization.quantize_static(
            file,
            file,
            Probes(),
            quant_format=quantization.QuantFormat[form],
            extra_options=options if form == "QDQ" else {},
        )


def own_file(folder, form):
    model = user_onnx(folder, "conv")
    lower(folder / "user.onnx", form)
    return model


@pytest.mark.parametrize(
    ("form", "precision"),
    [("QDQ", "int8"), ("QOperator", "int8"), ("dynamic", "int8"), ("half", "fp16")],
)
def test_a_file_keeps_its_own_precision(tmp_path, cli, form, precision):
    model = own_file(tmp_path, form)
    (graph,) = workflows.export(model, out=tmp_path / "b").graphs
    assert (graph.precision, graph.file) == (precision, f"model-{precision}.onnx")
    with opened(model, "onnxruntime") as engine:
        assert engine.info.name == f"onnxruntime-{precision}"
    for other in sorted({"fp32", "fp16", "int8"} - {precision}):
        done = cli("export", model, "--out", tmp_path / "c", "--precision", other)
        done.refused(f"is {precision} already")


def test_dynamic_quantisation_judges_each_clip_alone(tmp_path):
    probes = make_probes(SHAPE)
    with opened(own_file(tmp_path, "dynamic"), "onnxruntime") as engine:
        alone = np.concatenate([engine.run(clip[None]) for clip in probes])
        assert np.array_equal(engine.run(probes), alone)
        assert np.array_equal(engine.run_resident(torch.tensor(probes)), alone)


@pytest.mark.parametrize("form", ["QDQ", "half"])
def test_its_source_is_told_from_another_model(tmp_path, cli, scenes, form):
    command = ["predict", own_file(tmp_path, form), scenes.parent / "0.mkv", "--source"]
    assert cli(*command, write_model(tmp_path / "same", "conv")).status == 0
    cli(*command, write_model(tmp_path / "other", "linear")).refused("isn't the model in")


def test_tensorrt_builds_it_as_int8(trt, tmp_path, scenes):
    manifest = workflows.export(own_file(tmp_path, "QDQ"), out=tmp_path / "b", calibration=scenes)
    assert manifest.calibrated_on == []
    assert [engine.precision for engine in workflows.build(tmp_path / "b")] == ["int8"]


def test_a_half_file_that_overflows_is_refused(tmp_path, cli, monkeypatch):
    monkeypatch.setattr(networks, "conv", lambda built=overflows_to_nan(): built)  # noqa: B008
    cli("export", own_file(tmp_path, "half"), "--out", tmp_path / "b").refused("past 65504")


def test_a_precision_that_has_no_name_here_is_refused(tmp_path, cli):
    model, graph = user_onnx(tmp_path, "conv"), onnx.load(tmp_path / "user.onnx")
    graph.graph.initializer[0].data_type = onnx.TensorProto.BFLOAT16
    onnx.save(graph, tmp_path / "user.onnx")
    cli("export", model, "--out", tmp_path / "b").refused("user.onnx", "it holds bfloat16")


def fake_quantised():
    rounded = networks.Lambda(
        lambda x: torch.fake_quantize_per_tensor_affine(x, 0.01, 0, -128, 127)
    )
    return torch.nn.Sequential(rounded, networks.conv())


def test_a_model_trained_with_quantisation_is_int8(tmp_path, cli):
    model = write_model(tmp_path, source={"factory": f"{__file__}:fake_quantised"})
    cli("export", model, "--out", tmp_path / "b").refused("give --precision int8")
    assert workflows.export(model, out=tmp_path / "b", precision="int8").source_precision == "int8"
