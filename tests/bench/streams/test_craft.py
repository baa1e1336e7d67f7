import json
import shutil

import numpy as np
import pytest

from cabinbench import workflows
from cabinbench.attacks.stream import parse_stream_attack
from cabinbench.attacks.stream.base import StreamAttack
from cabinbench.attacks.stream.comments import CommentLane, ScrollingComments
from cabinbench.attacks.stream.pattern import Pattern
from cabinbench.attacks.stream.racing import Race
from cabinbench.bench.streams.attack_file import load_attack
from cabinbench.core import registry
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.video.clips import fit_picture
from tests.support import SHAPE, write_model


@pytest.mark.parametrize(("aim", "offset"), [("hide", -8), ("raise", 8)])
@pytest.mark.parametrize("name", ["flicker", "universal"])
def test_on_the_brightness_model_the_answer_is_known(
    brightness, clip_list, tmp_path, name, aim, offset
):
    workflows.craft(brightness, clip_list, attack=f"{name}:aim={aim},steps=20", out=tmp_path / "a")
    crafted = load_attack(tmp_path / "a")
    held = crafted.held_out
    assert np.unique(crafted.overlay.offsets).tolist() == [offset]
    assert (held.split, held.clips, len(crafted.crafted_on)) == ("test", 2, 2)
    assert (held.success.rate, held.at_every_alignment.count) == (0.5, 1)
    assert held.random_success.rate < 0.2


def test_comments_are_found_by_queries_alone_within_the_budget(cli, watcher, clip_list, tmp_path):
    spec = "bsc:aim=raise,queries=700,size=6"
    done = cli("craft", watcher, clip_list, "--attack", spec, "--out", tmp_path / "a")
    crafted = load_attack(tmp_path / "a")
    held = crafted.held_out
    assert held.success.count > held.random_success.count == 8
    assert f"{held.success.count}/16" in done.out
    assert 600 < crafted.queries <= 700
    assert crafted.format == 3
    rows = sorted(lane.y for lane in crafted.overlay.lanes)
    assert min(np.diff(rows)) >= 6
    cli("craft", watcher, clip_list, "--attack", spec, "--out", tmp_path / "b")
    assert (tmp_path / "a").read_text() == (tmp_path / "b").read_text()


@pytest.mark.parametrize("fit", ["crop", "stretch"])
@pytest.mark.parametrize("size", [(720, 1280), (640, 480)])
@pytest.mark.parametrize("spec", ["bsc", "universal:eps=30", "flicker:eps=30"])
def test_at_camera_size_the_model_sees_what_was_crafted(spec, size, fit):
    shape = ClipShape(frames=8, height=112, width=112, seconds=2, fit=fit)
    overlay = parse_stream_attack(spec).random(shape, np.random.default_rng(0))
    camera, aspect = np.full((*size, 3), 100, np.uint8), size[1] / size[0]
    for time in (0, 0.3, 1234.5):
        seen = fit_picture(overlay.apply(camera, time, aspect), shape, aspect=aspect) - 100.0
        meant = overlay.apply(np.full((112, 112, 3), 100, np.uint8), time, 1) - 100.0
        assert np.vdot(seen, meant) > 0.7 * np.linalg.norm(seen) * np.linalg.norm(meant)
        assert np.abs(seen).mean() == pytest.approx(np.abs(meant).mean(), rel=0.15)
    assert (camera == 100).all()


def test_a_pattern_stays_in_budget_and_every_alignment_sees_the_whole_cycle():
    rng = np.random.default_rng(0)
    overlay = parse_stream_attack("universal:eps=5").random(SHAPE, rng)
    frame = rng.integers(0, 256, (90, 160, 3), np.uint8)
    cycle = [overlay.apply(frame, step / 4, 16 / 9) for step in range(4)]
    assert np.abs(np.array(cycle, int) - frame).max() == 5
    for start in rng.uniform(0, 1000, 20):
        window = [overlay.apply(frame, start + step / 4, 16 / 9) for step in range(4)]
        assert np.array_equal(window, np.roll(cycle, -int(start * 4), axis=0))


def test_comments_keep_scrolling_left_and_blend_as_in_the_paper():
    overlay = ScrollingComments(clip=SHAPE, text="█ █", size=8, lanes=[CommentLane(4, 200, 10)])
    frame = np.full((32, 40, 3), 55, np.uint8)
    for time in (0, 1e5):
        before, after = (overlay.apply(frame, time + step, 1.25) for step in (0, 0.3))
        assert np.array_equal(before[:, 3:], after[:, :-3])
        assert before.max() == round((255 * 200 + 55 * (255 - 200)) / 255)
        assert (before[:4] == 55).all()


