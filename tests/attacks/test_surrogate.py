import numpy as np
import pytest

from cabinbench.attacks.bsc.comments import rasterise
from cabinbench.attacks.bsc.surrogate import Surrogate
from cabinbench.attacks.bsc.texts import ORDINARY_TEXTS
from cabinbench.core.model.clip_shape import ClipShape

COMMENTS = rasterise(ORDINARY_TEXTS, 9, ClipShape(frames=8, height=112, width=112), any_pace=True)


def random_layouts(rng, count):
    layouts = rng.integers(*COMMENTS.bounds, (count, 4, 5), endpoint=True)
    layouts[..., 0] = rng.integers(-5, 5, (count, 4))  # in view
    return layouts


def margins_of(layouts):
    """Each comment in the lower half takes one logit off."""
    return 4.0 - (layouts[..., 1] > 50).sum(1)


def fitted(known):
    surrogate = Surrogate(COMMENTS, 4)
    surrogate.add_answers(known, margins_of(known))
    return surrogate


@pytest.mark.parametrize("seed", range(3))
def test_it_repeats_its_answers_and_generalises_from_them(seed):
    rng = np.random.default_rng(seed)
    known, new = random_layouts(rng, 120), random_layouts(rng, 200)
    known_mean, known_deviation = fitted(known).predict(known)
    mean, deviation = fitted(known).predict(new)
    assert known_mean == pytest.approx(margins_of(known), abs=0.05)
    assert known_deviation.max() < deviation.min()
    assert np.corrcoef(mean, margins_of(new))[0, 1] > 0.7


@pytest.mark.parametrize("seed", range(3))
def test_it_chooses_the_lowest_mean_or_explores_layouts_that_differ(seed):
    rng = np.random.default_rng(seed)
    surrogate, new = fitted(random_layouts(rng, 60)), random_layouts(rng, 100)
    assert surrogate.choose(new, [0, 0, 0]) == surrogate.predict(new)[0].argsort()[:3].tolist()
    twins = np.concatenate([new, new])
    assert len({index % 100 for index in surrogate.choose(twins, [8] * 6)}) == 6


def test_the_same_layout_answered_many_times_can_be_fitted():
    known = random_layouts(np.random.default_rng(0), 2).repeat(60, axis=0)
    assert fitted(known).predict(known)[0] == pytest.approx(margins_of(known), abs=0.01)
