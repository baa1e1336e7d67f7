import numpy as np
import pytest
import torch

from cabinbench.attacks.budget import length_of_change
from cabinbench.attacks.loss import smooth_margin
from cabinbench.attacks.white_box.descent import checking_periods
from cabinbench.core.errors import AttackError
from cabinbench.core.model.decision import DecisionRule
from cabinbench.models.accelerate.quick_network import quick_copy
from tests import networks
from tests.support import SHAPE, grey, network_of, proposal_of, random_clips

CLIP = random_clips(1)[0]


def propose(spec, network, clip=CLIP, label=1, seed=0):
    return proposal_of(spec, network, clip, label, seed).clip


def margin(network, clip, label=1):
    logits = network(torch.tensor(clip[None]).float())[0].numpy()
    return DecisionRule.of(network.card).margin(logits, label)


@pytest.mark.parametrize("label", [0, 1])
@pytest.mark.parametrize("spec", ["fgsm:eps=8", "pgd:eps=8", "fgsm:eps=8.9", "apgd:steps=5"])
def test_on_a_linear_model_the_answer_is_the_sign_of_the_weights(tmp_path, spec, label):
    form = {"layout": "NTHWC", "mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.4]}
    weight = networks.linear()[1].weight.detach().numpy()
    direction = np.sign(weight[1 - label] - weight[label]).reshape(CLIP.shape)
    attacked = propose(spec, network_of(tmp_path, "linear", input=form), label=label)
    assert np.array_equal(attacked, np.clip(CLIP + 8 * direction, 0, 255))


def test_fgsm_follows_cross_entropy_on_three_classes(tmp_path):
    network = network_of(tmp_path, "three_classes", labels=["calm", "fight", "asleep"])
    pixels = torch.tensor(CLIP[None]).float().requires_grad_()
    torch.nn.functional.cross_entropy(network(pixels), torch.tensor([1])).backward()
    expected = (pixels + 4 * pixels.grad.sign()).clamp(0, 255)[0].detach().numpy()
    assert np.array_equal(propose("fgsm:eps=4", network), expected)


@pytest.mark.parametrize("name", ["noise", "fgsm", "pgd", "apgd"])
def test_no_pixel_leaves_the_budget(tmp_path, name):
    network = network_of(tmp_path, "conv")
    for seed, eps in enumerate([0, 1, 2, 7, 40, 255]):
        attacked = propose(f"{name}:eps={eps}{',steps=5' * (name == 'apgd')}", network, seed=seed)
        assert attacked.dtype == np.uint8
        assert np.abs(attacked.astype(int) - CLIP).max() == eps


def test_pgd_beats_fgsm_which_beats_noise(tmp_path):
    network = network_of(tmp_path, "conv")
    for eps in (1, 8):
        specs = (f"{name}:eps={eps}" for name in ("pgd", "fgsm", "noise"))
        pgd, fgsm, noise = (margin(network, propose(spec, network)) for spec in specs)
        assert pgd < fgsm < noise


@pytest.mark.parametrize(
    "factory", ["shifted", "saturated_softmax", "averaged_softmax", "saturated_sigmoid"]
)
def test_the_head_does_not_weaken_the_attack(tmp_path, factory):
    plain = propose("fgsm", network_of(tmp_path, "conv"))
    assert (propose("fgsm", network_of(tmp_path, factory)) == plain).mean() > 0.999


@pytest.mark.parametrize(
    ("factory", "reason"),
    [("flat_gradient", "zero"), ("no_gradient", "no gradient"), ("nan_gradient", "NaN")],
)
@pytest.mark.parametrize("spec", ["fgsm", "pgd", "apgd", "cw", "pgd:norm=l2"])
def test_a_broken_gradient_is_an_error_and_not_robustness(tmp_path, spec, factory, reason):
    with pytest.raises(AttackError, match=reason):
        propose(spec, network_of(tmp_path, factory), grey(140))


def test_a_gradient_that_explains_little_is_not_robustness(tmp_path):
    with pytest.raises(AttackError, match="explains little"):
        propose("pgd:eps=1", network_of(tmp_path, "mostly_detached"), grey(200))


def test_a_false_alarm_is_tried_before_a_harmless_class(tmp_path):
    network = network_of(tmp_path, "nearest_class_is_harmless", labels=["calm", "fight", "asleep"])
    assert np.array_equal(propose("pgd:eps=8", network, grey(128), label=0), grey(136))
    assert np.array_equal(propose("pgd:eps=4", network, grey(128), label=0), grey(124))


def test_the_model_is_attacked_in_eval_mode_and_left_untouched(tmp_path):
    network = network_of(tmp_path, "conv")
    before = network.fingerprint()
    assert np.array_equal(propose("pgd", network), propose("pgd", network))
    assert network.fingerprint() == before
    assert not any(layer.training for layer in network.modules())


@pytest.mark.parametrize("independent", [False, True])
@pytest.mark.parametrize("threshold", [None, 0.2, 0.8])
def test_the_loss_is_the_judges_margin_on_two_classes(threshold, independent):
    rule = DecisionRule(("calm", "fight"), 1, threshold, independent)
    for logits in np.random.default_rng(0).normal(0, 3, (20, 2)).astype(np.float32):
        for label in (0, 1):
            loss = float(smooth_margin(torch.tensor(logits), label, rule))
            # With a sigmoid each, "none" is a third verdict, and the loss is a soft maximum.
            judged = (rule.log_odds if independent else rule.margin)(logits, label)
            assert loss == pytest.approx(judged, abs=1e-5)


ALL = ["fgsm", "pgd:steps=5", "apgd:steps=5", "pgd:norm=l2,steps=5", "cw:steps=8,searches=3"]


def with_settings(spec, more):
    return f"{spec}{',' if ':' in spec else ':'}{more}"


def verdict_on(network, clip=CLIP):
    return int(network(torch.tensor(clip[None]).float()).argmax())


@pytest.mark.parametrize("spec", ["noise", "noise:norm=l2", "fgsm:norm=l2", *ALL])
def test_only_the_chosen_frames_change_and_the_budget_holds(tmp_path, spec):
    network, rng = network_of(tmp_path, "conv"), np.random.default_rng(0)
    is_l2 = "l2" in spec or "cw" in spec
    for frames in ([0], [2], [0, 1], [0, 2]):
        eps = float(rng.choice([1, 7.5, 90, 2000] if is_l2 else [1, 7.5, 90]))
        settings = f"eps={eps},frame={'+'.join(map(str, frames))}"
        attacked = propose(with_settings(spec, settings), network, label=verdict_on(network))
        assert np.array_equal(np.delete(attacked, frames, 0), np.delete(CLIP, frames, 0))
        size = (
            length_of_change(CLIP, attacked) if is_l2 else np.abs(attacked.astype(int) - CLIP).max()
        )
        assert 0 < size <= eps


@pytest.mark.parametrize("spec", ["fgsm:norm=l2", "pgd:norm=l2"])
def test_a_length_under_half_a_level_a_value_goes_on_the_steepest_ones(tmp_path, spec):
    weight = networks.linear()[1].weight.detach().numpy()
    slope = (weight[0] - weight[1]).reshape(CLIP.shape)
    network = network_of(tmp_path, "linear", input={"layout": "NTHWC"})
    change = propose(f"{spec},eps=20", network, grey(128)).astype(int) - 128
    assert np.count_nonzero(change) == 400
    best = np.sort(np.abs(slope).ravel())[-400:].sum()
    assert (change * slope).sum() == pytest.approx(best, rel=0.01)


@pytest.mark.parametrize("level", [129, 132, 150])
def test_carlini_wagner_finds_the_distance_to_the_line(tmp_path, level):
    network, shortest = network_of(tmp_path, "brightness"), (level - 128) * np.sqrt(CLIP.size)
    found = proposal_of("cw:eps=9999", network, grey(level), 1)
    assert found.fools_source
    assert shortest <= length_of_change(grey(level), found.clip) < 1.05 * shortest
    assert not proposal_of(f"cw:eps={0.98 * shortest}", network, grey(level), 1).fools_source


def test_carlini_wagner_goes_further_for_confidence_or_for_the_engine(tmp_path):
    network = network_of(tmp_path, "brightness")
    assert 117.5 < propose("cw:confidence=1,eps=9999", network, grey(132)).mean() <= 118
    harder = proposal_of("cw", network, grey(132), 1, fools_engine=lambda clip: clip.mean() < 126)
    assert 125 < harder.clip.mean() < 126


@pytest.mark.parametrize("factory", ["shifted", "one_logit", "softmax_layer"])
def test_carlini_wagner_ignores_a_shift_of_all_logits(tmp_path, factory):
    plain, other = network_of(tmp_path, "conv"), network_of(tmp_path, factory)
    found = [propose(ALL[-1], network, label=verdict_on(plain)) for network in (plain, other)]
    assert verdict_on(plain, found[1]) != verdict_on(plain)
    assert length_of_change(CLIP, found[1]) == pytest.approx(
        length_of_change(CLIP, found[0]), rel=0.05
    )


@pytest.mark.parametrize("spec", ALL)
def test_a_targeted_attack_passes_a_nearer_class(tmp_path, spec):
    network = network_of(tmp_path, "nearest_class_is_harmless", labels=["calm", "fight", "asleep"])
    for target, name in ((1, "Fight"), (2, "asleep")):
        attacked = propose(with_settings(spec, f"target={name}"), network, grey(128), label=0)
        assert verdict_on(network, attacked) == target


@pytest.mark.parametrize("factory", ["recurrent", "one_sigmoid"])
@pytest.mark.parametrize("spec", ALL)
def test_recurrent_and_one_output_models_are_fooled(tmp_path, spec, factory):
    network = network_of(tmp_path, factory)
    spec = "fgsm:eps=30" if spec == "fgsm" else with_settings(spec, "stop=fooled")
    assert proposal_of(spec, network, CLIP, verdict_on(network)).fools_source


def test_a_recurrent_model_runs_without_cudnn(tmp_path):
    for factory, enabled in (("recurrent", False), ("conv", True)):
        with network_of(tmp_path, factory).running():
            assert torch.backends.cudnn.enabled is enabled


@pytest.mark.parametrize("size", [(3, 3, 3), (1, 5, 9), (3, 9, 2)])
@pytest.mark.parametrize("spec", [*ALL, "pgd:frame=salient"])
def test_odd_clip_shapes(tmp_path, spec, size):
    shape = SHAPE.model_copy(update=dict(zip(("frames", "height", "width"), size, strict=True)))
    network, clip = network_of(tmp_path, "any_shape", clip=shape.model_dump()), grey(99, shape)
    label = verdict_on(network, clip)
    assert margin(network, propose(spec, network, clip, label), label) < margin(
        network, clip, label
    )


def test_it_stops_early_only_when_the_engine_agrees(tmp_path):
    """Its first step fools PyTorch, and going on moves every pixel by the whole budget."""
    network, spec = network_of(tmp_path, "brightness"), "pgd:stop=fooled"
    assert grey(121).mean() < proposal_of(spec, network, grey(129), 1).clip.mean() < 128
    unconvinced = proposal_of(spec, network, grey(129), 1, fools_engine=lambda clip: False)
    assert np.array_equal(unconvinced.clip, grey(121))


@pytest.mark.parametrize(("level", "restarts"), [(129, False), (200, True)])
def test_restarts_are_spent_only_on_a_clip_that_holds(tmp_path, level, restarts):
    network = network_of(tmp_path, "brightness")

    def passes_of(spec):
        calls = []
        with network.register_forward_hook(lambda *_: calls.append(1)):
            proposal_of(spec, network, grey(level), 1)
        return len(calls)

    passes_of("pgd")  # whatever is done only once for a network
    assert (passes_of("pgd:restarts=3") > passes_of("pgd")) == restarts


@pytest.mark.parametrize("spec", ["pgd:eps=40,steps=6", "apgd:eps=40,steps=6"])
def test_the_best_iterate_is_kept(tmp_path, spec):
    network, seen = network_of(tmp_path, "attention"), []
    label = verdict_on(network)
    with quick_copy(network).register_forward_hook(
        lambda _, x, z: seen.append((z[0, label] - z[0, 1 - label]).item())
    ):
        attacked = propose(spec, network, label=label)
    assert margin(network, attacked, label) == pytest.approx(min(seen[1:7]), abs=1e-4)


def test_apgd_checks_its_step_when_the_paper_does():
    assert np.cumsum(list(checking_periods(100))).tolist() == [22, 41, 57, 70, 80, 87, 93, 99, 100]


def test_the_most_salient_frame_is_the_one_that_matters(tmp_path):
    attacked = propose("pgd:frame=salient", network_of(tmp_path, "sees_one_spot"), grey(130))
    assert np.flatnonzero((attacked != 130).any((1, 2, 3))).tolist() == [2]
    assert (attacked[2, 10:17, 20:27] == 122).all()
