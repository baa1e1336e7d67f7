import io
import os
import pickle
import sqlite3
import tarfile
import zipfile
from contextlib import closing

import pytest
from PIL import Image

from cabinbench.core.errors import InputError, UnreadableVideoError
from cabinbench.core.video.frame_folders import frame_names
from cabinbench.core.video.playback import check_playable
from cabinbench.core.video.reader import read_timeline
from tests.core.video.recordings import has_timestamps, numbered, read_both_ways, record


def names(pattern, numbers=range(12)):
    return [pattern.format(number) for number in numbers]


def folder_of(folder, files):
    for name in files:
        (folder / name).touch()
    return folder


CLOCK = [(11, 59, 58), (11, 59, 59), (12, 0, 0), (12, 0, 1)]


@pytest.mark.parametrize(
    ("frames", "others"),
    [
        (names("img_{:05}.jpg"), names("flow_x_{:05}.jpg") + names("flow_y_{:05}.jpg")),
        (names("img_{:05}.jpg"), names("x_{:05}.jpg") + names("y_{:05}.jpg")),
        (names("{}.jpg"), ["thumb.jpg", "folder.png", "0_thumb.jpg", "still2.png"]),
        (names("{:04}.jpg"), names("{:04}_mask.png") + names("thumb_{}.jpg", range(3))),
        (names("depth_{}.png"), ["cover.jpg"]),
        (names("cam1_{}.jpg"), []),
        (names("{}.jpg", range(6)) + names("{}.PNG", range(6, 12)), []),
        (names("{}_calm.jpg", range(6)) + names("{}_fight.jpg", range(6, 12)), []),
        (["1_a3f9.jpg", "2_07bc.jpg", "3_b1c2.jpg", "4_9999.jpg", "5_1234.jpg"], []),
        (names("0_{}.jpg", range(6)) + names("1_{}.jpg", range(6, 12)), []),
        (["a.jpg", "b.jpg", "c.jpg"], []),
        (names("{}.png", [1_700_000_000 + n / 4 for n in range(12)]), []),
        (names("{:.6f}.png", [n / 3 for n in range(12)]), []),
        (names("{}.png", range(17 * 10**17, 17 * 10**17 + 12 * 10**8, 10**8)), ["thumb.png"]),
        ([f"1700000000.{n}.png" for n in range(5, 15)], []),
        ([f"170000000{s}_{n}.png" for s in range(3) for n in range(4)], []),
        ([f"frame_{n}_{1_700_000_000_000 + 40 * n}.jpg" for n in range(12)], []),
        *(
            ([form.format(*time, n) for time in CLOCK for n in (0, 1, 2)], [])
            for form in (
                "2026-01-02_{:02}-{:02}-{:02}_{}.jpg",
                "cam_2026-01-02T{:02}:{:02}:{:02}.{}00Z.jpg",
                "video_20260102_{:02}{:02}{:02}_{}.jpg",
                "2026_01_02_{:02}_{:02}_{:02}_{:03}.jpg",
                "{:02}h{:02}m{:02}s{:03}.jpg",
                "{:02}{:02}{:02}_{}00.jpg",
            )
        ),
    ],
)
def test_the_one_series_that_is_the_video_is_read_in_order(tmp_path, frames, others):
    assert list(frame_names(folder_of(tmp_path, frames + others))) == frames


@pytest.mark.parametrize(
    "files",
    [
        names("road_{}.jpg") + names("cabin_{}.jpg", range(4)),
        names("cam0_{:04}.jpg") + names("cam1_{:04}.jpg"),
        names("cam0_{}.jpg", range(2)) + names("cam1_{}.jpg", range(2)),
        names("video0001_{}.jpg") + names("video0002_{}.jpg"),
        names("0_{}.jpg") + names("1_{}.jpg"),
        names("{:06}_0.jpg") + names("{:06}_1.jpg"),
        names("{}_left.jpg") + names("{}_right.jpg"),
        names("{}_left.jpg", range(0, 12, 2)) + names("{}_right.jpg", range(1, 12, 2)),
        names("cam0_1700000000.{}00.png") + names("cam1_1700000000.{}05.png"),
        names("{}.jpg") + names("{}.png"),
        names("flow_x_{}.jpg") + names("flow_y_{}.jpg"),
    ],
)
def test_several_series_are_listed(tmp_path, files):
    for read in (read_timeline, has_timestamps, lambda path: check_playable(path, 10)):
        with pytest.raises(InputError, match="holds 2 series") as error:
            read(folder_of(tmp_path, files))
        assert files[0] in str(error.value)
        assert not isinstance(error.value, UnreadableVideoError)


