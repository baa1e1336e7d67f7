"""`source.loader`: a right description passes, and a wrong one is told which key to change."""

import re
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml

from cabinbench.core.errors import InputError
from cabinbench.core.loader import check_loader
from cabinbench.core.model.description import load_description
from tests.core.team_loader import IMAGENET
from tests.support import ROOT, write_model, write_video

CLIP = {"frames": 4, "height": 32, "width": 32, "seconds": 2.0, "fit": "stretch"}
INPUT = {"layout": "NCTHW", "mean": list(IMAGENET[0]), "std": list(IMAGENET[1])}
GREY = {"channels": "grey", "mean": 0.5, "std": 0.25}
AS_GREY = "colour=grey, normalisation=(0.5, 0.25)"
SLOW_FAST = "then=lambda clip: [clip[:, ::2], clip]"


def write_scene(path, frames=50, **more):
    """A coloured scene with fine detail, which drifts, as H.264."""
    rng = np.random.default_rng(0)
    scene = sum(
        cv2.resize(rng.uniform(0, share, (cells, cells * 2, 3)), (320, 160))
        for cells, share in ((4, 130), (16, 80), (60, 45))
    )
    pictures = [scene[n // 2 : n // 2 + 90, n : n + 160].astype(np.uint8) for n in range(frames)]
    times = range(0, 40 * frames, 40)
    return write_video(path, pictures, times, codec="libx264", pixel_format="yuv420p", **more)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_scene(tmp_path_factory.mktemp("scene") / "scene.mp4")


def describe(folder, loader, clip=None, input=None):
    (folder / "team.py").write_text(
        "from tests.core.team_loader import *\n\n"
        f"def clip_of(path):\n    return load(path, {loader})\n"
    )
    source = {"factory": "team.py:build", "loader": "team.py:clip_of"}
    keys = {"clip": CLIP | (clip or {}), "input": INPUT | (input or {})}
    return load_description(write_model(folder, source=source, **keys))


@pytest.mark.parametrize(
    ("loader", "clip", "input"),
    [
        ("", {}, {}),
        ("then=lambda clip: {'label': 1, 'pixel_values': clip[None]}", {}, {}),
        ("then=lambda clip: (clip.astype('float16'), 0)", {}, {}),
        ("colour=by_another_decoder", {}, {}),
        ("pick=lambda n: [20, 23, 26, 29]", {"seconds": None, "stride": 3}, {}),
        ("scale=letterbox", {"fit": "letterbox", "pad": 114}, {}),
        ("scale=like_torchvision", {"fit": "crop", "short_side": 40, "resize": "pil-bicubic"}, {}),
        (AS_GREY, {}, GREY),
        (SLOW_FAST, {}, {"pathways": [2, 1]}),
        ("then=lambda clip: clip[None, None]", {}, {"layout": "NVCTHW"}),
        ("axes=(0, 3, 1, 2)", {}, {"layout": "(NT)CHW"}),
        ("axes=(0, 3, 1, 2), then=lambda c: c.reshape(12, 32, 32)", {}, {"layout": "N(TC)HW"}),
    ],
)
def test_a_right_description_passes_in_silence(tmp_path, video, caplog, loader, clip, input):
    assert check_loader(describe(tmp_path, loader, clip, input), [video])
    assert not caplog.records


@pytest.mark.parametrize(
    ("loader", "clip"),
    [
        ("pick=lambda n: np.linspace(0, n - 1, 4).astype(int)", {}),
        ("pick=lambda n: range(0, 48, n // 4), colour=by_another_decoder", {}),
        ("pick=lambda n: [0, 3, 6, 9]", {"seconds": None, "stride": 3}),
        ("pick=lambda n: [0, 6, 12, 18]", {"seconds": 1.0}),
        ("pick=lambda n: [0, 20, 40, 49]", {"seconds": None, "stride": 20}),
    ],
)
def test_other_frames_at_the_same_pace_get_a_warning(tmp_path, video, caplog, loader, clip):
    assert check_loader(describe(tmp_path, loader, clip), [video])
    assert "the pixels agree, but it takes 4 frames from 0 to" in caplog.text


WRONG = [
    ("colour=lambda f: f", {}, "channel order; write 'input.channels: bgr'$"),
    ("normalisation=(0.45, 0.225)", {}, "'input.mean: 0.45' and 'input.std: 0.225'$"),
    (
        "normalisation=(0, 1 / 255)",
        {},
        "scale of 0-255; write 'input.mean: 0' and 'input.std: 0.0039",
    ),
    ("normalisation=((0.3, 0.4, 0.6), 0.3)", {}, r"normalisation; write 'input.mean: \[0.3"),
    ("colour=lambda f: np.dstack([grey(f)] * 3)", {}, "write 'input.channels: grey3'$"),
    ("axes=(3, 0, 2, 1)", {}, "axes; write 'input.layout: NCTWH'$"),
    ("axes=(0, 3, 1, 2)", {}, "gives 4 x 3 x 32 x 32, .* 'input.layout: NTCHW'"),
    ("pick=lambda n: range(8)", {}, "write 'clip.frames: 8'"),
    (AS_GREY, {}, "write 'input.channels: grey'"),
    (SLOW_FAST, {}, r"write 'input.pathways: \[2, 1\]'"),
    ("then=lambda c: [c[:, [0, 3]], c]", {"pathways": [2, 1]}, "pathway_sampling: linspace'$"),
    ("scale=cropping(32)", {}, "fitted; write 'clip.fit: crop'$"),
    ("scale=cropping(37)", {}, "write 'clip.fit: crop' and 'clip.short_side: 37'$"),
    ("scale=letterbox", {}, "write 'clip.fit: letterbox' and 'clip.pad: 114'$"),
    ("scale=lambda f: cv2.resize(f, (32, 32))", {}, "resize; write 'clip.resize: bilinear'$"),
    ("scale=like_torchvision", {}, "'clip.short_side: 40' and 'clip.resize: pil-bicubic'$"),
    ("pick=lambda n: [0, 5, 10, 15], scale=cropping(32)", {}, "stride: 5' and 'clip.fit: crop'$"),
    ("pick=lambda n: [3, 5, 7, 9]", {}, "frames; remove clip.seconds and write 'clip.stride: 2'$"),
    ("scale=cropping(36), colour=grey, normalisation=(0, 1)", GREY, "short_side: 36"),
    (
        "pick=lambda n: range(4), scale=cropping(36), colour=lambda f: f, normalisation=(0, 1)",
        {},
        "order, the normalisation, the choice of frames and how the frame is fitted;",
    ),
]


@pytest.mark.parametrize(("loader", "input", "said"), WRONG)
def test_a_mismatch_names_the_keys_that_mend_it(tmp_path, video, loader, input, said):
    with pytest.raises(InputError, match=said) as refusal:
        check_loader(describe(tmp_path, loader, input=input), [video])
    mended = {"clip": {}, "input": dict(input)}
    for section, key, value in re.findall(r"'(clip|input)\.(\w+): (.*?)'", str(refusal.value)):
        mended[section][key] = yaml.safe_load(value)
    if "remove clip.seconds" in str(refusal.value):
        mended["clip"]["seconds"] = None
    if "gives" not in str(refusal.value):  # a shape's mend may uncover another mismatch
        assert check_loader(describe(tmp_path, loader, **mended), [video])


@pytest.mark.parametrize(
    ("loader", "said"),
    [
        ("then=lambda clip: clip[..., ::-1]", "no value of the keys .* such as a flip"),
        (
            "then=lambda clip: clip + np.random.default_rng().random() + 1",
            "turn its augmentation off",
        ),
        ("then=lambda clip: None", "returned NoneType"),
        ("then=lambda clip: clip * np.nan", "NaN"),
        ("then=lambda clip: np.stack([clip] * 3)", "one clip and one view"),
        ("then=lambda clip: 1 / 0", r"scene.mp4 raised ZeroDivisionError.*team.py, line 4"),
    ],
)
def test_a_loader_that_no_key_describes_is_refused(tmp_path, video, loader, said):
    with pytest.raises(InputError, match=said):
        check_loader(describe(tmp_path, loader), [video])


def test_a_decoder_that_ignores_a_rotation_tag_is_no_mismatch(tmp_path, caplog):
    turned = write_scene(tmp_path / "turned.mp4", 12, rotation=90)
    loader = "colour=lambda f: np.ascontiguousarray(np.rot90(f, -1)[..., ::-1])"
    assert check_loader(describe(tmp_path, loader, {"fit": "crop"}), [turned]) is True
    assert "tagged to be shown turned" in caplog.text


def test_a_decoder_that_takes_hd_for_bt601_is_no_mismatch(tmp_path, caplog):
    bars = np.uint8([[255, 0, 0], [0, 255, 0], [255, 0, 255], [0, 255, 255]]).repeat(16, 0)
    frames = [np.tile(np.roll(bars, 2 * n, 0), (600, 1, 1)) for n in range(4)]
    tall = write_video(tmp_path / "tall.mkv", frames, range(0, 160, 40), pixel_format="yuv420p")
    assert check_loader(describe(tmp_path, ""), [tall])
    assert "BT.601 for BT.709" in caplog.text
    with pytest.raises(InputError, match=r"write 'input\.channels: bgr'$"):
        check_loader(describe(tmp_path, "colour=lambda f: f"), [tall])


def test_it_says_when_nothing_was_compared(tmp_path, caplog):
    (tmp_path / "broken.mp4").write_text("no video")
    assert not check_loader(describe(tmp_path, ""), [tmp_path / "broken.mp4", Path("a.mp4#1")])
    assert "compared on no video" in caplog.text


def test_the_manuals_loader_passes_with_the_keys_that_describe_it(tmp_path, video):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/same-pixels.md").read_text(), re.S)
    (tmp_path / "data.py").write_text(code)
    clip = {"frames": 8, "height": 112, "width": 112, "fit": "stretch", "resize": "bilinear"}
    form = {"layout": "NCTHW", "channels": "bgr", "mean": 0.45, "std": 0.225}
    source = {"factory": "data.py:load_clip", "loader": "data.py:load_clip"}
    model = write_model(tmp_path, clip=clip, input=form, source=source)
    assert check_loader(load_description(model), [video])


@pytest.mark.large
@pytest.mark.parametrize(
    "command",
    [
        "predict MODEL VIDEO",
        "run MODEL VIDEO --fast",
        "evaluate MODEL DATA --out OUT",
        "export MODEL --out OUT --precision int8 --calibration DATA",
        "craft MODEL DATA --attack flicker --out OUT",
        "bench MODEL --data DATA --out OUT",
        "layers MODEL --data DATA --out OUT",
        "train DATA --from MODEL --out OUT",
        "round-trip MODEL VIDEO --events EVENTS --out OUT",
    ],
)
def test_every_command_with_clips_stops_at_a_mismatch(tmp_path, cli, clip_list, command):
    (tmp_path / "events.csv").write_text("start,end\n0.5,1\n")
    model = describe(tmp_path, "normalisation=(0, 1)").path
    names = {"MODEL": model, "DATA": clip_list, "VIDEO": clip_list.with_name("170.mkv")}
    names |= {"OUT": tmp_path / "out.json", "EVENTS": tmp_path / "events.csv"}
    done = cli(*(names.get(word, word) for word in command.split()))
    done.refused("source.loader", "the normalisation", "input.mean")
