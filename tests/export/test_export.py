import json

import numpy as np
import onnx
import pytest
import torch

from cabinbench import workflows
from cabinbench.core.errors import ExportError, InputError
from cabinbench.core.model.bundle import load_bundle
from cabinbench.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from tests import networks
from tests.support import network_of, random_clips, snapshot, write_model

CLIPS = random_clips(5)
pytestmark = pytest.mark.filterwarnings("ignore")  # of the exporters that make the test files


def exported_logits(model, batch="batch"):
    workflows.export(model, out=model.parent / "bundle")
    bundle = load_bundle(model.parent / "bundle")
    graph = onnx.load_from_string(bundle.files["model-fp32.onnx"])
    clips = graph.graph.input[0].type.tensor_type
    assert [(o.domain, o.version) for o in graph.opset_import] == [("", 17)]
    assert (graph.ir_version, graph.graph.node[0].op_type) == (8, "Cast")
    assert clips.elem_type == onnx.TensorProto.UINT8
    assert (clips.shape.dim[0].dim_param or clips.shape.dim[0].dim_value) == batch
    assert b".py" not in bundle.files["model-fp32.onnx"]
    with OnnxRuntimeBackend(bundle.files["model-fp32.onnx"], bundle.card) as engine:
        return engine.run(CLIPS)


def source_logits(folder, factory, **changes):
    return network_of(folder, factory, **changes)(torch.tensor(CLIPS).float()).numpy()


def user_onnx(folder, factory, *, batch=None, dynamo=False, opset=17, **changes):
    folder.mkdir(exist_ok=True)
    torch.onnx.export(
        getattr(networks, factory)().eval(),
        (torch.zeros(batch or 2, 3, 4, 32, 40),),
        folder / "user.onnx",
        dynamo=dynamo,
        opset_version=opset,
        input_names=["clips"],
        output_names=["logits"],
        dynamic_axes=None if batch else {"clips": {0: "n"}},
        verbose=False,
    )
    return write_model(folder, source={"onnx": "user.onnx"}, **changes)


@pytest.mark.parametrize("channels", ["rgb", "bgr"])
@pytest.mark.parametrize("layout", ["NCTHW", "NTCHW", "NTHWC"])
def test_layout_channels_and_normalisation_are_in_the_graph(tmp_path, layout, channels):
    mean, std = [0.1, 0.4, 0.7], [0.2, 0.3, 0.5]
    form = {"layout": layout, "channels": channels, "mean": mean, "std": std}
    pixels = (CLIPS[..., :: 1 if channels == "rgb" else -1] / 255 - mean) / std
    by_hand = torch.tensor(np.einsum(f"NTHWC->{layout}", pixels)).float()
    expected = networks.linear()(by_hand).detach().numpy()
    logits = exported_logits(write_model(tmp_path, "linear", input=form))
    assert np.allclose(logits, expected, atol=1e-4)


HEADS = ["softmax_layer", "saturated_softmax", "averaged_softmax", "one_logit", "one_sigmoid"]
HEADS += ["saturated_sigmoid", "one_probability", "sigmoid_each"]


@pytest.mark.parametrize("factory", [*HEADS, "recurrent", "attention", "framewise"])
@pytest.mark.parametrize("source", ["factory", "onnx"])
def test_the_graph_gives_the_source_models_logits(tmp_path, source, factory):
    stated = {"output": "sigmoid"} if factory == "one_probability" else {}
    expected = source_logits(tmp_path, factory, **stated)
    describe = write_model if source == "factory" else user_onnx
    logits = exported_logits(describe(tmp_path, factory, **stated))
    assert np.allclose(logits, expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("factory", "options"),
    [
        ("conv", {"opset": 11}),
        ("framewise", {"opset": 20}),
        ("framewise", {"batch": 1}),
        ("framewise", {"batch": 4}),
        ("framewise", {"batch": 1, "dynamo": True, "opset": None}),  # PyTorch's defaults
    ],
)
def test_a_users_graph_is_converted(tmp_path, factory, options):
    expected = source_logits(tmp_path, factory)
    assert np.allclose(
        exported_logits(user_onnx(tmp_path, factory, **options)), expected, atol=1e-4
    )