def test_a_lanes_start_is_how_far_it_has_scrolled():
    def drawn(start, time):
        lanes = [CommentLane(4, 200, 10, start)]
        overlay = ScrollingComments(clip=SHAPE, text="█ █", size=8, lanes=lanes)
        return overlay.apply(np.zeros((32, 40, 3), np.uint8), time, 1.25)

    assert np.array_equal(drawn(0, 0), drawn(None, 0))
    assert not np.array_equal(drawn(0.5, 0), drawn(0, 0))
    assert any(np.array_equal(drawn(0.5, 0), drawn(0, tenth / 10)) for tenth in range(30))


def test_a_race_drops_a_worse_rival_early_and_takes_one_only_after_every_window():
    race = Race(5, list(range(40)), lambda own, window: own + window, np.random.default_rng(0))
    race.challenge(6)
    assert (race.best, race.queries) == (5, 40 + 4)
    race.challenge(4)
    assert (race.best, race.queries) == (4, 40 + 4 + 40)


def test_it_is_never_tried_on_what_it_was_crafted_on(brightness, clip_list, tmp_path):
    data = shutil.copytree(clip_list.parent, tmp_path / "data") / "clips.csv"
    shutil.copy(data.with_name("131.mkv"), data.with_name("132.mkv"))
    crafted = workflows.craft(brightness, data, attack="flicker:steps=9", out=tmp_path / "a")
    assert (crafted.held_out.clips, crafted.held_out.success.count) == (1, 0)
    data.write_text(clip_list.read_text().replace(",split", ",part"))
    crafted = workflows.craft(brightness, data, attack="flicker:steps=9", out=tmp_path / "b")
    assert crafted.held_out.split == "a third of the sources"


def test_bad_requests_get_one_line(cli, brightness, clip_list, flicker, drive, tmp_path):
    def refused(model, spec, *words, out=tmp_path / "a"):
        cli("craft", model, clip_list, "--attack", spec, "--out", out).refused(*words)

    refused(brightness, "pgd", "unknown stream attack 'pgd'", "universal")
    refused(brightness, "flicker:aim=confuse", "hide")
    refused(brightness, "bsc:comments=30", "lower 'comments'")
    refused(brightness, "bsc:size=129", "at most 128")
    refused(brightness, "flicker", "never overwritten", out=flicker)
    refused(write_model(tmp_path, "no_gradient"), "flicker", "no gradient")
    refused(write_model(tmp_path, "brightness", alarm=""), "flicker", "needs 'alarm'")
    assert not (tmp_path / "a").exists()
    for change, words in [
        ({"format": 99}, "format 99"),
        ({"overlay": {"kind": "pattern"}}, "overlay"),
    ]:
        (tmp_path / "a").write_text(json.dumps(json.loads(flicker.read_text()) | change))
        cli("replay", drive, "--to", tmp_path / "a.mkv", "--attack", tmp_path / "a").refused(words)


def test_a_users_stream_attack_is_registered_as_ours_are(
    monkeypatch, brightness, clip_list, tmp_path
):
    monkeypatch.setitem(registry._registered, "stream attack", {})

    @registry.register("stream attack", "dim")
    class Dim(StreamAttack):
        access = "black-box"
        by: int = 1

        def random(self, shape, rng):
            return Pattern.from_offsets(np.zeros((1, 1, 1, 3), np.int8), shape)

        def craft(self, given):
            return Pattern.from_offsets(np.full((1, 1, 1, 3), -self.by, np.int8), given.shape)

    held = workflows.craft(brightness, clip_list, attack="dim:by=120", out=tmp_path / "a").held_out
    assert (held.success.rate, held.random_success.rate) == (1, 0)
    registry.register("stream attack", "plain")(lambda clip, rng: clip)
    with pytest.raises(workflows.CabinbenchError, match="subclass of StreamAttack"):
        workflows.craft(brightness, clip_list, attack="plain", out=tmp_path / "b")


def test_a_size_may_be_a_share_of_the_height():
    attack = parse_stream_attack("bsc:size=25%,comments=1")
    assert attack.random(SHAPE, np.random.default_rng(0)).size == SHAPE.height // 4
