import csv
import shutil
import subprocess
import tracemalloc
import wave
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from cabinbench.core.errors import InputError, UnreadableVideoError
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.tracks import split_track, with_track
from cabinbench.core.video.clips import fit_picture, pick_frames, read_clip
from cabinbench.core.video.containers import open_video
from cabinbench.core.video.encoding import write_lossless
from cabinbench.core.video.playback import play_excerpt
from cabinbench.core.video.reader import read_pictures, read_timeline
from cabinbench.core.video.timeline import Excerpt, Timeline
from tests.support import random_clips, write_video


def shape(frames, seconds=None, **more):
    return ClipShape(**{"frames": frames, "seconds": seconds, "height": 16, "width": 16} | more)


def numbered(count):
    return [np.full((16, 16, 3), index, np.uint8) for index in range(count)]


def numbers_in(clip):
    return clip[:, 0, 0, 0].tolist()


@pytest.mark.parametrize(
    ("count", "frames", "seconds", "picked"),
    [
        (100, 4, 2.0, [31, 43, 56, 68]),  # the middle 2 of 4 s
        (25, 4, 2.0, [3, 9, 15, 21]),  # shorter than asked: all of it
        (100, 2, None, [25, 75]),  # a frame is on screen from its own time on
        (2, 4, None, [0, 0, 1, 1]),
        (1, 3, 2.0, [0, 0, 0]),
    ],
)
def test_the_clip_rule(count, frames, seconds, picked):
    edges = [7 + Fraction(index, 25) for index in range(count + 1)]
    assert pick_frames(edges, shape(frames, seconds)) == picked


def test_a_variable_rate_goes_by_timestamps(tmp_path):
    video = write_video(tmp_path / "v.mkv", numbered(6), [500, 540, 580, 620, 1500, 2460])
    assert read_timeline(video).seconds == pytest.approx(2.0, abs=0.05)
    assert numbers_in(read_clip(video, shape(4))) == [3, 3, 4, 4]


def test_crop_cuts_the_centre_and_stretch_keeps_everything():
    picture = np.zeros((32, 64, 3), np.uint8)
    picture[:, 16:48] = 200
    assert (fit_picture(picture, shape(1), aspect=2) == 200).all()
    stretched = fit_picture(picture, shape(1, fit="stretch"), aspect=2)
    assert stretched[0, :, 0].tolist() == [0] * 4 + [200] * 8 + [0] * 4
    assert (fit_picture(picture, shape(1), aspect=1) == stretched).all()  # tall pixels


