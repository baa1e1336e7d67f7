"""`cabinbench init`."""

import numpy as np
import pytest
from onnx import helper

from cabinbench.core.model.description import load_description
from cabinbench.workflows.describing import init
from tests.bench.fitting.models import CLIP, INPUT, LABELS, write_clips, write_graph
from tests.colours import write_colour_clips, write_colour_model
from tests.support import write_model

TWO = {"logits": ["n", 2]}


def keys_of(path):
    model = load_description(path)
    clip, form = model.clip, model.input
    return form.layout, form.channels, (clip.frames, clip.height, clip.width), len(model.labels)


@pytest.mark.parametrize(
    ("dims", "scores", "expected", "guessed"),
    [
        (["n", 3, 16, 112, 96], ["n", 5], ("NCTHW", "rgb", (16, 112, 96), 5), ""),
        ([1, 16, 3, 32, 48], [1, 1], ("NTCHW", "rgb", (16, 32, 48), 2), ""),
        (["n", 8, 32, 48, 3], ["n"], ("NTHWC", "rgb", (8, 32, 48), 2), ""),
        (["n", 3, 64, 64, 8], ["n", 2], ("NCHWT", "rgb", (8, 64, 64), 2), ""),
        (["n", 1, 8, 32, 32], ["n", 2], ("NCTHW", "grey", (8, 32, 32), 2), ""),
        (["n", 8, 1, 32, 32], ["n", 2], ("NTCHW", "grey", (8, 32, 32), 2), ""),
        (["n", 3, 3, 32, 32], ["n", 2], ("NCTHW", "rgb", (3, 32, 32), 2), "input.layout"),
        (["n", 3, "t", 32, 32], ["n", 2], ("NCTHW", "rgb", (8, 32, 32), 2), "clip.frames"),
        (["n", 3, 4, "h", "w"], ["n", 2], ("NCTHW", "rgb", (4, 224, 224), 2), "clip.height"),
        (["n", 1, 3, 4, 32, 32], ["n", 2], ("NVCTHW", "rgb", (4, 32, 32), 2), ""),
        ([12, 3, 32, 32], [2, 3], ("(NT)CHW", "rgb", (6, 32, 32), 3), ""),
        (["n", 24, 32, 32], ["n", 2], ("N(TC)HW", "rgb", (8, 32, 32), 2), ""),
        (["n", 3, 16, 32, 32], ["n", 16, 4], ("NCTHW", "rgb", (16, 32, 32), 4), ""),
    ],
)
def test_it_reads_a_graphs_shapes(tmp_path, dims, scores, expected, guessed):
    graph = write_graph(tmp_path / "m.onnx", {"x": dims}, {"y": scores})
    draft = init(graph, out=tmp_path / "sub/model.yaml").draft
    assert keys_of(tmp_path / "sub/model.yaml") == expected
    doubts = {"input.layout", "clip.frames", "clip.height"} & {*draft.keys_that_are("guessed")}
    assert doubts == ({guessed} if guessed else set())


def test_it_runs_a_graph_whose_shapes_say_too_little(tmp_path):
    nodes = [
        helper.make_node("ReduceMean", ["x"], ["colour"], axes=[2, 3], keepdims=0),
        helper.make_node("Reshape", ["colour", "by_clip"], ["clips"]),
        helper.make_node("ReduceMean", ["clips"], ["y"], axes=[1], keepdims=0),
    ]
    ends = {"x": ["frames", 3, 8, 8]}, {"y": ["n", "k"]}
    graph = write_graph(tmp_path / "m.onnx", *ends, nodes, by_clip=np.int64([-1, 6, 3]))
    init(graph, out=tmp_path / "model.yaml")
    assert keys_of(tmp_path / "model.yaml") == ("(NT)CHW", "rgb", (6, 8, 8), 3)


def test_it_finds_pathways(tmp_path):
    inputs = {"slow": ["n", 3, 4, 32, 32], "fast": ["n", 3, 16, 32, 32]}
    init(write_graph(tmp_path / "m.onnx", inputs, TWO), out=tmp_path / "model.yaml")
    model = load_description(tmp_path / "model.yaml")
    assert (model.input.pathways, model.clip.frames, model.state) == ((4, 1), 16, None)


def test_it_pairs_state_by_shape_and_then_by_name(tmp_path):
    frame, cell = ["n", 3, 32, 32], ["n", 2]
    inputs = {"h": cell, "frame": frame, "c": cell, "last": frame}
    outputs = {"scores": cell, "c_out": cell, "h_out": cell, "last_out": frame}
    init(write_graph(tmp_path / "m.onnx", inputs, outputs), out=tmp_path / "model.yaml")
    model = load_description(tmp_path / "model.yaml")
    assert model.state.carry == {"h": "h_out", "c": "c_out", "last": "last_out"}
    assert (model.state.frames, model.input.layout) == (1, "(NT)CHW")


def test_it_reads_an_engine(tmp_path, trt, fussy, blue_clips):
    (tmp_path / "own.engine").write_bytes(trt.plan(fussy.read_bytes(), [(1, 4)]))
    init(tmp_path / "own.engine", out=tmp_path / "model.yaml", data=blue_clips)
    assert keys_of(tmp_path / "model.yaml") == ("NCTHW", "bgr", (2, 8, 8), 2)
    assert load_description(tmp_path / "model.yaml").input.std == (0.5, 0.5, 0.5)


