"""These need an OpenCV with GStreamer. `make check-gstreamer` runs them on Debian's."""

import cv2
import numpy as np
import pytest

from cabinbench import workflows
from cabinbench.core.video.playback import play
from cabinbench.device_profiles.profiles import Camera
from cabinbench.runtime.sources import find_source
from tests.footage import command, only, read_lines
from tests.rtsp_server import wait_until

HAS_IT = cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER)
needs_it = pytest.mark.skipif(not HAS_IT, reason="this OpenCV has no GStreamer")
CAMERA = "gst:videotestsrc is-live=true {} ! video/x-raw,width=80,height=64,framerate=25/1"


@pytest.mark.skipif(HAS_IT, reason="this OpenCV has GStreamer")
def test_without_it_each_use_is_refused_with_the_mend(cli, watcher, drive):
    for source in ("gst:videotestsrc", "csi://0"):
        cli("run", watcher, source).refused("GStreamer", "python3-opencv")
    cli("replay", drive, "--to", "gst:fakesink").refused("GStreamer")


@needs_it
def test_frames_come_in_rgb_and_in_order():
    frames = list(find_source(CAMERA.format("pattern=red num-buffers=12"), Camera()).connect())
    assert np.allclose(frames[0].picture().mean((0, 1)), [255, 0, 0], atol=3)
    assert len(frames) > 2
    assert np.diff([frame.time for frame in frames]).min() > 0


@needs_it
@pytest.mark.parametrize("sink", ["appsink", "appsink drop=1 sync=false"])
def test_a_sink_of_the_users_own_gives_rgb_too(sink):
    camera = CAMERA.format("pattern=red num-buffers=5")
    frame, *_ = find_source(f"{camera},format=NV12 ! {sink}", Camera()).connect()
    assert frame.picture().shape == (64, 80, 3)
    assert np.allclose(frame.picture().mean((0, 1)), [255, 0, 0], atol=3)


@needs_it
def test_what_replay_puts_into_a_pipeline_comes_out_of_one(watcher, drive, tmp_path):
    through = tmp_path / "through.mkv"
    workflows.replay(
        drive, to=f"gst:jpegenc quality=95 ! matroskamux ! filesink location={through}", seconds=4
    )
    pairs = list(zip(play(drive), play(through), strict=False))
    assert len(pairs) == 100
    assert all(
        a.time == b.time and np.abs(a.picture() - 1.0 * b.picture()).mean() < 3 for a, b in pairs
    )
    said = tmp_path / "said"
    source = f"gst:filesrc location={through} ! matroskademux ! jpegdec ! appsink sync=false"
    with command("run", watcher, source, into=said):
        wait_until(lambda: only(read_lines(said), "fault"))
    assert only(read_lines(said), "alarm_start", "time") == [(pytest.approx(2.4, abs=0.3),)]


@needs_it
@pytest.mark.parametrize(
    ("pattern", "fault"), [("snow", "jammed"), ("black", "black"), ("smpte75", "frozen")]
)
def test_a_test_pattern_is_no_calm_cabin(watcher, tmp_path, pattern, fault):
    with command("run", watcher, CAMERA.format(f"pattern={pattern}"), into=tmp_path / "said"):
        wait_until(lambda: (fault,) in only(read_lines(tmp_path / "said"), "fault", "fault"))


@needs_it
def test_a_camera_can_be_replayed(tmp_path):
    sent = workflows.replay(CAMERA.format("pattern=ball"), to=tmp_path / "a.mp4", seconds=1)
    assert len(list(play(tmp_path / "a.mp4"))) == sent.frames > 10


@needs_it
def test_a_missing_element_is_named(cli, watcher, drive):
    cli("run", watcher, "gst:videotestsrc ! nosuchthing a=1").refused("'nosuchthing'")
    cli("run", watcher, "csi://0").refused("'nvarguscamerasrc'")
    cli("replay", drive, "--to", "gst:nosuchsink").refused("'nosuchsink'")


@needs_it
def test_a_pipeline_that_will_not_open_is_lost_and_keeps_its_password(watcher, tmp_path):
    source, said = f'gst:filesrc location="{tmp_path}/gone?password=hunter2"', tmp_path / "said"
    with command("run", watcher, source, into=said):
        assert wait_until(lambda: only(read_lines(said), "fault", "fault")) == [("lost",)]
    assert "hunter2" not in said.read_text() + said.with_suffix(".err").read_text()
