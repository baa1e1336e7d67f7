import numpy as np
import pytest

from cabinbench.attacks.bsc.comments import Placement, rasterise
from cabinbench.attacks.bsc.texts import PAPER_TEXT
from cabinbench.attacks.specs import parse_defence
from cabinbench.core.errors import InputError
from cabinbench.core.model.clip_shape import ClipShape
from tests.support import grey, network_of, proposal_of, random_clips

SHAPE = ClipShape(frames=2, height=112, width=112)


@pytest.mark.parametrize("name", ["lgs", "h264", "text-removal"])
@pytest.mark.parametrize("size", [(1, 3, 5), (3, 33, 47)])
def test_any_size_gives_the_same_new_clip_each_time(name, size):
    clip = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    before, defence = clip.copy(), parse_defence(name)
    first, second = defence(clip), defence(clip)
    assert (first.shape, first.dtype) == (clip.shape, np.uint8)
    assert np.array_equal(first, second) and np.array_equal(clip, before)
    assert not np.array_equal(first, clip)


@pytest.mark.parametrize("name", ["lgs", "h264", "text-removal"])
@pytest.mark.parametrize("level", [0, 130, 255])
def test_a_flat_frame_stays_as_it_is_up_to_its_border(name, level):
    assert np.abs(parse_defence(name)(grey(level)).astype(int) - level).max() <= 2 * (
        name == "h264"
    )


def test_smoothing_darkens_busy_blocks_by_their_gradient_and_spares_a_lone_edge():
    clip = grey(100, SHAPE)
    clip[:, 97:, 96::4] = clip[:, 97:, 97::4] = 200  # in the last block, which is off the grid
    clip[:, 60:90, 0:30:4] = clip[:, 60:90, 1:30:4] = 130
    clip[:, 20, 50] = 200
    smoothed = parse_defence("lgs")(clip)
    assert not smoothed[:, 100:, 98:110].any()
    assert smoothed[0, 70, 10, 0] == round(100 * (1 - 2.3 * 30 / np.hypot(100, 100)))
    assert np.array_equal(smoothed[:, :40], clip[:, :40])


def test_text_removal_restores_the_scene_and_spares_wide_bright_things():
    scene = grey(0, SHAPE) + np.arange(40, 152, dtype=np.uint8)[:, None]
    scene[:, 60:100, 30:80] = 250
    written = rasterise(PAPER_TEXT, 9, SHAPE).draw(
        scene, [Placement(-9, 5, 255), Placement(0, 30, 200)]
    )
    removal = parse_defence("text-removal")
    left, added = (np.abs(clip.astype(int) - scene).mean() for clip in (removal(written), written))
    assert left < 0.15 * added
    assert np.array_equal(removal(scene), scene)


def test_a_higher_crf_loses_more():
    clip = random_clips(1)[0][..., :1].repeat(3, -1)
    errors = [
        np.abs(parse_defence(f"h264:crf={crf}")(clip).astype(int) - clip).mean()
        for crf in (5, 25, 45)
    ]
    assert errors[0] < 2 < errors[1] < errors[2]


def test_the_gradient_is_taken_after_the_defence_and_passed_straight_back(tmp_path):
    def coarse(clip):
        return clip // 16 * 16

    network = network_of(tmp_path, "brightness")
    assert not proposal_of("pgd:eps=6", network, grey(150), 1, defence=coarse).fools_source
    assert proposal_of("pgd:eps=8", network, grey(130), 1, defence=coarse).fools_source
    assert not proposal_of("pgd:eps=12", network, grey(128 - 13), 0, defence=coarse).fools_source


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("lgz", "unknown defence 'lgz'; did you mean 'lgs'"),
        ("h264:crf=99", "to 51"),
        ("lgs:overlap=15", "less than"),
    ],
)
def test_a_bad_spec_is_explained(spec, cause):
    with pytest.raises(InputError, match=cause):
        parse_defence(spec)