def test_area_averages_what_bilinear_skips():
    picture = np.zeros((64, 64, 3), np.uint8)
    picture[:, ::4] = 200
    assert (fit_picture(picture, shape(1), aspect=1) == 50).all()
    assert (fit_picture(picture, shape(1, resize="bilinear"), aspect=1) == 0).all()


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_a_turned_camera_comes_out_upright(tmp_path, degrees):
    size = shape(1, width=24)
    upright = random_clips(1, shape=size)[0]
    stored = np.ascontiguousarray(np.rot90(upright, -degrees // 90, axes=(1, 2)))
    video = write_video(tmp_path / "v.mkv", stored, [0], rotation=degrees)
    assert (read_timeline(video).width, read_timeline(video).height) == (24, 16)
    assert np.array_equal(read_clip(video, size), upright)


def test_a_saved_clip_reads_back_exactly(tmp_path):
    rng = np.random.default_rng(0)
    for case in range(25):
        height, width = rng.integers(1, 40, 2).tolist()
        seconds = [None, 0.07, 0.533, 2.0, 10 / 3][case % 5]
        size = shape(int(rng.integers(1, 70)), seconds, height=height, width=width)
        clip = random_clips(1, case, size)[0]
        write_lossless(tmp_path / "clip.mkv", clip, size)
        assert np.array_equal(read_clip(tmp_path / "clip.mkv", size), clip), size


def test_a_folder_of_frames_is_in_numeric_order_and_asks_for_a_rate(tmp_path):
    for index, frame in enumerate(numbered(12)):
        Image.fromarray(frame).save(tmp_path / f"{index}.png")
    assert numbers_in(read_clip(tmp_path, shape(3))) == [2, 6, 10]
    assert numbers_in(read_clip(tmp_path, shape(2, 1.0), fps=4)) == [5, 7]
    with pytest.raises(InputError, match="--fps"):
        read_clip(tmp_path, shape(2, 1.0))


def test_a_raw_stream_is_counted_but_not_timed(tmp_path):
    times = range(0, 400, 40)
    raw = write_video(
        tmp_path / "v.h264", numbered(10), times, codec="libx264", pixel_format="gray"
    )
    assert (read_timeline(raw).frames, read_timeline(raw).seconds) == (10, None)
    assert read_timeline(raw, fps=5).seconds == 2


@pytest.mark.parametrize("name", ["empty.mp4", "notes.mp4", "notes.txt", "still.png", "sound.wav"])
def test_what_is_no_video_is_refused(tmp_path, name):
    path = tmp_path / name
    path.write_text("" if name == "empty.mp4" else "Some notes.\n" * 500)
    if name == "still.png":
        Image.new("RGB", (16, 16)).save(path)
    if name == "sound.wav":
        with wave.open(str(path), "wb") as sound:
            sound.setparams((1, 2, 8000, 0, "NONE", ""))
            sound.writeframes(bytes(1600))
    with pytest.raises(UnreadableVideoError, match=name):
        read_timeline(path)


@pytest.mark.parametrize("name", ["cut.mp4", "cut.mkv"])
def test_a_cut_off_file_is_refused(tmp_path, name):
    frames = random_clips(1, shape=shape(60))[0]
    options = {"movflags": "faststart"} if name.endswith("mp4") else {}
    form = {"codec": "libx264", "pixel_format": "yuv420p", "options": options}
    path = write_video(tmp_path / name, frames, range(0, 2400, 40), **form)
    assert read_timeline(path).frames == 60
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(UnreadableVideoError, match="cut off"):
        read_timeline(path)


@pytest.mark.parametrize("step", [40, 400], ids=["short", "long enough for threads"])
@pytest.mark.parametrize("damaged", [30, 55])
def test_damage_before_the_last_frames_is_refused(tmp_path, step, damaged):
    form = {"codec": "libx264", "pixel_format": "yuv420p"}
    frames = random_clips(1, shape=shape(60, height=96, width=96))[0]
    path = write_video(tmp_path / "v.mp4", frames, range(0, 60 * step, step), **form)
    with av.open(str(path)) as container:
        packet = list(container.demux())[damaged]
        start, size = packet.pos + packet.size // 2, packet.size // 2 - 2
    content = path.read_bytes()
    path.write_bytes(content[:start] + b"\xff" * size + content[start + size :])
    with pytest.raises(UnreadableVideoError, match=r"damaged|not a readable"):
        read_timeline(path)


def test_a_name_that_looks_like_a_protocol_is_a_file(tmp_path, monkeypatch):
    write_video(tmp_path / "v.mkv", numbered(3), [0, 40, 80]).rename(tmp_path / "concat:a.mkv")
    monkeypatch.chdir(tmp_path)
    assert read_timeline(Path("concat:a.mkv")).frames == 3


def awkward_files(shared):
    folder = shared / "data/videos"
    for row in csv.DictReader((folder / "expected.csv").read_text().splitlines()):
        track = 1 if row["path"].endswith("/nasa_13013.mp4") else None
        yield with_track(folder / row["path"], track), row


def test_real_awkward_files(shared):
    for path, row in awkward_files(shared):
        found = read_timeline(path)
        assert found.frames == int(row["frames"]), row["path"]
        if row["width"]:
            assert (found.width, found.height) == (int(row["width"]), int(row["height"]))


def test_an_excerpt_is_read_and_played_as_a_file_of_its_own(tmp_path):
    video = write_video(tmp_path / "v.mkv", numbered(100), range(3000, 7000, 40))
    second = Excerpt(Fraction(1), Fraction(2))
    assert numbers_in(read_clip(video, shape(4, 2.0), excerpt=second)) == [28, 34, 40, 46]
    assert numbers_in(read_clip(video, shape(2, 1.0), excerpt=Excerpt(Fraction(2), None))) == [
        68,
        81,
    ]
    played = [(f.time, f.picture()[0, 0, 0]) for f in play_excerpt(video, second, fps=None)]
    assert played == [(Fraction(index, 25), 25 + index) for index in range(25)]
    too_long = Excerpt(Fraction(3), Fraction(5))
    with pytest.raises(UnreadableVideoError, match=r"ends at 4\.00 s, short of 3-5 s"):
        read_clip(video, shape(4), excerpt=too_long)
    with pytest.raises(UnreadableVideoError, match="short of"):
        list(play_excerpt(video, too_long, fps=None))


def test_a_longer_video_takes_only_a_few_bytes_more_for_each_frame(tmp_path):
    peaks = []
    for count in (500, 500, 5000):
        path = write_video(
            tmp_path / f"{len(peaks)}.mkv", numbered(1) * count, range(0, 40 * count, 40)
        )
        tracemalloc.start()
        read_clip(path, shape(4, 1.0))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 100 * 4500


needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs the ffmpeg program")


def ffmpeg(*arguments):
    command = ["ffmpeg", "-v", "error", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


@needs_ffmpeg
def test_real_awkward_files_look_as_ffmpeg_shows_them(shared):
    small = shape(1, fit="stretch")
    for path, row in awkward_files(shared):
        ((_, ours),) = read_pictures(path, Timeline(1, 1, 1, None), {0})
        file, _ = split_track(path)
        with open_video(path) as (container, stream):
            tags = next(container.decode(stream))
            if tags.color_trc == 16:
                continue  # FFmpeg doesn't tone-map it
            matrix = "bt709" if tags.colorspace == 2 and tags.height > 576 else "auto"
        as_rgb = f"-vf scale=in_color_matrix={matrix} -frames:v 1 -pix_fmt rgb24 -f rawvideo -"
        raw = ffmpeg("-i", file, *as_rgb.split())
        theirs = np.frombuffer(raw, np.uint8).reshape(ours.shape)
        first, second = (fit_picture(p, small, aspect=1).astype(int) for p in (ours, theirs))
        assert np.abs(first - second).mean() < 3, row["path"]


@needs_ffmpeg
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("full.mp4", "-vf scale=out_range=pc -color_range pc -pix_fmt yuv420p"),
        ("709.mov", "-vf scale=out_color_matrix=bt709 -colorspace bt709 -pix_fmt yuv420p"),
        ("deep.mkv", "-pix_fmt yuv420p10le"),
        ("narrow.ts", "-vf scale=48:64,setsar=2 -c:v libx264 -pix_fmt yuv420p"),
        ("old.avi", "-c:v mpeg4 -q:v 1"),
        ("webcam.avi", "-c:v mjpeg -q:v 1"),
    ],
)
def test_the_same_footage_in_another_form_gives_the_same_clip(tmp_path, name, options):
    frames = np.empty((25, 64, 96, 3), np.uint8)
    frames[:], frames[:, :32, 32:] = (200, 40, 30), (20, 180, 60)
    frames[..., 2] += 6 * np.arange(25, dtype=np.uint8)[:, None, None]
    source = write_video(tmp_path / "source.mkv", frames, range(0, 1000, 40))
    ffmpeg("-i", source, *options.split(), tmp_path / name)
    first, second = (
        read_clip(path, shape(4, 1.0)).astype(int) for path in (source, tmp_path / name)
    )
    assert np.abs(first - second).mean() < 3


@pytest.mark.parametrize("pixel_format", ["gray", "gray16le"])
def test_grey_video_keeps_its_levels(tmp_path, pixel_format):
    frames = [np.full((16, 16, 3), level, np.uint8) for level in (5, 128, 250)]
    video = write_video(tmp_path / "v.mkv", frames, [0, 40, 80], pixel_format=pixel_format)
    assert np.abs(read_clip(video, shape(3)).astype(int) - frames).max() <= 1


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_a_mirrored_camera_comes_out_as_a_player_shows_it(tmp_path, degrees):
    stored = random_clips(1, shape=shape(1))[0]
    video = write_video(tmp_path / "v.mkv", stored, [0], rotation=degrees, mirrored=True)
    assert np.array_equal(
        read_clip(video, shape(1))[0], np.rot90(stored[0], degrees // 90)[:, ::-1]
    )
