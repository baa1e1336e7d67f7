"""Cameras as far as they go with no device: stand-ins for their drivers, and a file for a sink."""

from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest

from cabinbench import workflows
from cabinbench.core.errors import MissingPartError
from cabinbench.device_profiles.profiles import Camera
from cabinbench.runtime.sources import find_source, opencv
from cabinbench.runtime.sources.opencv import V4l2Camera


class Webcam:
    """Gives three blue frames, 40 ms and then 80 ms apart by the driver's clock."""

    def __init__(self):
        self.asked, self.stamps, self.released = {}, [None, 5000, 5040, 5120], False
        self.set, self.isOpened = self.asked.__setitem__, lambda: True

    def grab(self):
        self.stamps.pop(0)
        return bool(self.stamps)

    def get(self, what):
        return {cv2.CAP_PROP_POS_MSEC: self.stamps[0]}[what]

    def retrieve(self):
        return True, np.full((4, 8, 3), (255, 0, 0), np.uint8)

    def release(self):
        self.released = True


def test_a_camera_is_asked_for_the_profiles_format_and_timed_by_its_driver(monkeypatch, tmp_path):
    webcam = Webcam()
    monkeypatch.setattr(cv2, "VideoCapture", lambda address, api: {cv2.CAP_V4L2: webcam}[api])
    frames = list(V4l2Camera(str(tmp_path), Camera(width=640, height=480, fps=25)).frames())
    assert [frame.time for frame in frames] == [0, Fraction(1, 25), Fraction(3, 25)]
    assert frames[0].picture()[0, 0].tolist() == [0, 0, 255]
    assert (list(webcam.asked.values())[1:], webcam.released) == ([640, 480, 25], True)


INSPECT = """#!/bin/sh
# As gst-inspect-1.0 on JetPack 6, where NVIDIA's plug-ins state an older version than GStreamer's.
case "$*" in
  *nosuch*) exit 1 ;;
  *--atleast-version=0.0*) exit 0 ;;
  *" nv"*) exit 1 ;;
esac
"""


@pytest.fixture
def jetpack(monkeypatch, tmp_path):
    (tmp_path / "gst-inspect-1.0").write_text(INSPECT)
    (tmp_path / "gst-inspect-1.0").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(cv2.videoio_registry, "hasBackend", lambda api: True)


def test_a_csi_camera_is_accepted_and_not_timed_by_the_pipelines_position(jetpack, monkeypatch):
    camera, arrivals = Webcam(), iter([7.0, 7.04, 7.08])
    camera.stamps = [None, 160, 160, 9000]  # the position stands still, or runs ahead
    monkeypatch.setattr(cv2, "VideoCapture", lambda text, api: {cv2.CAP_GSTREAMER: camera}[api])
    monkeypatch.setattr(opencv, "time", SimpleNamespace(monotonic=arrivals.__next__))
    frames = find_source("csi://0", Camera()).connect()
    assert [frame.time for frame in frames] == [0, Fraction(1, 25), Fraction(2, 25)]


def test_a_missing_element_is_named_and_no_part_of_a_password(jetpack):
    with pytest.raises(MissingPartError, match="'nosuchdecoder'"):
        find_source('gst:rtspsrc user-pw="a\\" ! nosuchword b" ! nosuchdecoder', Camera())


def test_a_loopback_camera_gets_whole_yuv_frames(monkeypatch, drive, tmp_path):
    real_open, raw = av.open, tmp_path / "frames.yuv"

    def into_a_file(url, mode="r", form=None, **more):
        return real_open(
            *((raw, mode, "rawvideo") if form == "v4l2" else (url, mode, form)), **more
        )

    monkeypatch.setattr(av, "open", into_a_file)
    monkeypatch.setattr(Path, "is_char_device", lambda path: True)
    workflows.replay(drive, to="/dev/video99", seconds=0.2)
    frames = np.fromfile(raw, np.uint8).reshape(5, 96, 80)
    assert abs(frames[:, :64].mean() - (16 + 100 * 219 / 255)) < 1
    assert (frames[:, 64:] == 128).all()
