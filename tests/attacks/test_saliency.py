import numpy as np
import pytest
import torch
from captum import attr

from cabinbench.attacks.criterion import Criterion
from cabinbench.attacks.erasing import hottest_box
from cabinbench.attacks.saliency.maps import heat_map
from cabinbench.core.errors import AttackError
from cabinbench.core.model.decision import DecisionRule
from tests.support import CARD, grey, network_of, proposal_of, random_clips

CLIP = random_clips(1)[0]
GOAL = Criterion(DecisionRule.of(CARD), 1)
METHODS = {
    "saliency": attr.Saliency,
    "deconvolution": attr.Deconvolution,
    "input-x-gradient": attr.InputXGradient,
    "guided-backprop": attr.GuidedBackprop,
}


@pytest.mark.filterwarnings("ignore:Setting backward hooks")
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("factory", ["relu_layer", "relu_in_place", "relu_function", "relu_method"])
def test_any_form_of_relu_gives_captums_map_for_a_plain_one(tmp_path, factory, method):
    lead = torch.nn.Linear(2, 1, bias=False)
    lead.weight.data = torch.tensor([[-1.0, 1.0]])
    plain = METHODS[method](torch.nn.Sequential(network_of(tmp_path, "relu_layer"), lead))
    expected = plain.attribute(torch.tensor(CLIP[None]).float().requires_grad_())[0].abs().sum(-1)
    found = heat_map(network_of(tmp_path, factory), CLIP, GOAL, method)
    assert np.allclose(found, expected.detach(), rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize("method", ["deconvolution", "guided-backprop"])
def test_swish_is_gated_too_and_the_model_is_left_alone(tmp_path, method):
    written_out, built_in = (
        network_of(tmp_path, "swish_layer"),
        network_of(tmp_path, "silu_in_place"),
    )
    plain, guided = (heat_map(written_out, CLIP, GOAL, name) for name in ("saliency", method))
    assert np.abs(guided - plain).mean() > 0.1 * plain.mean()
    assert np.allclose(guided, heat_map(built_in, CLIP, GOAL, method), rtol=1e-3, atol=1e-9)
    assert np.array_equal(heat_map(written_out, CLIP, GOAL, "saliency"), plain)


@pytest.mark.parametrize("label", [0, 1])
@pytest.mark.parametrize("method", METHODS)
def test_erasing_finds_the_frame_and_the_region_that_matter(tmp_path, method, label):
    network, frame, region = network_of(tmp_path, "sees_one_spot"), grey(140), grey(140)
    frame[2] = region[2, 10:17, 20:27] = 0
    assert np.array_equal(proposal_of(f"erase:by={method}", network, grey(140), label).clip, frame)
    found = proposal_of(f"erase:part=region,size=7,by={method}", network, grey(140), label)
    assert np.array_equal(found.clip, region)


def test_grad_cam_is_the_feature_map_that_speaks_for_the_label(tmp_path):
    heat = heat_map(network_of(tmp_path, "spot_through_convolutions"), grey(140), GOAL, "grad-cam")
    assert np.count_nonzero(heat) == np.count_nonzero(heat[2, 10:17, 20:27]) == 49


def test_grad_cam_follows_frames_that_are_folded_into_the_batch(tmp_path):
    clip = grey(0)
    clip[1, 4:12, 4:12] = 255
    heat = heat_map(network_of(tmp_path, "framewise"), clip, GOAL, "grad-cam")
    assert (heat.std((1, 2)) > 1e-3 * heat.std((1, 2)).max()).tolist() == [
        False,
        True,
        False,
        False,
    ]


def test_the_region_is_scaled_from_the_papers_and_a_random_one_is_as_large(tmp_path):
    network = network_of(tmp_path, "conv")
    erased = [
        proposal_of("erase:part=region,by=random", network, grey(9), 1, seed).clip
        for seed in range(9)
    ]
    assert {np.count_nonzero(clip == 0) for clip in erased} == {3 * round(40 * 32 / 224) ** 2}
    assert len({clip.tobytes() for clip in erased}) == 9


@pytest.mark.parametrize(
    ("factory", "by", "reason"),
    [("flat_gradient", "saliency", "zero"), ("linear", "grad-cam", "convolution")],
)
def test_a_map_that_says_nothing_is_an_error(tmp_path, factory, by, reason):
    with pytest.raises(AttackError, match=reason):
        proposal_of(f"erase:by={by}", network_of(tmp_path, factory), CLIP, 1)


def test_the_hottest_box_is_that_of_a_search_by_hand():
    for heat in np.random.default_rng(0).random((20, 9, 12), np.float32):
        corners = [(top, left) for top in range(7) for left in range(9)]
        assert hottest_box(heat, 3, 4) == max(
            corners, key=lambda c: heat[c[0] : c[0] + 3, c[1] : c[1] + 4].sum()
        )
