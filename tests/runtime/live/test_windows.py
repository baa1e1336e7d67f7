import csv
from fractions import Fraction

import numpy as np
import pytest

from cabinbench import workflows
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.tracks import with_track
from cabinbench.core.video.clips import pick_frames
from cabinbench.core.video.playback import Frame, play
from cabinbench.core.video.reader import read_timeline
from cabinbench.runtime.live.clock import FrameCadence, SourceClock
from cabinbench.runtime.live.windows import TimedWindower
from tests.footage import only, watched, write_drive


@pytest.mark.parametrize("seed", range(40))
def test_a_window_follows_the_clip_rule_and_scales_only_what_it_uses_once(seed):
    rng = np.random.default_rng(seed)
    gaps = rng.choice([1, 20, 33, 40, 250, 3000], 60, p=[0.05, 0.2, 0.3, 0.3, 0.13, 0.02])
    edges = [Fraction(int(ms), 1000) for ms in np.cumsum([7, *gaps])]
    seconds, step = (Fraction(int(rng.integers(1, 20)), 10) for _ in range(2))
    shape = ClipShape(frames=int(rng.integers(1, 17)), height=1, width=1)
    scaled, windows = [], []
    windower = TimedWindower(
        seconds, shape.frames, step, lambda f: scaled.append(f.aspect) or (f.aspect,)
    )
    for index, time in enumerate(edges):
        closed = list(windower.close_until(time, time))
        assert all(edges[index - 1] < window.end <= time for window in closed)
        windows += closed
        if index < len(gaps):
            windower.add_frame(Frame(time, None, aspect=index))

    def by_the_rule(start):
        cut = [min(max(edge, start), start + seconds) for edge in edges]
        return pick_frames(cut, shape)

    starts = [edges[0] + n * step for n in range(int((edges[-1] - edges[0]) / step) + 1)]
    whole = [start for start in starts if start + seconds <= edges[-1]]
    assert [[i for (i,) in w.frames] for w in windows] == list(map(by_the_rule, whole))
    needed = {index for window in windows for (index,) in window.frames}
    instants = [
        s + seconds * (2 * i + 1) / (2 * shape.frames) for s in starts for i in range(shape.frames)
    ]
    usable = {i for i in range(len(gaps)) if any(edges[i] <= t < edges[i + 1] for t in instants)}
    assert len(scaled) == len(set(scaled))
    assert needed <= set(scaled) <= usable


def test_a_file_one_window_long_gets_predicts_logits(watcher, tmp_path):
    video = write_drive(tmp_path / "one.mkv", "f")
    (prediction,) = workflows.predict(watcher, [video])
    assert only(watched(watcher, video)[0], "verdict", "time", "logits") == [(1, prediction.logits)]


def test_awkward_files_play_on_the_timeline_that_clips_are_cut_by(shared):
    folder = shared / "data/videos"
    for row in csv.DictReader((folder / "expected.csv").read_text().splitlines()):
        video = with_track(folder / row["path"], 0)
        edges = read_timeline(video, fps=25).edges
        played = [(frame.time, frame.length) for frame in play(video, fps=25)]
        times = [time for time, _ in played] + [sum(played[-1])]
        assert times == [edge - edges[0] for edge in edges], row["path"]


def test_a_backlog_makes_frames_late_and_a_slow_camera_clock_does_not():
    clock = SourceClock()
    for second in range(3600):
        clock.note(Fraction(second), 500 + second * 1.0001)
    assert clock.due(Fraction(3599)) == pytest.approx(500 + 3599 * 1.0001)
    clock.note(Fraction(3600), 500 + 3600 * 1.0001 + 0.8)
    assert clock.due(Fraction(3600)) == pytest.approx(500 + 3600 * 1.0001, abs=0.001)


def test_jitter_is_no_lost_frame_and_a_gap_is():
    cadence, missing = FrameCadence(), 0
    times = [40 * n + 4 * (n % 3 - 1) for n in range(50) if n not in (20, 30, 31, 32)]
    for time in (Fraction(ms, 1000) for ms in times):
        missing += cadence.missing_before(time)
        cadence.note(time)
    assert missing == 4
