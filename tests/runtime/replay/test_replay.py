import json
import os
import threading
from contextlib import contextmanager
from fractions import Fraction

import av
import numpy as np
import pytest

from cabinbench import workflows
from cabinbench.core.video.clips import read_clip
from cabinbench.core.video.playback import play
from cabinbench.runtime.replay import player
from cabinbench.runtime.replay.playlist import FrameInfo
from tests.footage import only, picture, pictures, read_lines, write_drive, write_frames
from tests.rtsp_server import free_port
from tests.support import SHAPE, read_run, write_video


def frames_of(path):
    return [(frame.time, frame.picture()) for frame in play(path)]


def test_lossless_keeps_every_pixel_and_time(tmp_path):
    times, frames = (
        [0, 40, 50, 200, 1000],
        np.random.default_rng(0).integers(0, 256, (5, 33, 47, 3), np.uint8),
    )
    workflows.replay(write_video(tmp_path / "a.mkv", frames, times), to=tmp_path / "b.mkv")
    found_times, found = zip(*frames_of(tmp_path / "b.mkv"), strict=True)
    assert [time * 1000 for time in found_times] == times
    assert np.array_equal(found, frames)


@pytest.mark.parametrize("suffix", ["mp4", "mov", "ts"])
def test_h264_keeps_colours_and_has_a_key_frame_each_second(tmp_path, suffix):
    frames = [np.full((63, 81, 3), (200, 40, 90), np.uint8)] * 60
    workflows.replay(write_frames(tmp_path / "a.mkv", frames), to=tmp_path / f"b.{suffix}")
    with av.open(tmp_path / f"b.{suffix}") as container:
        assert [n for n, packet in enumerate(container.demux()) if packet.is_keyframe] == [
            0,
            25,
            50,
        ]
    time, last = frames_of(tmp_path / f"b.{suffix}")[-1]
    assert (time, last.shape) == (Fraction(59, 25), (64, 82, 3))
    assert np.abs(last - np.array([200, 40, 90])).max() <= 3


@pytest.mark.parametrize("name", ["b-frames.mp4", "b-frames.mkv", "b-frames.ts"])
def test_h264_is_looped_without_encoding_again(tmp_path, name):
    source = write_frames(tmp_path / name, pictures("cf"), codec="libx264", pixel_format="yuv420p")
    sent = workflows.replay(source, to=tmp_path / "out.mp4", loop=True, seconds=5)
    once, looped = frames_of(source), frames_of(tmp_path / "out.mp4")
    assert not sent.encoded
    assert [time for time, _ in looped[:120]] == [Fraction(n, 25) for n in range(120)]
    assert all(np.array_equal(looped[n][1], once[n % 50][1]) for n in range(120))


def test_frames_that_were_trimmed_away_stay_away(shared, tmp_path):
    source = shared / "data/videos/torchcodec/discard_first_keyframe.mp4"
    assert workflows.replay(source, to=tmp_path / "a.mp4").frames == len(frames_of(source))


def test_a_rotated_file_is_sent_upright(tmp_path):
    form = {"codec": "libx264", "pixel_format": "yuv420p", "rotation": 90}
    source = write_frames(tmp_path / "a.mp4", pictures("c"), **form)
    assert workflows.replay(source, to=tmp_path / "b.ts").encoded
    assert frames_of(tmp_path / "b.ts")[0][1].shape == (80, 64, 3)


def test_the_log_says_which_frames_were_attacked(flicker, drive, tmp_path):
    (tmp_path / "events.csv").write_text("start,end\n2,4\n")
    options = {
        "loop": True,
        "seconds": 9,
        "events": tmp_path / "events.csv",
        "log": tmp_path / "log",
    }
    workflows.replay(
        drive, to=tmp_path / "a.mkv", attack=flicker, during=["1-1.4", "8-"], **options
    )
    clean, log = frames_of(drive) * 2, only(read_lines(tmp_path / "log"), "frame")
    changed = [
        not np.array_equal(a[1], b[1])
        for a, b in zip(frames_of(tmp_path / "a.mkv"), clean, strict=False)
    ]
    assert changed == [line["attacked"] for line in log]
    assert np.flatnonzero(changed).tolist() == [*range(25, 35), *range(200, 225)]
    assert [line["incident"] for line in log] == [None] * 50 + [0] * 50 + [None] * 100 + [1] * 25
    assert [line["part"] for line in log] == [0] * 150 + [1] * 75


