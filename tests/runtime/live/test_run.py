"""`run` on files."""

import fcntl
import json
import os
import select
import shutil
import signal
import struct
import subprocess
import sys
import termios
import time
from types import SimpleNamespace

import av
import numpy as np
import pytest

from cabinbench.core.model.decision import DecisionRule
from cabinbench.runtime.live.health import ScaledFrame
from cabinbench.runtime.live.monitor import ClosedWindow, SourceMonitor
from cabinbench.runtime.live.settings import LoopSettings
from tests.footage import (
    command,
    only,
    picture,
    pictures,
    read_lines,
    watched,
    write_drive,
    write_frames,
    write_onnx_model,
)
from tests.rtsp_server import free_port, wait_until
from tests.support import CARD, write_video

RNG = np.random.default_rng(0)
BROKEN = {
    "black": lambda index: RNG.integers(0, 9, (64, 80, 3), np.uint8),
    "covered": lambda index: RNG.integers(58, 63, (64, 80, 3), np.uint8),
    "jammed": lambda index: (
        (picture(100, index) + RNG.normal(0, 40, (64, 80, 1))).clip(0, 255).astype("u1")
    ),
    "frozen": lambda index: picture(100, 0),
}


def test_verdicts_and_alarms_are_those_worked_out_by_hand(cli, watcher, drive, tmp_path):
    done = cli("run", watcher, drive, "--fast", "--summary", tmp_path / "summary.json")
    events = [json.loads(line) for line in done.out.splitlines()]
    verdicts = only(events, "verdict")
    assert [v["time"] for v in verdicts] == [n / 5 for n in range(5, 31)]
    # Two of a window's frames, at 0.125, 0.375, 0.625 and 0.875 s, must be in the fight.
    assert [v["time"] for v in verdicts if v["label"] == "fight"] == [n / 5 for n in range(12, 24)]
    assert [v["time"] for v in verdicts if v["alarm"]] == [n / 5 for n in range(12, 26)]
    assert only(events, "alarm_start", "time") + only(events, "alarm_end", "time") == [
        (2.4,),
        (5.2,),
    ]
    assert (done.status, events[0]["event"], events[-1]["event"]) == (0, "start", "stop")
    summary = json.loads((tmp_path / "summary.json").read_text())
    counts = [summary[key] for key in ("frames_read", "frames_dropped", "windows", "alarms")]
    assert (counts, summary["faults"]) == ([150, 0, 26, 1], {})
    assert summary["latency_ms"]["max"] == pytest.approx(
        max(v["latency_ms"] for v in verdicts), abs=0.01
    )


def test_the_threshold_of_model_yaml_decides(drive, tmp_path):
    events, _ = watched(write_onnx_model(tmp_path, threshold=0.95), drive)
    assert only(events, "alarm_start", "time") + only(events, "alarm_end", "time") == [(3,), (4.2,)]


def test_sources_share_the_engine_and_keep_their_own_verdicts(watcher, drive, tmp_path):
    other = write_drive(tmp_path / "other.mkv", "fc")
    events, summary = watched(watcher, drive, other, other)
    for name, video in ((str(drive), drive), (f"{other} #2", other)):
        own = [event for event in events if event.get("source") == name]
        alone = watched(watcher, video)[0]
        assert only(own, "verdict", "time", "logits") == only(alone, "verdict", "time", "logits")
    assert [source.windows for source in summary.sources] == [26, 6, 6]


def test_a_file_plays_at_its_own_pace(watcher, drive):
    events, summary = watched(watcher, drive, fast=False, seconds=1.5)
    assert summary.seconds >= 1.5
    assert (summary.frames_read, summary.windows + summary.windows_dropped) == (38, 3)
    assert all(
        v["time"] - v["frame_time"] >= 0.125 and v["clock"] > 1e9 for v in only(events, "verdict")
    )


@pytest.mark.parametrize("h264", [False, True])
@pytest.mark.parametrize("fault", BROKEN)
def test_a_camera_that_shows_nothing_is_never_calm(watcher, tmp_path, fault, h264):
    frames = pictures("cc") + [BROKEN[fault](index) for index in range(100)] + pictures("cc")
    form = {"codec": "libx264", "pixel_format": "yuv420p"} if h264 else {}
    events, summary = watched(watcher, write_frames(tmp_path / "v.mkv", frames, **form))
    assert (fault,) in only(events, "fault", "fault")
    assert (fault,) in only(events, "recovered", "fault")
    for verdict in only(events, "verdict"):
        if (3.5 if fault == "frozen" else 2.4) <= verdict["time"] <= 6:
            assert (verdict["label"], verdict["alarm"], verdict["logits"]) == (None, None, None)
        if not 2 < verdict["time"] < 7.2:
            assert (verdict["status"], verdict["label"]) == ("ok", "calm")
    assert summary.windows_blind > 10