@pytest.mark.large
@pytest.mark.parametrize(
    ("name", "backbone"),
    [("lrcn", "resnet18"), *((name, None) for name in ("x3d-s", "c2d", "i3d", "slow", "c3d"))],
)
def test_it_recognises_our_architectures(tmp_path, name, backbone):
    import torch

    from cabinbench.models.architectures import build_architecture

    with torch.device("meta"):
        own = build_architecture(name, 3, backbone).state_dict()
    tensors = {f"model.{key}": torch.zeros(()).expand(value.shape) for key, value in own.items()}
    torch.save({"state_dict": tensors, "ema": tensors}, tmp_path / "last.ckpt")
    init(tmp_path / "last.ckpt", out=tmp_path / "model.yaml")
    model = load_description(tmp_path / "model.yaml")
    assert (model.source.architecture, model.source.backbone) == (name, backbone)
    assert (len(model.labels), model.source.weights_key) == (3, "state_dict.model")


@pytest.mark.large
def test_it_says_what_to_fill_in_for_another_architecture(tmp_path, cli, blue_clips):
    import torch

    module = torch.nn.Sequential(torch.nn.Conv3d(1, 8, 3), torch.nn.Linear(8, 2))
    torch.save(module.state_dict(), tmp_path / "own.pt")
    done = cli("init", tmp_path / "own.pt", "--out", tmp_path / "m.yaml", "--data", blue_clips)
    assert done.status == 0
    assert "source.factory: FILE.py:FUNCTION" in done.out
    assert "Nothing was ranked" in done.out
    assert "channels: grey" in (tmp_path / "m.yaml").read_text()
    cli("predict", tmp_path / "m.yaml", blue_clips.with_name("0.mkv")).refused("is missing")


def test_data_finds_every_key_that_it_can(tmp_path, cli, fussy, blue_clips):
    done = cli("init", fussy, "--out", tmp_path / "model.yaml", "--data", blue_clips)
    model = load_description(tmp_path / "model.yaml")
    assert (model.labels, model.alarm, model.clip.seconds) == (("fight", "calm"), "fight", 1.0)
    assert (model.clip.fit, model.input.channels) == ("stretch", "bgr")
    assert (model.input.mean, model.input.std) == ((0.5,) * 3,) * 2
    assert "40/40" in done.out
    assert "fit: stretch; clearly the best on 40 clips." in done.out


def test_clips_of_three_cameras_decide_nothing(tmp_path, fussy):
    data = write_clips(tmp_path, groups=3)
    described = init(fussy, out=tmp_path / "model.yaml", data=data)
    assert described.ranking.best.right == 40
    assert not described.draft.keys_that_are("ranked")
    assert "the data can't tell it from rgb" in described.path.read_text()


@pytest.mark.parametrize("groups", [40, 3])
def test_a_description_changes_only_if_it_is_clearly_worse(tmp_path, fussy, groups):
    keys = {"clip": CLIP | {"fit": "crop", "short_side": 9}, "input": INPUT, "labels": LABELS}
    given = write_model(tmp_path, source={"onnx": str(fussy)}, threshold=0.7, **keys)
    init(given, out=tmp_path / "new.yaml", data=write_clips(tmp_path, groups=groups))
    new = load_description(tmp_path / "new.yaml")
    assert (new.clip.fit, new.clip.short_side) == (("stretch", None) if groups > 3 else ("crop", 9))
    assert (new.threshold, new.source.onnx.resolve()) == (0.7, fussy.resolve())


def test_awkward_labels_stay_text(tmp_path, fussy):
    data = write_clips(tmp_path, count=4)
    data.write_text(data.read_text().replace("calm", "no").replace("fight", "a: [b] #c"))
    init(fussy, out=tmp_path / "model.yaml", data=data)
    assert set(load_description(tmp_path / "model.yaml").labels) == {"no", "a: [b] #c"}


def test_none_is_a_class_if_the_model_has_an_output_for_it(tmp_path, fussy):
    data = write_clips(tmp_path, count=4)
    data.write_text(data.read_text().replace("calm", "none"))
    model = load_description(init(fussy, out=tmp_path / "model.yaml", data=data).path)
    assert (model.labels, model.alarm, model.multi_label) == (("fight", "none"), "fight", None)


def test_bad_input_gets_one_line_and_leaves_no_file(tmp_path, cli, fussy, blue_clips):
    out = "--out", tmp_path / "model.yaml"
    (tmp_path / "text.onnx").write_text("no graph")
    views = write_graph(tmp_path / "views.onnx", {"x": [1, 10, 3, 8, 32, 32]}, TWO)
    three = write_clips(tmp_path, count=4)
    three.write_text(three.read_text().replace("3.mkv,calm", "3.mkv,fall"))
    cli("init", tmp_path / "none.onnx", *out).refused("no such file")
    cli("init", tmp_path / "text.onnx", *out).refused("not an ONNX file")
    cli("init", blue_clips, *out).refused(".engine")
    cli("init", views, *out).refused("1 x 10 x 3 x 8 x 32 x 32", "one view")
    cli("init", fussy, *out, "--data", three).refused("3 classes", "only 2")
    cli("init", fussy, *out, "--data", blue_clips, "--limit", 0).refused("--limit")
    cli("init", fussy, *out, "--split", "val").refused("add --data")
    assert not out[1].exists()
    cli("init", fussy, "--out", three).refused("never overwritten")


def test_clips_with_several_labels_give_several_alarms(tmp_path):
    write_colour_model(tmp_path)
    rows = [(200, 60, "fight"), (60, 200, "fall"), (200, 200, "fight;fall"), (60, 60, "calm")]
    data = write_colour_clips(tmp_path, rows)
    assert init(tmp_path / "model.onnx", out=tmp_path / "new.yaml", data=data).ranking
    model = load_description(tmp_path / "new.yaml")
    assert (set(model.alarms), model.multi_label) == ({"fight", "fall"}, True)
