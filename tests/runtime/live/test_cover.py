"""A lens that is mostly covered is a fault, and a plain scene is none."""

from fractions import Fraction

import cv2
import numpy as np
import pytest

from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.video.playback import Frame
from cabinbench.runtime.live.health import FrameChecker
from tests.footage import only, picture, pictures, watched, write_frames


def is_covered(frame, fit="stretch"):
    checker = FrameChecker(ClipShape(frames=1, height=32, width=32, fit=fit))
    view = checker(Frame(Fraction(0), lambda: frame, frame.shape[1] / frame.shape[0]))
    return "covered" in view.faults


def cover(frame, share, rng):
    """Something shaded, of any colour and from any side, with the sensor's noise over all."""
    y, x = np.indices(frame.shape[:2]) / np.reshape(frame.shape[:2], (2, 1, 1))
    side, light = rng.choice(8) * np.pi / 4, rng.uniform(0, 2 * np.pi)
    depth = np.cos(side) * x + np.sin(side) * y
    shade = 1 + 0.1 * np.sin(6 * (np.cos(light) * x + np.sin(light) * y))
    thing = shade[..., None] * rng.uniform(10, 220, 3) * rng.choice([1, 0.15])
    mixed = np.where((depth <= np.quantile(depth, share))[..., None], thing, frame)
    noise = rng.normal(0, rng.uniform(0, 8), (*frame.shape[:2], 1))
    return (mixed + noise).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("fit", ["stretch", "crop"])
@pytest.mark.parametrize("size", [(64, 80), (180, 320)])
def test_three_quarters_covered_is_a_fault_and_a_third_is_not(size, fit):
    rng = np.random.default_rng(0)
    for index in range(30):
        scene = picture(100, index, *size)
        assert is_covered(cover(scene, rng.uniform(0.75, 1), rng), fit)
        assert not is_covered(cover(scene, 0.3, rng), fit)


def test_a_cover_counts_by_the_models_crop_too():
    scene = picture(100, 0, 180, 320)
    scene[:, 80:240] = 150
    assert (is_covered(scene, "crop"), is_covered(scene, "stretch")) == (True, False)


@pytest.mark.parametrize("black", [0, 16])
@pytest.mark.parametrize("bars", [((60, 60), (0, 0)), ((0, 0), (110, 110)), ((30, 30), (50, 50))])
def test_black_bars_are_no_cover_and_hide_none(bars, black):
    scene = picture(100, 0, 180 - sum(bars[0]), 320 - sum(bars[1]))
    covered = scene.copy()
    covered[:, : scene.shape[1] * 5 // 6] = 90
    found = [
        is_covered(np.pad(p, (*bars, (0, 0)), constant_values=black)) for p in (scene, covered)
    ]
    assert found == [False, True]


def test_plain_walls_with_people_before_them_are_no_cover():
    room = np.full((180, 320, 3), 190, np.uint8)
    room[130:], room[:130, 230:] = 120, 165
    for x in (70, 180):
        cv2.ellipse(room, (x, 110), (16, 45), 0, 0, 360, (60, 50, 90), -1)
        cv2.circle(room, (x, 52), 12, (150, 110, 90), -1)
    assert not is_covered(room)


@pytest.mark.parametrize(("side", "covered"), [(96, False), (64, True)])
def test_a_lit_middle_in_the_dark_is_a_cover_only_if_it_is_small(side, covered):
    dark = np.full((180, 180, 3), 25, np.uint8)
    middle = slice(90 - side // 2, 90 + side // 2)
    dark[middle, middle] = picture(100, 0, 180, 180)[middle, middle]
    assert is_covered(dark) == covered


@pytest.mark.parametrize("start", [0, 2])
def test_a_coat_over_most_of_the_lens_is_never_calm(cli, watcher, tmp_path, start):
    frames = np.array(pictures("cccc"))
    frames[25 * start :, :, :65] = 80, 80, 90
    video = write_frames(tmp_path / "v.mp4", frames, codec="libx264", pixel_format="yuv420p")
    events, _ = watched(watcher, video)
    assert only(events, "fault", "fault", "time") == [("covered", 2.2 if start else 1)]
    labels = dict(only(events, "verdict", "time", "label"))
    assert labels == {time: "calm" if time <= start else None for time in labels}
    assert cli("run", watcher, video, "--fast").status == (0 if start else 3)
