"""A user's own engine file as the `source`, on the stand-ins."""

import io
import json

import numpy as np
import pytest
import torch

from cabinbench import workflows
from tests import networks
from tests.export.test_model_shapes import describe
from tests.support import write_model

FORM = {"layout": "NCTHW", "channels": "bgr", "mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.4]}
pytestmark = pytest.mark.filterwarnings("ignore")  # of the exporter that makes the test files


def own_engine(trt, folder, factory, *, batch=None, form=FORM):
    graph = io.BytesIO()
    torch.onnx.export(
        getattr(networks, factory)().eval(),
        (torch.zeros(batch or 2, 3, 4, 32, 40),),
        graph,
        dynamo=False,
        input_names=["video"],
        output_names=["scores"],
        dynamic_axes=None if batch else {"video": {0: "n"}, "scores": {0: "n"}},
    )
    (folder / "own.engine").write_bytes(trt.plan(graph.getvalue(), [(batch or 1, batch or 6)]))
    return write_model(folder, source={"engine": "own.engine", "precision": "fp32"}, input=form)


@pytest.mark.parametrize("batch", [None, 1, 4])
@pytest.mark.parametrize("factory", ["conv", "softmax_layer", "one_logit"])
def test_it_gives_its_models_answers(trt, tmp_path, scenes, factory, batch):
    videos = sorted(scenes.parent.glob("*.mkv"))[:5]
    source = write_model(tmp_path / "source", factory, input=FORM)
    model = own_engine(trt, tmp_path, factory, batch=batch)
    found = [p.alarm_probability for p in workflows.predict(model, videos, source=source)]
    expected = [p.alarm_probability for p in workflows.predict(source, videos, backend="torch")]
    assert np.allclose(found, expected, atol=1e-4)
    assert trt.builds == []


def test_without_a_source_the_report_says_what_was_not_checked(trt, tmp_path, cli, scenes):
    model = own_engine(trt, tmp_path, "conv")
    done = cli("evaluate", model, scenes, "--out", tmp_path / "run")
    assert (done.status, "checked only against itself" in done.out) == (0, True)
    cli("evaluate", model, scenes, "--attack", "pgd", "--out", tmp_path / "b").refused("an engine")
    cli("export", model, "--out", tmp_path / "b").refused("can't be exported")


def test_a_wrong_description_is_caught(trt, tmp_path, cli, scenes):
    video, source = scenes.parent / "0.mkv", write_model(tmp_path / "source", "conv", input=FORM)
    model = own_engine(trt, tmp_path, "conv", form=FORM | {"channels": "rgb"})
    cli("predict", model, video, "--source", source).refused("disagrees with --source")
    model = own_engine(trt, tmp_path, "conv", form={"layout": "NTCHW"})
    cli("predict", model, video).refused("(4, 3, 32, 40)", "takes (3, 4, 32, 40)")


def test_one_from_another_gpu_is_refused(trt, tmp_path, cli, scenes):
    model = own_engine(trt, tmp_path, "conv")
    trt.cuda.name = "Other"
    cli("predict", model, scenes.parent / "0.mkv").refused("only with the GPU and version")


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_an_engine_that_build_made_works_as_a_source(trt, tmp_path, cli, bundle, scenes, precision):
    (built,) = workflows.build(bundle, precision=precision)
    model = write_model(tmp_path, source={"engine": str(built.path), "precision": precision})
    options = [scenes.parent / "0.mkv", "--json", "--pin", built.hash]
    own = cli("predict", model, *options, "--source", bundle)
    ours = cli("predict", bundle, *options, "--backend", "tensorrt", "--precision", precision)
    assert json.loads(own.out) == json.loads(ours.out)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_rounding_passes_and_reversed_frames_do_not(trt, tmp_path, cli, scenes, precision):
    model = own_engine(trt, tmp_path, "conv")
    model.write_text(model.read_text().replace("fp32", precision))
    source = write_model(tmp_path / "source", "conv", input=FORM)
    command = ["predict", model, scenes.parent / "0.mkv", "--source", source]
    step = 0.5 if precision == "int8" else 2**-7
    trt.on_input = lambda values: np.round(values / step) * np.float32(step)
    assert cli(*command).status == 0
    trt.on_input = lambda values: values[:, :, ::-1]
    cli(*command).refused("reversed frames")


@pytest.mark.parametrize("told_by", ["output", "source"])
def test_a_built_engine_keeps_its_models_sigmoids(trt, tmp_path, scenes, told_by):
    videos, source = sorted(scenes.parent.glob("*.mkv"))[:3], write_model(tmp_path, "sigmoid_each")
    workflows.export(source, out=tmp_path / "bundle")
    (built,) = workflows.build(tmp_path / "bundle")
    stated = {"output": "sigmoid"} if told_by == "output" else {}
    model = write_model(tmp_path / "own", source={"engine": str(built.path)}, **stated)
    found = workflows.predict(model, videos, source=None if stated else source)
    expected = [p.alarm_probability for p in workflows.predict(source, videos, backend="torch")]
    assert [p.alarm_probability for p in found] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("factory", "form"),
    [
        ("grey_conv", {"layout": "NCTHW", "channels": "grey"}),
        ("reader", {"layout": "NVCTHW"}),
        ("steps_last", {"layout": "NTCHW"}),
    ],
)
def test_it_may_be_grey_or_score_each_step(trt, tmp_path, scenes, factory, form):
    videos = sorted(scenes.parent.glob("*.mkv"))[:3]
    graph = describe(tmp_path, factory, form, onnx_clips=2, free=False)
    expected = [p.alarm_probability for p in workflows.predict(graph, videos)]
    (tmp_path / "own.engine").write_bytes(trt.plan((tmp_path / "user.onnx").read_bytes(), [(2, 2)]))
    model = write_model(tmp_path, source={"engine": "own.engine", "precision": "fp32"}, input=form)
    found = [p.alarm_probability for p in workflows.predict(model, videos)]
    assert found == pytest.approx(expected, abs=1e-4)


def test_frames_as_its_batch_are_refused(trt, tmp_path, cli, scenes):
    model = own_engine(trt, tmp_path, "conv", form={"layout": "(NT)CHW"})
    cli("predict", model, scenes.parent / "0.mkv").refused("N alone", "name the ONNX file")