def test_a_dropout_in_a_recording_is_not_calm(watcher, tmp_path):
    times = [40 * index + 5000 * (index >= 50) for index in range(100)]
    events, _ = watched(watcher, write_video(tmp_path / "v.mkv", pictures("cccc"), times))
    assert {
        label for time, label in only(events, "verdict", "time", "label") if 3.2 < time < 7
    } == {None}


def test_covering_the_lens_does_not_end_an_alarm(watcher, tmp_path):
    frames = pictures("ff") + [BROKEN["black"](index) for index in range(75)] + pictures("cc")
    events, _ = watched(watcher, write_frames(tmp_path / "v.mkv", frames))
    assert only(events, "alarm_end", "time") == only(events, "recovered", "time")[-1:] == [(6,)]


def test_a_check_can_be_turned_off(cli, watcher, tmp_path):
    still = write_frames(tmp_path / "v.mkv", [picture(100, 0)] * 75)
    assert watched(watcher, still, ignore=["frozen"])[1].windows_blind == 0
    cli("run", watcher, still, "--ignore", "frozn").refused("did you mean 'frozen'")


def test_real_footage_is_not_taken_for_a_fault(shared):
    videos = sorted((shared / "data/fights").glob("*/*.mp4"))[::8]
    summary = watched(shared / "reference/model-onnx.yaml", *videos)[1]
    assert (summary.faults, summary.windows > 25) == ({}, True)


