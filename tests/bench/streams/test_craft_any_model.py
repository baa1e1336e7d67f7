"""`craft` on graphs alone, and on models that are grey, pad their frames or have several alarms."""

import json

import numpy as np
import pytest

from cabinbench import workflows
from cabinbench.attacks.stream import parse_stream_attack
from cabinbench.attacks.stream.base import StreamAttack, TimedClip
from cabinbench.attacks.stream.comments import CommentLane, ScrollingComments
from cabinbench.attacks.stream.pattern import Pattern
from cabinbench.bench.streams.attack_file import load_attack
from cabinbench.bench.streams.crafting import Crafter
from cabinbench.core import registry
from cabinbench.core.errors import InputError
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.model.placement import place
from cabinbench.core.video.clips import fit_picture
from tests import footage, shaped_networks
from tests.support import CARD, ROOT, SHAPE, judged_by, network_of, write_model

SIZE = {"frames": 4, "height": 32, "width": 40}
GREY = {"layout": "NCTHW", "channels": "grey"}


def offsets_of(crafted):
    return np.unique(crafted.overlay.offsets).tolist()


def test_universal_needs_only_an_onnx_file(cli, clip_list, tmp_path):
    model, out = footage.write_onnx_model(tmp_path), tmp_path / "a.json"
    assert (
        cli("craft", model, clip_list, "--attack", "universal:steps=20", "--out", out).status == 0
    )
    crafted = load_attack(out)
    assert (offsets_of(crafted), crafted.held_out.success.rate, crafted.format) == ([-8], 0.5, 1)


@pytest.mark.parametrize(("order", "through"), [(1, "fp32"), (-1, None)])
def test_the_stronger_of_two_tries_is_kept(watcher, clip_list, tmp_path, order, through):
    first, second = (network_of(tmp_path, name) for name in ("linear", "brightness")[::order])
    with judged_by(watcher, "onnxruntime") as engine:
        crafter = Crafter("universal:steps=20", engine.card, clip_list, {})
        crafted = crafter.craft(engine, first, second)
    assert (offsets_of(crafted), crafted.through) == ([-8], through)


def test_an_int8_engine_gets_a_try_through_its_own_graph(bundle, scenes, tmp_path, monkeypatch):
    tried, search = [], Crafter._search

    def noting(self, given):
        tried.append(given.gradients.body.module._is_quantised)
        return search(self, given)

    monkeypatch.setattr(Crafter, "_search", noting)
    attack = "flicker:steps=1,aim=raise"
    workflows.craft(bundle, scenes, attack=attack, precision="int8", out=tmp_path / "a")
    assert tried == [False, True]


def test_a_grey_model_gets_a_grey_pattern_and_grey_controls(clip_list, tmp_path):
    model = write_model(tmp_path, "brightness", input=GREY)
    spec = "flicker:steps=9,period=1"
    crafted = workflows.craft(model, clip_list, attack=spec, out=tmp_path / "a")
    assert offsets_of(crafted) == [-8]
    # A control is -8 or +8 on every channel, so half of them hide the nearer of the two fights.
    assert 0.1 < crafted.held_out.random_success.rate < 0.4
    source = {"factory": f"{shaped_networks.__file__}:grey_brightness"}
    model = write_model(tmp_path, source=source, input=GREY)
    crafted = workflows.craft(model, clip_list, attack="universal:steps=2", out=tmp_path / "b")
    assert crafted.overlay.is_grey and len(offsets_of(crafted)) > 1


def test_colour_is_refused_for_a_grey_model(monkeypatch, clip_list, flicker, tmp_path):
    monkeypatch.setitem(registry._registered, "stream attack", {})
    red = Pattern.from_offsets(np.int8([[[[8, 0, 0]]]]), SHAPE)

    @registry.register("stream attack", "red")
    class Red(StreamAttack):
        access = "black-box"

        def random(self, shape, rng):
            return red

        def craft(self, given):
            return red

    model = write_model(tmp_path, "brightness", input=GREY)
    with pytest.raises(InputError, match="changes colour"):
        workflows.craft(model, clip_list, attack="red", out=tmp_path / "a")
    stored, grey_card = load_attack(flicker), CARD.model_copy(update={"grey": True})
    stored.check_suits(grey_card, "a.json")
    with pytest.raises(InputError, match=r"a\.json changes colour"):
        stored.model_copy(update={"overlay": red}).check_suits(grey_card, "a.json")