def test_a_prepared_files_log_carries_on_into_the_next_replay(flicker, drive, tmp_path):
    (tmp_path / "events.csv").write_text("start,end\n2,4\n")
    first, second, prepared = tmp_path / "first", tmp_path / "second", tmp_path / "a.mp4"
    options = {"attack": flicker, "during": ["3-7"], "loop": True, "seconds": 9}
    workflows.replay(drive, to=prepared, events=tmp_path / "events.csv", log=first, **options)
    assert not workflows.replay(prepared, to=tmp_path / "b.ts", events=first, log=second).encoded
    assert read_lines(second)[1:] == read_lines(first)[1:]


def test_a_runs_saved_clips_are_played_end_to_end(cli, brightness, grey_clips, tmp_path):
    run, attacks = tmp_path / "run", ["fgsm:eps=8", "noise"]
    workflows.evaluate(brightness, grey_clips, out=run, attacks=attacks, save_clips=True)
    cli("replay", run, "--to", tmp_path / "a.mkv").refused(
        "clean, fgsm:eps=8, noise", "--condition"
    )
    cli(
        "replay",
        run,
        "--to",
        tmp_path / "a.mkv",
        "--condition",
        attacks[0],
        "--log",
        tmp_path / "log",
    )
    saved = [r for (name, _), r in read_run(run)[2].items() if name == attacks[0] and r["saved"]]
    expected = np.concatenate([read_clip(run / record["saved"], SHAPE) for record in saved])
    assert np.array_equal([frame for _, frame in frames_of(tmp_path / "a.mkv")], expected)
    log = only(read_lines(tmp_path / "log"), "frame", "time", "incident", "attacked")[::4]
    assert log == [(0, None, True), (1, None, True), (2, 0, True), (3, 1, True)]


def test_a_constant_rate_repeats_what_is_on_screen(tmp_path):
    source = write_video(tmp_path / "a.mkv", [picture(n, 0) for n in (50, 100, 150)], [0, 300, 400])
    workflows.replay(source, to=tmp_path / "b.mkv", rate=20)
    assert [round(frame.mean()) for _, frame in frames_of(tmp_path / "b.mkv")] == [50] * 6 + [
        100
    ] * 2 + [150]


def test_lateness_never_adds_up(monkeypatch):
    now, sent = [100.0], []
    monkeypatch.setattr(player.time, "monotonic", lambda: now[0])

    def send(index):
        now[0] += 0.1 if index == 3 else 0

    cues = (FrameInfo(Fraction(n, 25), Fraction(1, 25), 0, None, None, False) for n in range(100))
    reel = player.FrameFeed(
        (player.ScheduledFrame(cue, cue.time, n) for n, cue in enumerate(cues)), send, 8
    )
    totals = player.ReplaySummary(encoded=True, paced=True)
    playing = player.Player(
        contextmanager(lambda: iter([reel])), lambda *a: sent.append(a[2]), totals
    )
    monkeypatch.setattr(
        playing._ending, "wait", lambda s: now.__setitem__(0, now[0] + max(0, s) + 0.001)
    )
    playing.play(threading.Event())
    assert (totals.frames, totals.late, round(max(sent[7:]), 6)) == (100, 3, 1)


