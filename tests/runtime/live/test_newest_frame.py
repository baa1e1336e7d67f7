"""A verdict comes with its window's newest frame, and is the one that waiting would have given."""

from fractions import Fraction
from functools import partial
from itertools import pairwise

import numpy as np
import pytest

from cabinbench import workflows
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.video.playback import Frame
from cabinbench.runtime.live.capture import Segment
from cabinbench.runtime.live.monitor import SourceMonitor
from cabinbench.runtime.live.settings import LoopSettings
from tests.footage import only, picture, pictures, watched, write_frames, write_onnx_model
from tests.support import CARD, write_video

SHOWN = partial(picture, 100, 0, 8, 8)
STAMPS = {
    "30": [Fraction(n, 30) for n in range(150)],
    "29.97": [Fraction(1001 * n, 30000) for n in range(150)],
    "60, in milliseconds": [Fraction(round(n * 1000 / 60), 1000) for n in range(300)],
    "every instant on a frame's edge": [Fraction(n, 40) for n in range(200)],
    "25, with some lost": [Fraction(n, 25) for n in range(125) if n % 11 != 7],
}


def segment_of(**clip):
    settings = LoopSettings(
        CARD.model_copy(update={"clip": ClipShape(frames=8, height=8, width=8, **clip)})
    )
    return Segment(settings, SourceMonitor("camera", settings, lambda event: None))


def taken(stamps, **clip):
    """Each window of a live source, with the timestamp of the frame that brought it."""
    segment = segment_of(**clip)
    frames = (Frame(stamp, SHOWN, 1) for stamp in stamps)
    return [(f.time, w) for f in frames for w in segment.take(f, 1 + float(f.time), None)]


def picks(window):
    return [frame.time for frame in window.frames]


def by_waiting(stamps):
    segment, windows = segment_of(seconds=2), []
    for stamp, following in pairwise(stamps):
        segment.add_frame(Frame(stamp, SHOWN, 1), live=False)
        windows += map(picks, segment.close_windows(following, 0))
    return windows


@pytest.mark.parametrize("camera", STAMPS)
def test_a_camera_gets_the_same_frames_with_no_wait(camera):
    early, waited = taken(STAMPS[camera], seconds=2), by_waiting(STAMPS[camera])
    assert [picks(window) for _, window in early][: len(waited)] == waited
    late = [window for stamp, window in early if stamp != picks(window)[-1]]
    assert len(waited) >= 15
    assert len(late) <= (2 if "lost" in camera else 0)  # only the next frame shows a loss
    for _, window in early:
        assert window.newest_due == pytest.approx(1 + window.frame_time, abs=1e-3)


@pytest.mark.parametrize("seed", range(10))
def test_jitter_costs_a_wait_and_not_another_frame(seed):
    jitter = np.random.default_rng(seed).integers(-4000, 4000, 150)
    stamps = [Fraction(n, 30) + Fraction(int(off), 10**6) for n, off in enumerate(jitter)]
    waited = by_waiting(stamps)
    assert [picks(window) for _, window in taken(stamps, seconds=2)][: len(waited)] == waited


def test_a_file_in_real_time_has_no_window_past_its_end(tmp_path):
    """The window that ends at 1.2 s has all its frames at 1.08 s."""
    video = write_frames(tmp_path / "v.mkv", pictures("cc")[:29])
    events, summary = watched(write_onnx_model(tmp_path), video, fast=False)
    assert only(events, "verdict", "time", "frame_time") == [(1, 0.84)]
    assert summary.windows_dropped == 0


@pytest.mark.parametrize("camera", ["30", "25, with some lost"])
def test_a_stride_takes_every_nth_frame_of_a_camera(camera):
    gap = STAMPS[camera][1]
    windows = taken(STAMPS[camera], stride=3)
    assert len(windows) > 18
    for number, (_, window) in enumerate(windows):
        wanted = [Fraction(number, 5) + (1 + 3 * n) * gap for n in range(8)]
        assert picks(window) == [t if t in STAMPS[camera] else t - gap for t in wanted]
        assert window.time == pytest.approx(number / 5 + 24 * gap)


@pytest.fixture
def strided(tmp_path):
    return write_onnx_model(tmp_path, clip={"frames": 4, "height": 32, "width": 40, "stride": 6})


def test_a_file_one_stride_window_long_gets_predicts_logits(strided, tmp_path):
    video = write_frames(tmp_path / "v.mkv", [picture(90 + 3 * n, n) for n in range(24)])
    (prediction,) = workflows.predict(strided, [video])
    events, _ = watched(strided, video)
    said = only(events, "verdict", "time", "window_seconds", "step_seconds", "logits")
    assert said == [(0.96, 0.96, 0.2, prediction.logits)]


def test_a_dropout_is_not_calm_with_a_stride_either(strided, tmp_path):
    times = [40 * index + 5000 * (index >= 50) for index in range(100)]
    events, _ = watched(strided, write_video(tmp_path / "v.mkv", pictures("cccc"), times))
    labels = dict(only(events, "verdict", "time", "label"))
    assert [label for time, label in labels.items() if 3.3 < time < 7] == [None] * 19
    assert labels[0.96] == labels[8.96] == "calm"


@pytest.mark.parametrize(
    "fit", [{"fit": "letterbox"}, {"fit": "letterbox", "pad": 114}, {"short_side": 48}]
)
def test_padding_is_no_fault_and_hides_none(tmp_path, fit):
    clip = {"frames": 4, "height": 32, "width": 40, "seconds": 1, **fit}
    blocks = np.random.default_rng(0).integers(60, 190, (16, 4, 3), np.uint8)
    upright = blocks.repeat(8, 0).repeat(8, 1)  # it fills a fifth of the letterbox
    lit = [np.roll(upright, 2 * n, 0) for n in range(25)]
    video = write_frames(tmp_path / "v.mkv", lit + [frame // 20 for frame in lit])
    verdicts = only(watched(write_onnx_model(tmp_path, clip=clip), video)[0], "verdict", "status")
    assert (verdicts[0], verdicts[-1]) == (("ok",), ("black",))
