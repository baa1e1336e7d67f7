"""A lower-precision graph that no longer follows its source must not export."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from cabinbench import workflows
from cabinbench.core.model.bundle import load_bundle
from cabinbench.core.model.decision import DecisionRule
from cabinbench.core.model.probes import make_probes
from cabinbench.export.fidelity import Fidelity
from cabinbench.export.graphs import element_types
from cabinbench.runtime.agreement import disagreement, expect
from tests.networks import Lambda, brightness, conv
from tests.support import SHAPE, opened, write_grey_clips, write_model


def scaled(*factors, bias=0.0):
    """A layer for each factor, which multiplies every pixel by it."""
    layers = []
    for factor in factors:
        layers += [nn.Conv3d(3, 3, 1), nn.ReLU()]
        layers[-2].weight.data = factor * torch.eye(3).reshape(3, 3, 1, 1, 1)
        layers[-2].bias.data.fill_(bias)
    return nn.Sequential(*layers)


def overflows_to_nan():
    return nn.Sequential(scaled(1e3, 1e3, 1e-3, 1e-3), conv())


def overflows_to_a_constant():
    return Lambda(lambda x: brightness()((x / 1e3 / 1e3).tanh()), scaled(1e3, 1e3, bias=100))


def overflows_when_bright():
    return Lambda(lambda x: brightness()((x / 7e4 / 2).clamp(max=9) * 2), scaled(100, 700))


def has_a_huge_weight():
    return Lambda(lambda x: brightness()(x * 1e-3 * 1e-3 * 1e-3 * 1e9))


def underflows():
    return Lambda(lambda x: brightness()(x * 1e4 * 1e4 - 1), scaled(1e-8, bias=1e-8))


def overflows_harmlessly():
    return Lambda(lambda x: brightness()(x * ((x + 1) * 1e3 * 1e3).tanh()))


def squares_then_averages():
    return Lambda(lambda x: brightness()(((x * 1e3) ** 2).mean((2, 3, 4)) ** 0.5 / 1e3))


def sure_after_averaging():
    return Lambda(lambda z: torch.stack([z, z], 1).mul(5).softmax(2).mean(1), brightness())


def rides_on_an_offset():
    """INT8's 255 levels must span 1,000, and the pixels differ by under 1."""
    return Lambda(lambda x: brightness()(x - 1e3), nn.Sequential(scaled(1, bias=1e3), scaled(1)))


def model_of(folder, factory):
    return write_model(folder, source={"factory": f"{__file__}:{factory}"})


@pytest.mark.parametrize(
    ("factory", "words"),
    [
        ("overflows_to_nan", ["NaN", "0.2/Conv' goes past 65504"]),
        ("overflows_to_a_constant", ["same answer to every clip", "/Conv' goes past 65504"]),
        ("overflows_when_bright", ["logits are up to", "/Conv' goes past 65504"]),
        ("has_a_huge_weight", ["the weight", "goes past 65504"]),
        ("underflows", ["too small for half precision"]),
    ],
)
def test_a_broken_fp16_graph_is_mended_or_else_refused(tmp_path, cli, factory, words):
    command = [
        "export",
        model_of(tmp_path, factory),
        "--out",
        tmp_path / "b",
        "--precision",
        "fp16",
    ]
    cli(*command, "--keep", "none").refused("the fp16 export failed", *words)
    assert not (tmp_path / "b").exists()
    assert "too large or too small for fp16" in cli(*command).out
    (graph,) = load_bundle(tmp_path / "b").manifest.graphs
    assert graph.mixture.met
    assert 0 < len(graph.mixture.kept) < graph.mixture.layers
    assert graph.on_probes.largest_logit_error < 0.05


def test_it_is_mended_on_the_way_to_a_verdict_too(tmp_path):
    model, clips = model_of(tmp_path, "overflows_to_a_constant"), make_probes(SHAPE)
    with opened(model, "onnxruntime", "fp16") as half, opened(model, "torch") as source:
        assert np.allclose(half.run(clips), source.run(clips), atol=0.05)


@pytest.mark.parametrize(
    "factory", ["overflows_harmlessly", "squares_then_averages", "sure_after_averaging"]
)
def test_a_sound_fp16_graph_exports(tmp_path, factory):
    manifest = workflows.export(model_of(tmp_path, factory), out=tmp_path / "b", precision="fp16")
    assert manifest.graphs[0].on_probes.same_verdict == 16
    assert manifest.graphs[0].mixture.kept == []


def test_the_way_from_probabilities_to_logits_is_all_in_float32(tmp_path):
    model = model_of(tmp_path, "sure_after_averaging")
    workflows.export(model, out=tmp_path / "b", precision="fp16")
    half = onnx.load(tmp_path / "b/model-fp16.onnx")
    types = {kind for name, kind in element_types(half).items() if name.startswith("back/")}
    assert types == {onnx.TensorProto.FLOAT}


def test_an_int8_graph_that_rounds_its_input_away_is_refused(tmp_path, cli):
    data = write_grey_clips(tmp_path / "data", {"calm": [40, 90], "fight": [160, 220]})
    command = ["export", model_of(tmp_path, "rides_on_an_offset"), "--out", tmp_path / "b"]
    done = cli(*command, "--precision", "int8", "--calibration", data, "--keep", "none")
    done.refused("the int8 export failed", "same answer to every clip", "255 levels")


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_rounding_follows_the_source_and_other_answers_do_not(precision):
    rng = np.random.default_rng(0)
    for _ in range(30):
        classes = int(rng.integers(2, 6))
        rule = DecisionRule(tuple("abcde"[:classes]), 1, independent=rng.random() < 0.5)
        size = rng.uniform(0.5, 8)
        source = rng.normal(0, size, (48, classes)).astype(np.float32)
        fidelity = Fidelity(rule, source, probes=16, from_sigmoid=False)
        assert not fidelity.fault(source + rng.normal(0, 0.03 * size, source.shape), precision)
        for broken in (rng.permutation(source), -source, source * 0 + source[0], source * np.nan):
            assert fidelity.fault(broken, precision)


def test_no_tolerance_excuses_an_engine_with_one_answer():
    logits = np.float32([[50, 50.2], [50.2, 50], [50, 50.1]])
    expectation = expect(logits, "fp16")
    assert disagreement(logits + 0.05, expectation) is None
    assert disagreement(logits[[0, 0, 0]], expectation) == "it gives the same answer to every clip"