def test_a_file_that_is_cut_off_is_lost_and_an_error(cli, watcher, drive, tmp_path):
    (tmp_path / "cut.mkv").write_bytes(drive.read_bytes()[: drive.stat().st_size // 2])
    done = cli("run", watcher, tmp_path / "cut.mkv", "--fast")
    assert (done.status, '"fault": "lost"' in done.out, "cut off" in done.err) == (2, True, True)


def test_no_verdict_at_all_is_inconclusive(cli, watcher, drive):
    done = cli("run", watcher, drive, "--fast", "--seconds", 0.5)
    assert (done.status, "less than one window" in done.err) == (3, True)


@pytest.mark.parametrize("fault", [*BROKEN, "covered by what reads as a fight"])
def test_a_source_that_is_faulty_throughout_is_inconclusive(cli, watcher, tmp_path, fault):
    broken = BROKEN.get(fault, lambda index: np.full((64, 80, 3), 200, np.uint8))
    video = write_frames(tmp_path / "v.mkv", [broken(index) for index in range(50)])
    done = cli("run", watcher, video, "--fast")
    assert (done.status, '"calm"' in done.out) == (3, False)


def test_a_signal_does_not_excuse_a_camera_that_never_worked(watcher, tmp_path):
    said = tmp_path / "said"
    with command("run", watcher, f"rtsp://127.0.0.1:{free_port()}/a", into=said) as process:
        wait_until(lambda: only(read_lines(said), "fault"))
        process.terminate()
        assert process.wait(30) == 3


def test_a_window_with_no_label_is_sound_and_ends_an_alarm():
    events, rule = [], DecisionRule(("fall", "fight"), alarm=1, independent=True)
    monitor = SourceMonitor("camera", LoopSettings(CARD), events.append)
    frame = ScaledFrame(0, picture(100, 0), frozenset(), has_moved=True)
    for second, logits in enumerate([[-5, 5], [-5, -6]]):
        engine = SimpleNamespace(run=lambda clips, logits=logits: np.float32([logits]))
        monitor.judge(ClosedWindow([frame], second), engine, rule)
    said = only(events, "verdict", "status", "label", "alarm")
    assert said == [("ok", "fight", True), ("ok", "none", False)]
    assert monitor.counts.totals["windows_blind"] == 0


def test_a_track_can_be_picked(cli, watcher, tmp_path):
    with av.open(str(video := tmp_path / "two.mkv"), "w") as container:
        streams = {c: container.add_stream("ffv1", 25, width=80, height=64) for c in "cf"}
        for letter, stream in streams.items():
            for frame in pictures(letter):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
    cli("run", watcher, video).refused("--track")
    assert '"label": "fight"' in cli("run", watcher, video, "--fast", "--track", 1).out
    events, _ = watched(watcher, video, f"{video}#1", track=0)
    said = dict(only(events, "verdict", "source", "label"))
    assert said == {str(video): "calm", f"{video}#1": "fight"}


def test_a_name_that_is_not_utf8_is_spelt_out(cli, watcher, drive, tmp_path):
    video, summary = tmp_path / os.fsdecode(b"\xb4\xf2.mkv"), tmp_path / "summary.json"
    for length, status in ((None, 0), (drive.stat().st_size // 2, 2)):
        video.write_bytes(drive.read_bytes()[:length])
        done = cli("run", watcher, video, "--fast", "--summary", summary)
        (totals,) = json.loads(summary.read_text())["sources"]
        assert (done.status, totals["source"]) == (status, f"{tmp_path}/\\xb4\\xf2.mkv")
        assert json.loads(done.out.splitlines()[1])["source"] == totals["source"]
    assert f"error: {totals['source']}" in done.err


def test_what_a_library_prints_never_lands_among_the_events(watcher, drive):
    program = """if True:
        import atexit, ctypes, os
        from cabinbench import cli
        from cabinbench.runtime.live.monitor import SourceMonitor as monitor

        def chatter():
            print("from Python"), os.write(1, b"unbuffered"), ctypes.CDLL(None).puts(b"from C")

        judge, monitor.judge = monitor.judge, lambda *given: (chatter(), judge(*given))
        atexit.register(chatter)
        cli.main()"""
    words = [sys.executable, "-c", program, "run", watcher, drive, "--fast"]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    assert len(only([json.loads(line) for line in done.stdout.splitlines()], "verdict")) == 26
    assert [done.stderr.count(said) for said in ("from Python", "unbuffered", "from C")] == [27] * 3


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["gone.mp4"], "gone.mp4: no such file"),
        (["/dev/video99"], "no such camera"),
        (["csi://front"], "sensor's number"),
        (["rtps://127.0.0.1/a"], "did you mean 'rtsp"),
        (["udp://127.0.0.1"], "a host and a port"),
        (["videotestsrc ! appsink"], "with gst:"),
        (["udp://127.0.0.1:1", "--fast"], "for files only"),
        (["DRIVE", "--rate", "0"], "--rate"),
        (["DRIVE", "--summary", "DRIVE"], "is no summary"),
    ],
)
def test_bad_input_gets_one_line(cli, watcher, drive, arguments, words):
    cli("run", watcher, *(drive if word == "DRIVE" else word for word in arguments)).refused(words)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_it_with_the_summary_though_nobody_reads(watcher, tmp_path, number):
    video, summary = write_drive(tmp_path / "long.mkv", "c" * 30), tmp_path / "work/summary.json"
    summary.parent.mkdir()
    arguments = "run", watcher, video, "--rate", 120, "--summary", summary
    reader, writer = os.pipe()
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    with command(
        *arguments, stdout=writer, stderr=subprocess.STDOUT, cwd=summary.parent
    ) as process:
        wait_until(lambda: not select.select([], [writer], [], 0)[1])
        time.sleep(3)  # the first window, then more lines than the pipe holds
        process.send_signal(number)
        assert process.wait(30) == 0
    os.close(reader), os.close(writer)
    assert json.loads(summary.read_text())["lines_dropped"] > 0
    assert list(summary.parent.iterdir()) == [summary]


def test_a_reader_that_leaves_ends_the_run_quietly(watcher, drive):
    with command("run", watcher, drive, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.wait(30), b"Traceback" in process.stderr.read()) == (0, False)


def test_a_terminal_shows_the_status_and_the_file_gets_only_json(drive, tmp_path):
    watcher = write_onnx_model(tmp_path, labels=["calm\u009b2J", "fight"])
    drive = shutil.copy(drive, tmp_path / "\x1b]0;a\x07.mkv")
    screen, terminal = os.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 300, 0, 0))
    with (
        (tmp_path / "out").open("w") as out,
        command("run", watcher, drive, "--fast", stdout=out, stderr=terminal),
    ):
        shown = b""
        while b"windows judged" not in shown:
            shown += os.read(screen, 4096)
    os.close(screen), os.close(terminal)
    assert b"ALARM" in shown and rb"calm\x9b2J" in shown and rb"\x1b]0;a\x07.mkv" in shown
    assert len(only(read_lines(tmp_path / "out"), "verdict")) == 26
