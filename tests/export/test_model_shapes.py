"""Each form of input and output gives the model's own logits, from PyTorch and from ONNX."""

import numpy as np
import onnx
import pytest
import torch

from cabinbench.core.errors import InputError
from cabinbench.core.model.input_format import InputFormat
from cabinbench.core.model.outputs import model_inputs
from cabinbench.engines.model_source import ModelSource
from cabinbench.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from tests import shaped_networks
from tests.support import SHAPE, random_clips, write_model

pytestmark = pytest.mark.filterwarnings("ignore")  # of the exporter that makes the test files

CLIPS = random_clips(3)
MEAN, STD = np.array([0.1, 0.4, 0.7]), np.array([0.2, 0.3, 0.5])
COLOUR, ONE = {"mean": MEAN.tolist(), "std": STD.tolist()}, {"mean": 0.4, "std": 0.25}
RGB, BGR = (CLIPS / 255 - MEAN) / STD, (CLIPS[..., ::-1] / 255 - MEAN) / STD
LUMA = (CLIPS @ [0.299, 0.587, 0.114])[..., None] / 255
BY_FRAME = {"layout": "NTCHW"}


def ncthw(values):
    return np.einsum("NTHWC->NCTHW", values)


def ntchw(values):
    return np.einsum("NTHWC->NTCHW", values)


# The factory, the `input` section, and the inputs as a team's own code would make them.
FORMS = {
    "rgb": ("reader", {"layout": "NCTHW", **COLOUR}, [ncthw(RGB)]),
    "bgr": ("reader", {"layout": "NTHWC", "channels": "bgr", **COLOUR}, [BGR]),
    "grey": ("reader", {"layout": "NCTHW", "channels": "Gray", **ONE}, [ncthw(LUMA - 0.4) * 4]),
    "grey3": (
        "reader",
        {"layout": "NTCHW", "channels": "grey3", **COLOUR},
        [ntchw((LUMA - MEAN) / STD)],
    ),
    "time first": (
        "time_first",
        {"layout": "TNCWH", "channels": "bgr", **COLOUR},
        [np.einsum("NTHWC->TNCWH", BGR)],
    ),
    "views": ("reader", {"layout": "NVCTHW", **COLOUR}, [ncthw(RGB)[:, None]]),
    "frames as the batch": (
        "frames_as_batch",
        {"layout": "(NT)CHW", **COLOUR},
        [ntchw(RGB).reshape(12, 3, 32, 40)],
    ),
    "frames as channels": (
        "reader",
        {"layout": "b (t c) h w", "channels": "bgr", **COLOUR},
        [ntchw(BGR).reshape(3, 12, 32, 40)],
    ),
    "pathways": (
        "reader",
        {"layout": "NCTHW", "pathways": [2, 1], **COLOUR},
        [ncthw(RGB[:, ::2]), ncthw(RGB)],
    ),
    "an argument a pathway": (
        "two_arguments",
        {"layout": "NTHWC", "pathways": [2, 1], "pathway_sampling": "linspace", **COLOUR},
        [RGB[:, [0, 3]], RGB],
    ),
}


def module_of(factory):
    return getattr(shaped_networks, factory)().eval()


def arguments_of(factory, inputs):
    tensors = [torch.tensor(np.ascontiguousarray(values)).float() for values in inputs]
    return (tensors,) if tensors[1:] and factory != "two_arguments" else tuple(tensors)


def describe(folder, factory, form, *, onnx_clips=None, free=True, **more):
    """With `onnx_clips`, the source is an ONNX file that was traced on that many."""
    source = {"factory": f"{shaped_networks.__file__}:{factory}"}
    if onnx_clips:
        known = InputFormat(**form)
        examples = [np.zeros(shape) for shape in known.shapes(SHAPE, onnx_clips)]
        names = [f"x{n}" for n in range(len(examples))]
        torch.onnx.export(
            module_of(factory),
            arguments_of(factory, examples),
            folder / "user.onnx",
            dynamo=False,
            opset_version=17,
            input_names=names,
            dynamic_axes={name: {known.batch_axis: name} for name in names} if free else None,
        )
        source = {"onnx": "user.onnx"}
    return write_model(folder, source=source, input=form, **more)