def test_both_readers_leave_out_what_is_no_frame(tmp_path):
    for number in range(5):
        Image.fromarray(numbered(number, (80, 16))).save(tmp_path / f"img_{number}.png")
        Image.new("L", (8, 8)).save(tmp_path / f"flow_x_{number}.png")
    assert read_both_ways(tmp_path, fps=10) == (list(range(5)), list(range(6)))


def jpeg(number):
    Image.fromarray(numbered(number, (80, 16))).save(content := io.BytesIO(), "jpeg")
    return content.getvalue()


def write_holder(path):
    pictures = [jpeg(number) for number in range(40)]
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            for number, picture in enumerate(pictures):
                archive.writestr(f"{number}.jpg", picture)
    elif path.suffix == ".tar":
        with tarfile.open(path, "w") as archive:
            archive.add(record(path.with_suffix(".ts"), range(40)), "a.ts")
    elif path.suffix == ".db3":
        with closing(sqlite3.connect(path)) as bag, bag:
            bag.execute("create table messages (data blob)")
            bag.executemany("insert into messages values (?)", zip(pictures))
    elif path.suffix == ".pdf":
        first, *rest = (Image.open(io.BytesIO(picture)) for picture in pictures)
        first.save(path, save_all=True, append_images=rest)
    elif path.suffix == ".pickle":
        path.write_bytes(pickle.dumps(pictures))
    else:
        head = {".bag": b"#ROSBAG V2.0\n", ".jpg": b""}.get(path.suffix, b"\x89MCAP0\r\n")
        path.write_bytes(head + b"/topic".join(pictures))
    return path


@pytest.mark.parametrize(
    "suffix", ["mcap", "mjpeg", "bag", "db3", "zip", "tar", "pdf", "pickle", "jpg"]
)
def test_a_file_that_only_holds_frames_is_refused(tmp_path, suffix):
    path = write_holder(tmp_path / f"drive.{suffix}")
    for fps in (None, 10):
        for read in (read_timeline, check_playable):
            with pytest.raises(
                UnreadableVideoError, match=r"not a video|not a readable bag|no camera"
            ):
                read(path, fps=fps)


@pytest.mark.parametrize("name", ["v.mjpeg", "v.h264", "v.mjpeg.bin", "v.h264.bin"])
def test_bare_streams_are_read_under_any_name(tmp_path, name):
    codec = "mjpeg" if "mjpeg" in name else None
    path = record(tmp_path / name.removesuffix(".bin"), range(30), codec=codec)
    assert read_both_ways(path.rename(tmp_path / name), fps=10)[0] == list(range(30))


def test_a_webcams_http_stream_has_no_timestamps(tmp_path):
    parts = (b"--frame\r\nContent-Type: image/jpeg\r\n\r\n" + jpeg(n) + b"\r\n" for n in range(8))
    (path := tmp_path / "v.mjpg").write_bytes(b"".join(parts))
    assert not has_timestamps(path)
    assert read_both_ways(path, fps=10) == (list(range(8)), list(range(9)))


def test_a_name_that_is_not_utf_8_opens(tmp_path):
    path = record(tmp_path / "v.mp4", range(5)).rename(tmp_path / os.fsdecode(b"\xb4\xf2.mp4"))
    assert read_both_ways(path)[0] == read_both_ways(path.with_name(f"{path.name}#0"))[0]
    assert read_timeline(path).frames == 5
