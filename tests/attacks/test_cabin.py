import numpy as np
import pytest

from cabinbench.attacks.base import Sample
from cabinbench.attacks.specs import parse_attack
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.model.probes import moving_scene
from cabinbench.core.registry import all_names
from tests.support import grey, random_clips

SHAPE = ClipShape(frames=10, height=64, width=80)
SCENE = moving_scene(SHAPE, 1) // 2 + random_clips(1, shape=SHAPE)[0][..., :1] // 4


def under(name, strength, clip=SCENE, seed=0):
    condition = parse_attack(f"{name}:strength={strength}")
    return condition.perturb(Sample(clip, None, condition.random_source(seed, "a"))).clip


@pytest.mark.parametrize("name", all_names("condition"))
def test_each_strength_changes_more_than_the_last(name):
    changes = [np.square(under(name, n).astype(int) - SCENE).mean() for n in range(1, 6)]
    assert changes[0] > 0 and changes == sorted(set(changes))


@pytest.mark.parametrize("name", all_names("condition"))
@pytest.mark.parametrize("size", [(1, 2, 3), (3, 7, 5)])
def test_odd_shapes(name, size):
    clip = np.full((*size, 3), 99, np.uint8)
    assert under(name, 5, clip).shape == clip.shape


def test_low_light_darkens_by_the_gamma_and_adds_noise():
    dark = under("low-light", 3, grey(200, SHAPE))
    assert dark.mean() == pytest.approx(200 * 0.1 ** (1 / 2.2), abs=0.5)
    assert 1 < dark.std() < 4


def test_infrared_is_grey():
    assert not any(np.ptp(under("infrared", n), axis=-1).any() for n in range(1, 6))


def test_the_cover_hides_the_stated_share_of_every_frame():
    hidden = (under("covered-lens", 3, grey(200, SHAPE)) < 106).mean((1, 2, 3))
    assert hidden == pytest.approx(0.35, abs=0.01)


def test_a_dropped_frame_repeats_the_one_before():
    numbered = grey(0, SHAPE) + np.arange(10, dtype=np.uint8)[:, None, None, None]
    shown = under("dropped-frames", 3, numbered)[:, 0, 0, 0]
    assert len(set(shown)) == 6
    assert all(shown[t] in (t, shown[t - 1]) for t in range(1, 10))


def test_jamming_is_one_burst():
    frames = np.flatnonzero((under("jamming", 4) != SCENE).any((1, 2, 3)))
    assert frames.tolist() == list(range(frames[0], frames[0] + 5))


@pytest.mark.parametrize("name", ["motion-blur", "shifted-camera", "resolution"])
def test_moving_pixels_about_leaves_a_flat_frame_flat(name):
    assert (under(name, 4, grey(77, SHAPE)) == 77).all()