def check_logits(model, expected, *, singly=False):
    """On the bundle's graph, and on the network that attacks take gradients through."""
    source = ModelSource(model)
    graph = source.bundle.files["model-fp32.onnx"]
    assert source.bundle.manifest.takes_one_clip == singly
    with OnnxRuntimeBackend(graph, source.bundle.card) as engine:
        np.testing.assert_allclose(engine.run(CLIPS), expected, atol=2e-4, rtol=1e-4)
    pixels = torch.tensor(CLIPS).float().requires_grad_()
    logits = source.crafting_network()(pixels)
    np.testing.assert_allclose(logits.detach(), expected, atol=2e-4, rtol=1e-4)
    assert torch.autograd.grad(logits[:, 1].sum(), pixels)[0].flatten(1).any(1).all()
    return source


@pytest.mark.parametrize("onnx_clips", [None, 2])
@pytest.mark.parametrize("name", FORMS)
def test_a_form_of_input(tmp_path, name, onnx_clips):
    factory, form, by_hand = FORMS[name]
    expected = module_of(factory)(*arguments_of(factory, by_hand)).detach().numpy()
    source = check_logits(describe(tmp_path, factory, form, onnx_clips=onnx_clips), expected)
    assert bool(source.bundle.card.grey) == name.startswith("grey")
    for ours, theirs in zip(model_inputs(CLIPS, source.model.input), by_hand, strict=True):
        assert ours.dtype == np.float32 and ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    if not onnx_clips:
        inputs = source.network.model_inputs(torch.tensor(CLIPS).float())
        assert all(values.is_contiguous() for values in inputs)


@pytest.mark.parametrize(
    ("factory", "name", "options", "singly"),
    [
        ("counts_in_python", "frames as the batch", {}, False),
        ("one_clip_only", "rgb", {}, True),
        ("one_clip_only", "rgb", {"onnx_clips": 1}, True),
        ("counts_in_python", "frames as the batch", {"onnx_clips": 2, "free": False}, False),
        ("reader", "pathways", {"onnx_clips": 1, "free": False}, False),
    ],
)
def test_a_fixed_batch_is_freed_or_runs_a_clip_at_a_time(tmp_path, factory, name, options, singly):
    _, form, by_hand = FORMS[name]
    expected = module_of("reader")([torch.tensor(v).float().reshape(3, -1) for v in by_hand])
    check_logits(describe(tmp_path, factory, form, **options), expected.detach(), singly=singly)


def by_frame():
    return module_of("by_frame")(torch.tensor(ntchw(CLIPS / 255)).float()).detach().numpy()


POOLS = {"mean": lambda z: z.mean(1), "max": lambda z: z.max(1), "last": lambda z: z[:, -1]}


@pytest.mark.parametrize("onnx_clips", [None, 2])
@pytest.mark.parametrize(
    ("factory", "over_time"),
    [
        ("by_frame", "max"),
        ("steps_last", None),
        ("steps_first", "last"),
        ("steps_in_the_batch", "last"),
        ("steps_outside_the_batch", "max"),
    ],
)
def test_logits_for_each_step(tmp_path, factory, over_time, onnx_clips):
    model = describe(tmp_path, factory, BY_FRAME, onnx_clips=onnx_clips, over_time=over_time)
    check_logits(model, POOLS[over_time or "mean"](by_frame()), singly="outside" in factory)


@pytest.mark.parametrize("onnx_clips", [None, 2])
def test_probabilities_for_each_step_are_pooled_as_they_come(tmp_path, onnx_clips):
    shares = torch.tensor(9 * by_frame()).softmax(2).numpy()
    model = describe(tmp_path, "step_softmax", BY_FRAME, onnx_clips=onnx_clips)
    check_logits(model, np.log(shares.mean(1)))


def test_one_score_for_each_step_needs_over_time(tmp_path):
    with pytest.raises(InputError, match=r"gives 4 numbers a clip.*'over_time: mean'"):
        _ = ModelSource(describe(tmp_path, "step_score", BY_FRAME)).network
    lead = np.diff(by_frame()).max(1)
    model = describe(tmp_path, "step_score", BY_FRAME, over_time="max")
    check_logits(model, np.hstack([0 * lead, lead]))


