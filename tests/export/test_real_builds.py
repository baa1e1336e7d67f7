"""Our builder on a real TensorRT: the edition for RTX, which builds without a GPU."""

import onnx
import pytest

from cabinbench import workflows
from cabinbench.core.errors import EngineError
from cabinbench.core.model.bundle import load_bundle
from cabinbench.core.model.source_section import PRECISIONS
from cabinbench.core.video.encoding import write_lossless
from cabinbench.device_profiles.profiles import BuildSettings
from cabinbench.export.self_test import self_test
from tests import stand_ins
from tests.export.test_awkward_graphs import AWKWARD, half_file, source_of
from tests.export.test_model_shapes import FORMS, describe
from tests.support import SHAPE, random_clips, write_architecture, write_model

tensorrt_rtx = pytest.importorskip("tensorrt_rtx", reason="tensorrt-rtx is for x86-64 Linux only")


@pytest.fixture
def build(monkeypatch):
    stand_ins.install(monkeypatch, tensorrt=tensorrt_rtx)
    from cabinbench.export.engine_builder import build_engine

    yield lambda graph, precision: build_engine(graph, precision, BuildSettings(batch=2)).plan
    stand_ins.uninstall()


def check_builds(build, model, calibration, out):
    options = {"precision": PRECISIONS, "calibration": calibration, "profile": "jetson"}
    workflows.export(model, out=out, **options)
    bundle = load_bundle(out)
    sizes = [len(build(bundle.files[g.file], g.precision)) for g in bundle.manifest.graphs]
    # An engine holds its weights, at no less than a byte each.
    assert bundle.precisions == ["fp32", "fp16", "int8"]
    assert min(sizes) > bundle.variants("fp32")[0].size_bytes / 5
    return bundle


def calibration_in(folder, shape):
    write_lossless(folder / "data/calm/a.mkv", random_clips(1, shape=shape)[0], shape)
    return folder / "data"


@pytest.mark.parametrize("factory", ["recurrent", "attention"])
def test_small_models_build_at_each_precision(build, tmp_path, factory):
    model = write_model(tmp_path, factory)
    check_builds(build, model, calibration_in(tmp_path, SHAPE), tmp_path / "bundle")


@pytest.mark.large
@pytest.mark.parametrize("factory", AWKWARD)
def test_rewritten_graphs_build_at_each_precision(build, tmp_path, factory):
    model = write_model(tmp_path, source=source_of(factory))
    check_builds(build, model, calibration_in(tmp_path, SHAPE), tmp_path / "bundle")


@pytest.mark.large
@pytest.mark.filterwarnings("ignore")  # of the exporter that makes the files
@pytest.mark.parametrize(
    ("factory", "form", "options"),
    [
        *((*FORMS[name][:2], {}) for name in ("grey", "views", "frames as the batch", "pathways")),
        ("one_clip_only", {"layout": "NCTHW"}, {"onnx_clips": 1}),
        ("steps_first", {"layout": "NTCHW"}, {"onnx_clips": 1, "over_time": "max"}),
    ],
)
def test_each_form_of_model_builds_at_each_precision(build, tmp_path, factory, form, options):
    model = describe(tmp_path, factory, form, **options)
    check_builds(build, model, calibration_in(tmp_path, SHAPE), tmp_path / "bundle")


@pytest.mark.large
@pytest.mark.filterwarnings("ignore")  # of the exporter that makes the file
@pytest.mark.parametrize("keep_io_types", [False, True])
def test_a_users_half_precision_file_builds(build, tmp_path, keep_io_types):
    workflows.export(half_file(tmp_path, "framewise", keep_io_types), out=tmp_path / "b")
    assert len(build(load_bundle(tmp_path / "b").files["model-fp16.onnx"], "fp16")) > 1000


@pytest.mark.large
@pytest.mark.parametrize(
    ("name", "frames", "side", "more"),
    [("x3d-xs", 4, 160, {}), ("i3d", 8, 64, {}), ("lrcn", 4, 64, {"backbone": "resnet18"})],
)
def test_the_architectures_build_at_each_precision(build, tmp_path, name, frames, side, more):
    shape = SHAPE.model_copy(update={"frames": frames, "height": side, "width": side})
    model = write_architecture(tmp_path, name, shape, **more)
    check_builds(build, model, calibration_in(tmp_path, shape), tmp_path / "bundle")


@pytest.mark.parametrize("precision", PRECISIONS)
def test_doctors_graph_builds(build, precision):
    assert len(build(self_test(precision).graph, precision)) > 1000


def test_a_graph_that_it_refuses_is_an_error_that_names_the_node(build):
    model = onnx.load_from_string(self_test("fp32").graph)
    next(node for node in model.graph.node if node.op_type == "Relu").op_type = "Bernoulli"
    with pytest.raises(EngineError, match=r"can't parse.*Relu"):
        build(model.SerializeToString(), "fp32")
    with pytest.raises(EngineError, match="no input"):
        build(b"", "fp32")
