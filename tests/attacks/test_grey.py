"""On a grey model, attacks change the three channels alike, and a budget counts one."""

import math

import numpy as np
import pytest

from cabinbench.attacks.base import Proposal
from cabinbench.attacks.budget import BudgetedAttack
from cabinbench.attacks.grey import as_seen, threat_of
from cabinbench.attacks.specs import prepare_attack
from cabinbench.attacks.white_box.state import margin_gradient
from cabinbench.bench.evaluation.evaluator import Evaluator
from cabinbench.bench.evaluation.outcomes import CleanClip
from cabinbench.core.errors import InputError
from cabinbench.core.model.probes import moving_scene
from cabinbench.engines.engine import Engine
from cabinbench.models.torch_backend import TorchBackend
from tests import shaped_networks
from tests.support import CARD, SHAPE, FunctionEngine, grey, network_of, random_clips

GREY_CARD = CARD.model_copy(update={"grey": True})
PIXELS = 4 * 32 * 40
COLOURED = moving_scene(SHAPE, 6)  # in glare, so some channels are at the end of their range
INFRARED = moving_scene(SHAPE, 0)[..., 1:2].repeat(3, axis=-1)


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    source = {"factory": f"{shaped_networks.__file__}:grey_conv"}
    form = {"layout": "NCTHW", "channels": "grey"}
    return network_of(tmp_path_factory.mktemp("grey"), None, source=source, input=form)


def outcome_of(network, spec, clip):
    attack = prepare_attack(spec, network.card, for_reuse=False)
    with TorchBackend(network) as backend:
        engine = Engine(backend, network.card)
        sample = CleanClip("a", engine.rule.verdict(engine.logits(clip)), clip)
        return Evaluator([engine], load_network=lambda: network).attempt(engine, sample, attack)


def is_grey(clip):
    return (clip == clip[..., :1]).all()


class Signs(BudgetedAttack):
    access = "white-box"

    def perturb(self, sample):
        gradient = margin_gradient(sample, sample.clip)
        assert gradient.shape == sample.clip.shape and is_grey(gradient)
        return (sample.clip - 4 * np.sign(gradient)).clip(0, 255).astype(np.uint8)


def mirror(clip, rng):
    return clip[:, :, ::-1]


BUDGETED = ["fgsm", "pgd:steps=2", "apgd:steps=2", "noise", "square:queries=9", Signs]
BUDGETED += ["pgd:norm=l2,steps=2", "noise:norm=l2", "cw:steps=3,searches=1"]
OTHERS = ["erase:part=region", "bsc:size=6,queries=9", "patch:size=6,queries=5,colour=#404040"]
OTHERS += [f"{name}:strength=3" for name in ("low-light", "jamming", "low-bit-rate")] + [mirror]


@pytest.mark.parametrize("spec", [*BUDGETED, *OTHERS])
def test_infrared_footage_stays_grey(network, spec):
    outcome = outcome_of(network, spec, INFRARED)
    assert outcome.verdict.status in ("held", "fooled"), outcome.verdict.reason
    assert is_grey(outcome.proposal.clip) and (outcome.proposal.clip != INFRARED).any()
    change = outcome.proposal.clip[..., 0].astype(float) - INFRARED[..., 0]
    assert outcome.verdict.l2_change == pytest.approx(np.linalg.norm(change))


@pytest.mark.parametrize("spec", [*BUDGETED, *OTHERS])
def test_colour_footage_is_attacked_too(network, spec):
    outcome = outcome_of(network, spec, COLOURED)
    assert outcome.verdict.status in ("held", "fooled"), outcome.verdict.reason
    if spec in BUDGETED:
        attacked = outcome.proposal.clip
        inside = ((attacked > 0) & (attacked < 255)).all(-1)
        change = (attacked.astype(int) - COLOURED)[inside]
        assert change.any() and is_grey(change)


def test_a_saturated_colour_is_no_shield(network):
    yellow = grey(0) + np.uint8([255, 255, 0])
    attacked = outcome_of(network, "fgsm", yellow).proposal.clip.reshape(-1, 3)
    assert {(247, 247, 0), (255, 255, 8)} <= set(map(tuple, attacked.tolist()))


@pytest.mark.parametrize("spec", ["fgsm:norm=l2,eps=200", "noise:norm=l2,eps=200"])
def test_an_l2_budget_is_spent_on_one_channel(network, spec):
    assert 199 < outcome_of(network, spec, grey(200)).verdict.l2_change <= 200


def test_the_default_l2_budget_is_8_levels_a_pixel():
    attack = prepare_attack("pgd:norm=l2", GREY_CARD, for_reuse=False)
    assert attack.eps == round(8 * math.sqrt(PIXELS))


def test_the_judge_counts_one_channel():
    threat = threat_of(prepare_attack("pgd:norm=l2,eps=72", GREY_CARD, for_reuse=False), GREY_CARD)
    assert threat.violation(grey(100), Proposal(grey(101))) is None  # a length of 71.6
    assert "past eps 72" in threat.violation(grey(100), Proposal(grey(102)))


class Tint(BudgetedAttack):
    def perturb(self, sample):
        return tint(sample.clip, sample.rng)


def tint(clip, rng):
    clip[..., 0] -= clip[..., 0] > 0
    return clip


@pytest.mark.parametrize("clip", [INFRARED, grey(0) + np.uint8([200, 30, 30])])
@pytest.mark.parametrize("spec", [tint, Tint])
def test_a_users_attack_on_one_colour_is_rejected(network, spec, clip):
    verdict = outcome_of(network, spec, clip).verdict
    assert (verdict.status, "changes colour" in verdict.reason) == ("rejected", True)


def test_coloured_comments_are_refused():
    with pytest.raises(InputError, match="the model is grey"):
        prepare_attack("bsc:size=6,colour=red", GREY_CARD, for_reuse=False)
    in_red = prepare_attack("bsc:size=6,colour=red,queries=2", CARD, for_reuse=False)
    engine = Engine(FunctionEngine(lambda clip: -1), GREY_CARD)
    verdict = Evaluator([engine]).attempt(engine, CleanClip("a", 0, INFRARED), in_red).verdict
    assert verdict.status == "rejected"


def test_a_sensors_noise_keeps_its_strength(network):
    noisy = outcome_of(network, "low-light:strength=5", grey(200)).proposal.clip
    engine = Engine(FunctionEngine(lambda clip: -1), CARD)
    attack = prepare_attack("low-light:strength=5", CARD, for_reuse=False)
    in_colour = Evaluator([engine]).attempt(engine, CleanClip("a", 0, grey(200)), attack)
    assert noisy.std() == pytest.approx(in_colour.proposal.clip.std(), rel=0.05)


def test_a_level_on_each_channel_is_exactly_a_level_of_grey():
    for clip in random_clips(8) // 2:
        assert (as_seen(clip + 7, GREY_CARD) == as_seen(clip, GREY_CARD) + 7).all()