def test_as_many_steps_as_classes_are_never_guessed(tmp_path):
    with pytest.raises(InputError, match=r"1 x 2 x 2.*'class_axis: 1'.*'class_axis: 2'"):
        _ = ModelSource(describe(tmp_path, "two_steps", BY_FRAME)).network
    with pytest.raises(InputError, match="class_axis: the model gives 1 x 2 x 2"):
        _ = ModelSource(describe(tmp_path, "two_steps", BY_FRAME, class_axis=3)).network
    model = describe(tmp_path, "two_steps", BY_FRAME, class_axis=-1)
    check_logits(model, by_frame()[:, 2:].mean(1))


def test_two_steps_of_one_score_are_not_taken_for_two_classes(tmp_path):
    with pytest.raises(InputError, match=r"1 x 1 x 2.*'class_axis: 2' if they are classes"):
        _ = ModelSource(describe(tmp_path, "two_step_scores", BY_FRAME, over_time="max")).network
    lead = np.diff(by_frame())[:, 2:].max(1)
    model = describe(tmp_path, "two_step_scores", BY_FRAME, over_time="max", class_axis=1)
    check_logits(model, np.hstack([0 * lead, lead]))


def test_unlisted_classes_are_not_taken_for_steps(tmp_path):
    with pytest.raises(InputError, match="lists 2 names, but the model gives 1 x 400 x 2"):
        _ = ModelSource(describe(tmp_path, "many_classes", BY_FRAME)).network


def test_an_image_network_that_was_exported_for_one_picture(tmp_path):
    network = module_of("image_network")
    torch.onnx.export(network, (torch.zeros(1, 3, 32, 40),), tmp_path / "a.onnx", dynamo=False)
    frames = torch.tensor(ntchw(CLIPS / 255).reshape(12, 3, 32, 40)).float()
    model = write_model(tmp_path, source={"onnx": "a.onnx"}, input={"layout": "(NT)CHW"})
    check_logits(model, network(frames).detach().view(3, 4, 2).mean(1))


@pytest.mark.parametrize(
    ("exported", "described", "words"),
    [
        ("pathways", {"layout": "NCTHW"}, ["inputs ['x0', 'x1']", "'input.pathways'"]),
        ("pathways", {"layout": "NCTHW", "pathways": [1, 2]}, ["N x 3 x 2 x 32 x 40 as 'x0'"]),
        ("grey", {"layout": "NCTHW"}, ["'channels: grey'"]),
        ("views", {"layout": "(NT)CHW"}, ["describe 4N x 3 x 32 x 40", "N x 1 x 3 x 4"]),
    ],
)
def test_a_file_that_takes_something_else(tmp_path, cli, exported, described, words):
    describe(tmp_path, *FORMS[exported][:2], onnx_clips=1)
    model = write_model(tmp_path, source={"onnx": "user.onnx"}, input=described)
    cli("export", model, "--out", tmp_path / "b").refused(*words)


@pytest.mark.parametrize(
    ("form", "words"),
    [
        ({"layout": "NCHW"}, "write (NT)CHW"),
        ({"layout": "NCTTHW"}, "isn't a layout"),
        ({"layout": "(NTCHW"}, "isn't a layout"),
        ({"layout": "NVVCTHW"}, "isn't a layout"),
        ({"layout": "NCTHW", "channels": "grey", **COLOUR}, "'channels: grey3'"),
        ({"layout": "NCTHW", "pathways": [0, 1]}, "such as [4, 1]"),
        ({"layout": "NCTHW", "pathways": []}, "such as [4, 1]"),
        ({"layout": "NCTHW", "pathway_sampling": "linspace"}, "needs 'pathways'"),
    ],
)
def test_an_input_section_that_makes_no_sense(tmp_path, cli, form, words):
    cli("export", describe(tmp_path, "reader", form), "--out", tmp_path / "b").refused(words)


def test_linspace_picks_the_frames_that_pytorch_does():
    for frames in range(8, 130):
        form = InputFormat(layout="NCTHW", pathways=(2, 4, 5, 8), pathway_sampling="linspace")
        theirs = [torch.linspace(0, frames - 1, frames // n).long().tolist() for n in form.pathways]
        assert form.frames_of_pathways(frames) == theirs


def test_every_bundle_takes_rgb_clips(tmp_path):
    graph = ModelSource(describe(tmp_path, *FORMS["grey"][:2])).bundle.files["model-fp32.onnx"]
    (clips,) = onnx.load_from_string(graph).graph.input
    assert [dim.dim_value for dim in clips.type.tensor_type.shape.dim] == [0, 4, 32, 40, 3]
