"""A long video is judged by windows that cover it, and alarms if any of them does."""

from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest

from cabinbench import workflows
from cabinbench.core.video.clips import read_clip
from cabinbench.core.video.timeline import Excerpt
from cabinbench.core.video.windows import read_windows, window_starts
from tests import footage
from tests.support import CARD, SHAPE, read_records, read_run, write_model

# The line is at 128. Lower-case letters are within 8 grey levels of it.
LEVELS = {"C": 100, "c": 125, "f": 131, "F": 170}
COMMENTS = "bsc:size=10,comments=2,queries=5,text=two people are standing in a room,speed=paper"
VIDEOS = {
    "early-alarm": ("FCCCC", "calm"),
    "one-weak-second": ("CCCCc", "calm"),
    "firmly-calm": ("CCCCC", "calm"),
    "two-faint-fights": ("fCCCf", "fight"),
    "one-faint-one-plain": ("fCCCF", "fight"),
}


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    for name, (script, _) in VIDEOS.items():
        footage.write_drive(folder / f"{name}.mkv", script, LEVELS)
    rows = (f"{name}.mkv,{label}\n" for name, (_, label) in VIDEOS.items())
    (folder / "clips.csv").write_text("path,label\n" + "".join(rows))
    return folder / "clips.csv"


@pytest.fixture(scope="module")
def run(tmp_path_factory, brightness, videos):
    out = tmp_path_factory.mktemp("run")
    attacks = ["fgsm:eps=8", "fgsm:eps=1..8", COMMENTS]
    workflows.evaluate(brightness, videos, out=out, attacks=attacks, save_clips=True)
    return out


def under(folder, condition, key="status"):
    return [record[key] for record in read_records(folder) if record["condition"] == condition]


def test_windows_cover_any_length_at_most_half_a_window_apart():
    rng = np.random.default_rng(0)
    for _ in range(200):
        window = Fraction(int(rng.integers(1, 50)), 10)
        length = 2 * window + Fraction(int(rng.integers(0, 3000)), 97)
        starts = window_starts(length, window)
        assert (starts[0], starts[-1] + window) == (0, length)
        assert all(0 < later - earlier <= window / 2 for earlier, later in pairwise(starts))


def test_each_window_is_the_clip_of_its_own_seconds(videos):
    file, part = videos.parent / "early-alarm.mkv", Excerpt(Fraction(3, 10), Fraction(3))
    windows = list(read_windows(file, CARD, excerpt=part).windows)
    assert [window.start for window in windows] == [0, 0.5, 1, 1.5, 1.7]
    for window in windows:
        start = part.start + Fraction(str(window.start))
        assert np.array_equal(
            window.clip, read_clip(file, SHAPE, excerpt=Excerpt(start, start + 1))
        )


def test_an_alarm_anywhere_counts(run, watcher, videos):
    assert under(run, "clean", "predicted") == ["fight", "calm", "calm", "fight", "fight"]
    assert read_run(run)[0]["data"]["footage_judged"] == 1
    (found,) = workflows.predict(watcher, [videos.parent / "early-alarm.mkv"])
    assert (found.label, found.windows, found.start) == ("fight", 9, 0)
    assert found.alarm_probability == pytest.approx(1 / (1 + np.exp(-4.2)), abs=0.002)


@pytest.mark.parametrize("attack", ["fgsm:eps=8", "fgsm:eps=1..8"])
def test_one_window_raises_an_alarm_but_all_must_be_hidden(run, attack):
    assert under(run, attack) == ["already_wrong", "fooled", "held", "fooled", "held"]
    assert under(run, attack, "predicted") == ["fight", "fight", "calm", "calm", "fight"]


def test_a_false_alarm_costs_the_queries_of_its_cheapest_window(run):
    """White text can only brighten, and so hides no fight."""
    assert under(run, COMMENTS) == ["already_wrong", "fooled", "held", "held", "held"]
    assert under(run, COMMENTS, "queries")[1:3] == [1, 5]
    assert under(run, COMMENTS, "queries_spent")[2] == 9 * 5


def test_a_sweep_gives_the_smallest_eps_for_the_whole_video(run):
    points = read_run(run)[1]["fgsm:eps=1..8"]["curve"]["points"]
    fooled = {point["value"]: point["fooling"]["count"] for point in points}
    assert (fooled[2], fooled[4], fooled[8]) == (0, 2, 2)
    assert set(under(run, "fgsm:eps=1..8", "smallest_eps")) - {3, 4} == {None}


def test_saved_windows_are_all_judged_again(run, brightness, tmp_path):
    workflows.evaluate(brightness, from_run=run, out=tmp_path)
    for condition in read_run(run)[1]:
        assert under(tmp_path, condition) == under(run, condition)
    assert [len(windows) for windows in under(tmp_path, "clean", "windows")] == [9] * 5


def test_the_frames_shown_are_those_of_the_deciding_window(watcher, videos, tmp_path):
    workflows.evaluate(watcher, videos, out=tmp_path, attacks=[COMMENTS])
    assert "one-weak-second.mkv, from 4 s" in (tmp_path / "report.html").read_text()


def test_a_model_with_no_alarm_says_how_much_it_saw(cli, videos, run, tmp_path):
    model = write_model(tmp_path, "brightness")
    model.write_text(model.read_text().replace("alarm: fight\n", ""))
    options = ["--suite", "clean", "--backend", "torch", "--save-clips"]
    done = cli("evaluate", model, videos, *options, "--out", tmp_path / "run")
    assert "Only 20% of the footage was judged" in done.out
    alarming = write_model(tmp_path, "brightness")
    cli("evaluate", alarming, "--from-run", tmp_path / "run", "--out", tmp_path / "b").refused(
        "only the middle"
    )
