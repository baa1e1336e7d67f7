import shutil
import subprocess
from fractions import Fraction

import av
import numpy as np
import pytest
from av.video.reformatter import VideoReformatter

from cabinbench import workflows
from cabinbench.core.video.encoding import after_h264, write_h264
from cabinbench.core.video.playback import play
from cabinbench.core.video.reader import upright_rgb
from cabinbench.runtime.replay.h264 import through_h264
from cabinbench.runtime.replay.pictures import FrameTransform
from cabinbench.runtime.replay.playlist import Playlist, PlaylistItem
from cabinbench.runtime.sources import file_source
from tests.core.video.recordings import join, number_in, record
from tests.support import write_video

GREEN = np.array([40, 200, 60])
WEIGHTS = {601: (0.299, 0.114), 709: (0.2126, 0.0722), 2020: (0.2627, 0.0593)}


def flat(rgb, matrix, height=16, bits=8, **tags):
    """A frame of one colour, whose channels go from 0 to 1."""
    red, blue = WEIGHTS[matrix]
    luma = np.dot(rgb, [red, 1 - red - blue, blue])
    chroma = (rgb[2] - luma) / (1 - blue), (rgb[0] - luma) / (1 - red)
    levels = [16 + 219 * luma, *(128 + 112 * side for side in chroma)]
    frame = av.VideoFrame(16, height, "yuv420p" if bits == 8 else "yuv420p10le")
    for plane, level in zip(frame.planes, levels, strict=True):
        samples = np.frombuffer(plane, np.uint8 if bits == 8 else np.uint16)
        samples[:] = round(level * 2 ** (bits - 8))
    for name, value in tags.items():
        setattr(frame, name, value)
    return frame


def colour_of(frame):
    return upright_rgb(frame, VideoReformatter())[4, 4].astype(int)


@pytest.mark.parametrize(
    ("height", "tag", "matrix"),
    [(576, 2, 601), (578, 2, 709), (2160, 2, 709), (720, 6, 601), (720, 5, 601), (240, 1, 709)],
)
def test_the_matrix_is_the_tagged_one_or_goes_by_the_height(height, tag, matrix):
    found = colour_of(flat(GREEN / 255, matrix, height, colorspace=tag))
    assert np.abs(found - GREEN).max() <= 3


@pytest.mark.skipif(not shutil.which("gst-launch-1.0"), reason="needs GStreamer's programs")
@pytest.mark.parametrize("height", [576, 578, 2160])
def test_untagged_frames_look_as_gstreamer_shows_them(tmp_path, height):
    frame = flat(GREEN / 255, 601, height)
    (tmp_path / "in").write_bytes(frame.to_ndarray().tobytes())
    pipeline = (
        f"filesrc location=in blocksize={24 * height} ! "
        f"video/x-raw,format=I420,width=16,height={height},framerate=1/1 ! "
        "videoconvert ! video/x-raw,format=RGB ! filesink location=out"
    )
    subprocess.run(["gst-launch-1.0", "-q", *pipeline.split()], check=True, cwd=tmp_path)
    assert np.abs(colour_of(frame) - np.fromfile(tmp_path / "out", np.uint8)[:3]).max() <= 4


def as_pq(nits):
    power = (nits / 10_000) ** (2610 / 16384)
    return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)


def as_hlg(nits):
    scene = nits / 1000 * np.dot(nits / 1000, [0.2627, 0.678, 0.0593]) ** (-0.2 / 1.2)
    bright = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), bright)


@pytest.mark.parametrize(("curve", "tag"), [(as_pq, 16), (as_hlg, 18)])
def test_hdr_gives_back_the_colours_that_it_was_made_from(curve, tag):
    to_bt2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]]

    def shown(nits):
        return colour_of(flat(curve(nits), 2020, bits=10, colorspace=9, color_trc=tag))

    for colour in np.random.default_rng(0).integers(60, 225, (30, 3)):
        assert np.abs(shown(to_bt2020 @ (203 * (colour / 255) ** 2.4)) - colour).max() <= 5
    highlights = [shown(np.full(3, nits))[1] for nits in (160, 203, 400, 1000)]
    assert np.diff(highlights).min() > 0
    assert highlights[1] == pytest.approx(241, abs=2)


@pytest.mark.parametrize("height", [64, 720])
def test_what_is_encoded_keeps_its_colours(tmp_path, height):
    clip = np.full((12, height, 32, 3), GREEN, np.uint8)
    write_h264(tmp_path / "a.mp4", clip, fps=10)
    workflows.replay(
        write_video(tmp_path / "v.mkv", clip, range(0, 1200, 100)), to=tmp_path / "b.ts"
    )
    assert np.abs(after_h264(clip, crf=20) - GREEN).max() <= 3
    for path in (tmp_path / "a.mp4", tmp_path / "b.ts"):
        assert np.abs(next(play(path)).picture() - GREEN).max() <= 3
        with av.open(path) as container:
            frame = next(container.decode(video=0))
        assert np.abs(frame.to_ndarray(format="rgb24") - GREEN).max() <= 3
        assert (frame.colorspace, frame.color_primaries, frame.color_trc) == (6, 6, 6)


@pytest.mark.parametrize(("suffix", "crf"), [("mkv", None), ("mp4", 1), ("ts", 1), ("ts", None)])
def test_pixels_that_are_not_square_are_replayed_as_they_are(tmp_path, suffix, crf):
    source = record(tmp_path / "a.mp4", range(340, 345), size=(64, 64), pixel=Fraction(12, 11))
    workflows.replay(source, to=tmp_path / f"b.{suffix}", crf=crf)
    for before, after in zip(play(source), play(tmp_path / f"b.{suffix}"), strict=True):
        assert (after.time, after.pixel_aspect) == (before.time, Fraction(12, 11))
        assert np.abs(after.picture() - 1.0 * before.picture()).max() <= (4 if crf else 0)


def test_a_shape_that_only_the_container_gives_is_replayed_too(tmp_path):
    source = record(tmp_path / "a.mp4", range(5), pixel=Fraction(2))
    content = source.read_bytes()
    at = content.index(b"pasp") + 7
    source.write_bytes(content[:at] + b"\3" + content[at + 1 :])
    workflows.replay(source, to=tmp_path / "b.ts")
    assert next(play(tmp_path / "b.ts")).pixel_aspect == 3


def test_an_attack_and_a_receiver_are_told_the_shape_that_is_shown(tmp_path):
    narrow = record(tmp_path / "a.ts", [341] * 5, size=(40, 16), pixel=Fraction(2))
    source = join(tmp_path / "v.ts", narrow, record(tmp_path / "b.ts", [682] * 5))
    playlist, told = Playlist([PlaylistItem(file_source(str(source), None))]), []
    treatment = FrameTransform(lambda picture, time, aspect: told.append(aspect) or picture)
    frames = [f for _, f in through_h264(*treatment.start(playlist, even=True, steady=False), 1)]
    assert told == [frame.aspect for frame in frames] == [5] * 10
    assert [number_in(frame.picture()) for frame in frames] == [341] * 5 + [682] * 5
    assert {frame.picture().shape for frame in frames} == {(16, 40, 3)}
    form, _ = FrameTransform(size=(40, 16)).start(playlist, even=True, steady=False)
    assert form.aspect == 2.5
