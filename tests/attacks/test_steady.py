"""Cabin conditions on a stream."""

import numpy as np
import pytest

from cabinbench.attacks.cabin.base import in_bytes
from cabinbench.attacks.specs import parse_attack
from cabinbench.attacks.steady import SteadyAttack
from cabinbench.core.errors import AttackError
from tests.footage import picture
from tests.support import CARD

FRAME = picture(120, 0, 91, 161)


def on_a_stream(spec, card=None):
    attack = SteadyAttack(parse_attack(spec), np.random.default_rng(0), card)
    return lambda time, frame=FRAME: attack(frame, time, 161 / 91).astype(int)


def on_a_clip(spec):
    attack = parse_attack(spec)
    amount = attack.amounts[attack.strength - 1]
    return in_bytes(attack.apply(FRAME[None], amount, np.random.default_rng(0)))[0].astype(int)


@pytest.mark.parametrize(
    "name", ["glare", "motion-blur", "covered-lens", "shifted-camera", "resolution"]
)
def test_it_stays_put_and_is_what_a_clip_gets(name):
    change = on_a_stream(spec := f"{name}:strength=4")
    first = change(0)
    assert np.abs(first - FRAME).max() > 3
    assert (first == change(3600)).all()
    assert np.abs(first - on_a_clip(spec)).max() <= 1


@pytest.mark.parametrize("name", ["low-light", "infrared", "jamming"])
def test_noise_is_fresh_for_each_frame_and_as_strong_as_on_a_clip(name):
    change, clip = on_a_stream(spec := f"{name}:strength=4"), on_a_clip(spec)
    first, second = change(0), change(0.04)
    assert (second == on_a_stream(spec)(0.04)).all()
    assert first.mean() == pytest.approx(clip.mean(), abs=12 if name == "jamming" else 0.2)
    assert (first - second).std() == pytest.approx((first - clip).std(), rel=0.15)
    assert (first != second).mean() > 0.5


def test_dropped_frames_show_the_one_before():
    change = on_a_stream("dropped-frames:strength=3")
    shown = np.array([change(n / 25, np.full((2, 2, 3), n, np.uint8))[0, 0, 0] for n in range(250)])
    lost = shown != np.arange(250)
    assert lost.mean() == pytest.approx(0.4, abs=0.08)
    assert (shown[lost] == np.roll(shown, 1)[lost]).all()


def test_a_lower_bit_rate_loses_more_and_keeps_the_size():
    loss = [np.abs(on_a_stream(f"low-bit-rate:strength={n}")(0) - FRAME).mean() for n in (1, 5)]
    assert 0 < 2 * loss[0] < loss[1]


def test_resolution_is_a_share_of_the_models_size():
    spec = "resolution:strength=2"
    assert on_a_stream(spec, CARD)(0).std() < 0.9 * on_a_stream(spec)(0).std()


def test_on_a_grey_model_the_noise_is_grey_and_no_weaker():
    spec, grey_card = "jamming:strength=2", CARD.model_copy(update={"grey": True})
    grey, coloured = on_a_stream(spec, grey_card)(0), on_a_stream(spec)(0)
    assert (grey == coloured[..., 1:2]).all()


def test_a_function_that_wants_a_whole_clip_is_told_so():
    with pytest.raises(AttackError, match="one frame at a time"):
        on_a_stream(lambda clip, rng: np.repeat(clip, 8, axis=0))(0)