def test_external_data_is_taken_in_or_named(tmp_path):
    expected, model = source_logits(tmp_path, "conv"), user_onnx(tmp_path, "conv")
    graph = onnx.load(tmp_path / "user.onnx")
    onnx.save(graph, tmp_path / "user.onnx", save_as_external_data=True, location="weights.bin")
    assert np.allclose(exported_logits(model), expected, atol=1e-4)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(InputError, match=r"external data.*weights\.bin"):
        workflows.export(model, out=tmp_path / "again")


@pytest.mark.parametrize("batch", [1, 3])
def test_a_batch_that_cannot_be_freed_runs_a_clip_at_a_time(tmp_path, caplog, batch):
    expected = source_logits(tmp_path, "attention")
    logits = exported_logits(user_onnx(tmp_path, "attention", batch=batch), batch=1)
    assert np.allclose(logits, expected, atol=1e-4)
    assert ("export it for one clip" in caplog.text) == (batch > 1)


def test_an_operator_with_no_older_form_is_named(tmp_path):
    model = user_onnx(tmp_path, "conv", opset=18)
    graph = onnx.load(tmp_path / "user.onnx")
    next(node for node in graph.graph.node if node.op_type == "Relu").op_type = "Mish"
    onnx.save(graph, tmp_path / "user.onnx")
    with pytest.raises(ExportError, match="opset 18, and its Mish"):
        workflows.export(model, out=tmp_path / "bundle")


def test_a_graph_that_is_not_what_the_description_says(tmp_path, cli):
    model = user_onnx(tmp_path, "conv", input={"layout": "NTCHW"})
    cli("export", model, "--out", tmp_path / "b").refused("N x 4 x 3 x 32 x 40", "N x 3 x 4 x 32")
    (tmp_path / "user.onnx").write_text("not a graph")
    cli("export", model, "--out", tmp_path / "b").refused("user.onnx is not an ONNX file")


@pytest.mark.parametrize(
    ("factory", "cause"),
    [
        ("branches_on_data", "disagrees with the source model one clip at a time"),
        ("branches_at_night", "disagrees with the source model one clip at a time"),
        ("cannot_be_exported", "fft"),
    ],
)
def test_a_mismatch_fails_the_export_and_leaves_nothing(tmp_path, cli, factory, cause):
    cli("export", write_model(tmp_path, factory), "--out", tmp_path / "bundle").refused(cause)
    assert [file.name for file in tmp_path.iterdir()] == ["model.yaml"]


def test_a_masked_class_excuses_no_error_in_the_others(tmp_path):
    model = write_model(tmp_path, "masks_a_class", labels=["calm", "fight", "unused"])
    exported_logits(model, batch=1)  # since its clips change each other's answers


def test_only_the_same_bundle_is_written_over(tmp_path, cli):
    model, out = write_model(tmp_path, "conv"), tmp_path / "bundle"
    assert cli("export", model, "--out", out).status == 0
    (out / "notes.txt").write_text("mine")
    before = snapshot(out)
    assert cli("export", model, "--out", out).status == 0
    cli("export", write_model(tmp_path, "linear"), "--out", out).refused("another bundle")
    cli("export", model, "--out", tmp_path).refused("aren't a bundle")
    assert snapshot(out) == before


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda manifest: manifest.update(format=99), "format 99"),
        (lambda manifest: manifest["graphs"][0].update(sha256="0"), "has changed"),
        (lambda manifest: manifest["graphs"][0].update(file="../model.yaml"), "no folder"),
        (lambda manifest: manifest["graphs"][0].update(file="gone.onnx"), "is missing"),
        (lambda manifest: manifest["graphs"][0]["probe_logits"].reverse(), "disagrees"),
    ],
)
def test_a_damaged_bundle_is_never_used(tmp_path, cli, grey_clips, damage, cause):
    workflows.export(write_model(tmp_path, "conv"), out=tmp_path / "bundle")
    manifest = json.loads((tmp_path / "bundle/manifest.json").read_text())
    damage(manifest)
    (tmp_path / "bundle/manifest.json").write_text(json.dumps(manifest))
    cli("predict", tmp_path / "bundle", grey_clips.parent / "calm/60.mkv").refused(cause)