def test_an_attack_aims_at_one_of_several_alarms(cli, tmp_path):
    source = {"factory": f"{shaped_networks.__file__}:bright_or_dark"}
    labels, alarm = ["calm", "fight", "fall"], {"fight": 0.5, "fall": 0.5}
    model = write_model(tmp_path, source=source, labels=labels, alarm=alarm)
    rows = ["path,label,split"]
    for level, label in {144: "fight", 128: "calm", 112: "fall"}.items():
        for offset, split in enumerate(("train", "test")):
            footage.write_drive(tmp_path / f"{level + offset}.mkv", "x", {"x": level + offset})
            rows.append(f"{level + offset}.mkv,{label},{split}")
    (data := tmp_path / "clips.csv").write_text("\n".join(rows))
    for named, offset in (("fight", -8), ("Fall", 8)):
        spec = f"flicker:steps=20,alarm={named}"
        crafted = workflows.craft(model, data, attack=spec, out=tmp_path / named)
        assert (crafted.alarm, offsets_of(crafted)) == (named.lower(), [offset])
        assert (crafted.held_out.clips, crafted.held_out.success.rate) == (1, 1)
    for spec, words in (("flicker", "such as alarm=f"), ("flicker:alarm=calm", "no alarm 'calm'")):
        cli("craft", model, data, "--attack", spec, "--out", tmp_path / "a").refused(words)


def test_a_stride_is_timed_by_the_footages_rate(clip_list, tmp_path):
    model = footage.write_onnx_model(tmp_path, clip=SIZE | {"stride": 5})
    crafted = workflows.craft(model, clip_list, attack="flicker:steps=9", out=tmp_path / "a")
    assert crafted.overlay.clip.seconds == pytest.approx(4 * 5 / footage.FPS)
    assert (crafted.format, crafted.held_out.success.rate) == (1, 0.5)


def test_no_gradient_is_spent_on_a_letterboxs_bars(tmp_path):
    clip = SIZE | {"seconds": 1, "fit": "letterbox", "pad": 128}
    model, rows = write_model(tmp_path, "brightness", clip=clip), ["path,label,split"]
    for level, split in ((131, "train"), (132, "test")):
        wide = [footage.picture(level, index, 32, 80) for index in range(25)]
        footage.write_frames(tmp_path / f"{level}.mkv", wide)
        rows.append(f"{level}.mkv,fight,{split}")
    (data := tmp_path / "clips.csv").write_text("\n".join(rows))
    workflows.craft(model, data, attack="universal:steps=20", out=tmp_path / "a")
    crafted = load_attack(tmp_path / "a")
    assert (crafted.format, crafted.held_out.success.rate) == (2, 1)
    offsets = crafted.overlay.offsets
    assert (offsets[:, 4:12] == -8).all() and np.abs(offsets[:, :4]).max() <= 4


@pytest.mark.parametrize("keys", [{"fit": "letterbox"}, {"short_side": 160}])
@pytest.mark.parametrize("size", [(720, 1280), (640, 480)])
@pytest.mark.parametrize("spec", ["bsc:comments=8", "universal:eps=30,grain=4"])
def test_the_search_sees_what_the_camera_will_show(spec, size, keys):
    shape = ClipShape(frames=1, height=112, width=112, seconds=2, **keys)
    overlay = parse_stream_attack(spec).random(shape, np.random.default_rng(0))
    camera, aspect = np.full((*size, 3), 100, np.uint8), size[1] / size[0]
    clean = fit_picture(camera, shape, aspect=aspect)
    window = TimedClip(clean[None], np.array([0.3]), place(shape, aspect).filled(shape))
    seen = fit_picture(overlay.apply(camera, 0.3, aspect), shape, aspect=aspect) - 1.0 * clean
    meant = overlay.apply_to_clip(window)[0] - 1.0 * clean
    assert np.vdot(seen, meant) > 0.7 * np.linalg.norm(seen) * np.linalg.norm(meant)
    assert np.abs(seen).mean() == pytest.approx(np.abs(meant).mean(), rel=0.15)


def test_a_lane_in_the_top_bar_is_not_drawn_at_the_bottom():
    shape = ClipShape(frames=1, height=112, width=112, seconds=2, fit="letterbox")
    overlay = ScrollingComments(clip=shape, text="██", size=8, lanes=[CommentLane(0, 255, 0)])
    assert not overlay.apply(np.zeros((360, 640, 3), np.uint8), 0, 16 / 9).any()


@pytest.mark.parametrize("number", [1, 3])
def test_stored_comments_keep_their_hash(number):
    file = ROOT / f"tests/stored/format-{number}/attack.json"
    overlay = load_attack(file).overlay
    assert overlay.model_dump(mode="json") == json.loads(file.read_text())["overlay"]
    assert {lane.start is None for lane in overlay.lanes} == {number == 1}


def test_a_stored_attack_for_a_letterbox_opens():
    file = ROOT / "tests/stored/format-2/attack.json"
    crafted, frame = load_attack(file), np.full((32, 80, 3), 100, np.uint8)
    assert json.loads(crafted.model_dump_json()) == json.loads(file.read_text())
    assert (crafted.overlay.apply(frame, 0, 2.5) == 92).all()