def test_nothing_is_overwritten_and_nothing_is_left_after_a_refusal(cli, drive, tmp_path):
    before, out = drive.read_bytes(), tmp_path / "a.mkv"
    (tmp_path / "link.mkv").symlink_to(drive)
    (tmp_path / "cut.mkv").write_bytes(before[: len(before) // 2])
    for arguments, words in [
        ([], "--to"),
        (["--to", drive], "the source itself"),
        (["--to", tmp_path / "link.mkv"], "the source itself"),
        (["--to", tmp_path / "cut.mkv"], "never overwritten"),
        (["--to", out, "--log", drive], "never overwritten"),
        (["--to", tmp_path / "a.gif"], ".mkv file (lossless)"),
        (["--to", "/dev/video99"], "v4l2loopback"),
        (["--to", out, "--loop"], "--seconds"),
        (["--to", out, "--during", "1-2"], "--attack"),
        (["--to", out, "--attack", drive], "UTF-8"),
        (["--to", out, "--size", "big"], "WIDTHxHEIGHT"),
        (
            ["--to", f"rtsp://a:hunter2@127.0.0.1:{free_port()}", "--log", tmp_path / "log"],
            "***@127",
        ),
    ]:
        cli("replay", drive, *arguments).refused(words)
    cli("replay", tmp_path / "cut.mkv", "--to", out, "--log", tmp_path / "log").refused("cut off")
    assert drive.read_bytes() == before
    assert sorted(file.name for file in tmp_path.iterdir()) == ["cut.mkv", "link.mkv"]


def test_an_event_past_the_end_is_refused_before_anything_is_written(cli, watcher, drive, tmp_path):
    events, out = tmp_path / "events.csv", tmp_path / "out"
    events.write_text("start,end\n2,4\n6,8\n")
    replay = ["replay", drive, "--events", events, "--to", out / "a.mkv", "--log", out / "log"]
    for arguments in (
        replay,
        [*replay, "--seconds", 1],
        [*replay, "--loop", "--seconds", 20],
        ["round-trip", watcher, drive, "--events", events, "--out", out],
    ):
        cli(*arguments).refused("line 3: the event at 6-8 s is past the end", "6.00 s")
    assert not out.exists()
    events.write_text("start,end\n5.97,9\n")
    done = cli(*replay, "--seconds", 1)
    assert (done.status, "cut short" in done.out) == (0, True)


def test_events_and_attacks_are_timed_as_in_any_table(flicker, drive, tmp_path):
    (tmp_path / "events.csv").write_text("Start Frame,End Frame\n50,60\n")
    options = {"events": tmp_path / "events.csv", "log": tmp_path / "log", "seconds": 3}
    workflows.replay(
        drive, to=tmp_path / "a.mkv", attack=flicker, during=["0:01-1200ms"], **options
    )
    log = only(read_lines(tmp_path / "log"), "frame")
    assert [n for n, line in enumerate(log) if line["incident"] == 0] == [*range(50, 60)]
    assert [n for n, line in enumerate(log) if line["attacked"]] == [*range(25, 30)]


def test_unreadable_and_missing_clips_are_left_out_and_named(cli, watcher, tmp_path):
    whole = write_drive(tmp_path / "calm.mkv", "cc").read_bytes()
    write_drive(tmp_path / "fight.mkv", "ff")
    (tmp_path / "cut.mkv").write_bytes(whole[: len(whole) * 3 // 4])
    (tmp_path / "empty.mkv").touch()
    clips, log = tmp_path / "clips.csv", tmp_path / "log"
    readable = "path,label\ncalm.mkv,calm\nfight.mkv,fight\ngone.mkv,calm\n"
    clips.write_text(readable.replace("\n", "\ncut.mkv,calm\nempty.mkv,fight\n", 1))
    replay = ["replay", clips, "--alarm", "fight", "--to", tmp_path / "a.mkv", "--log", log]
    cli(*replay).refused("gone.mkv", "--skip-missing")
    trip = ["round-trip", watcher, clips, "--skip-missing", "--out"]
    for done in (cli(*replay, "--skip-missing"), cli(*trip, tmp_path / "run")):
        assert done.status == 3
        for words in ("2 clips couldn't be read", "cut.mkv", "empty.mkv", "1 missing video: gone"):
            assert words in done.out
    assert len(only(read_lines(log), "frame")) == 100
    (tmp_path / "alarms").write_text("time\n3.5\n")
    assert cli("score", tmp_path / "alarms", log, "--window", 1).status == 3
    (stored,) = (tmp_path / "run/streams").iterdir()
    clips.write_text(readable)
    without = workflows.round_trip(watcher, clips, skip_missing=True, out=tmp_path / "other")
    assert not without.inconclusive
    assert json.loads(stored.read_text())["scores"] == without.model_dump(mode="json")["scores"]


def test_the_track_that_is_asked_for_is_played(cli, tmp_path):
    source = tmp_path / os.fsdecode(b"\xb4.mkv")
    with av.open(str(tmp_path / "two.mkv"), "w") as container:
        streams = [container.add_stream("libx264", rate=25, width=16, height=16) for _ in "ab"]
        for stream, level in zip(streams, (50, 200), strict=True):
            frame = av.VideoFrame.from_ndarray(np.full((16, 16, 3), level, np.uint8))
            for frame.pts in range(5):
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
    (tmp_path / "two.mkv").rename(source)
    cli("replay", source, "--to", tmp_path / "a.mp4").refused("--track")
    cli("replay", source, "--to", tmp_path / "a.mp4", "--track", 1, "--log", tmp_path / "log")
    assert frames_of(tmp_path / "a.mp4")[0][1].mean() == pytest.approx(200, abs=3)
    assert read_lines(tmp_path / "log")[0]["source"].endswith(r"\xb4.mkv")
