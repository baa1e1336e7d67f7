"""`round-trip` on a list of drives, from the command to the report."""

import csv
import json
import shutil

import numpy as np
import onnx
import pytest
import yaml

from cabinbench import workflows
from cabinbench.bench.drives import playing, seeking
from cabinbench.bench.drives.traces import Trace
from cabinbench.bench.report.publishing import read_streams
from cabinbench.core.video import reader
from cabinbench.core.video.playback import play
from tests import streaming_networks
from tests.bench.drives.conftest import LEVELS
from tests.footage import only, pictures, watched, write_drive, write_frames
from tests.support import ROOT, SHAPE, write_model


def errors(score):
    return score.missed_alarms.count, score.missed_alarms.of, score.false_alarms


def count_calls(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(a) or real(*a, **k))
    return calls


def test_a_fleet_is_scored_and_shown(cli, watcher, fleet, tmp_path):
    done = cli("round-trip", watcher, "--events", fleet, "--out", tmp_path)
    (trip,) = read_streams(tmp_path)
    (clean,) = trip.scores
    assert (done.status, errors(clean)) == (0, (0, 3, 3))
    assert "On 4 drives: all 3 incidents raised an alarm, and there were 3 false alarms" in done.out
    assert [at.source for at in clean.false_at] == ["a.mkv", "b.mkv", "d.mkv"]
    page = (tmp_path / "report.html").read_text()
    assert (page.count('aria-label="Timeline"'), page.count("data:image/jpeg")) == (4, 3)
    assert "Missed incidents against false alarms" in page


@pytest.mark.parametrize(
    "keys",
    [
        {"threshold": 0.7, "windows_in_a_row": 3, "hold_seconds": 0.6},
        {"clip": {"frames": 4, "height": 32, "width": 40, "stride": 5, "fit": "letterbox"}},
    ],
    ids=["in a row", "stride"],
)
def test_the_verdicts_and_the_scores_are_those_of_run(model, fleet, tmp_path, keys):
    bundle, drive, events = model(**keys), fleet.with_name("a.mkv"), tmp_path / "events.csv"
    events.write_text("start,end\n2,4\n")
    trip = workflows.round_trip(bundle, drive, events=events, h264=False, out=tmp_path / "run")
    said = watched(bundle, drive)[0]
    trace = Trace.load(next((tmp_path / "run").rglob("*.npz")))
    assert only(said, "verdict", "time", "alarm_probability") == [
        *zip(trace.time, trace.probability[:, 0], strict=True)
    ]
    (tmp_path / "log").write_text("".join(json.dumps(event) + "\n" for event in said))
    (own,), (logged,) = trip.scores, workflows.score(tmp_path / "log", events).scores
    assert errors(own) == errors(logged)
    assert own.median_seconds_to_alarm == logged.median_seconds_to_alarm
    starts = [time for (time,) in only(said, "alarm_start", "time")]
    assert [at.time for at in own.false_at] == pytest.approx(starts[1:], abs=1e-3)


def test_a_log_is_rescored_as_a_model_with_that_threshold_would_be(cli, model, fleet, tmp_path):
    drive, events, log = fleet.with_name("a.mkv"), tmp_path / "events.csv", tmp_path / "log"
    events.write_text("start,end\n2,4\n")
    scores = []
    for bundle, options in (
        (model("plain"), {"threshold": 0.95, "windows_in_a_row": 2}),
        (model("strict", threshold=0.95, windows_in_a_row=2), {}),
    ):
        log.write_text("".join(json.dumps(event) + "\n" for event in watched(bundle, drive)[0]))
        scores += workflows.score(log, events, **options).scores
    assert scores[0] == scores[1]
    assert errors(scores[0]) == (0, 1, 0)
    assert errors(workflows.score(log, events, threshold=0.5).scores[0]) == (0, 1, 1)
    cli("score", log, events, "--threshold", 80).refused("between 0 and 1")


def test_the_chosen_rule_goes_into_the_model_and_needs_no_second_pass(
    cli, model, fleet, suite, tmp_path, monkeypatch
):
    run = tmp_path / "run"
    done = cli("round-trip", model(), "--events", fleet, "--max-false-alarms", 1, "--out", run)
    (point,) = read_streams(run)[0].operating_points
    assert sorted(point.chosen_on + point.reported_on) == ["a.mkv", "b.mkv", "c.mkv", "d.mkv"]
    assert point.when_chosen.false_alarms == 0
    keys = yaml.safe_load("\n".join(done.out.partition("model.yaml:\n")[2].splitlines()[:2]))
    assert keys == {"threshold": point.threshold, "windows_in_a_row": point.windows_in_a_row}

    played = count_calls(monkeypatch, playing.DrivePlayer, "judge")
    gate = suite("missed alarms are at most 99%")
    again = workflows.round_trip(model("tuned", **keys), events=fleet, suite=gate, out=run)
    assert not played
    assert "The threshold was chosen on 2 of these groups" in again.requirements[0].reason
    afresh = workflows.round_trip(tmp_path / "tuned/bundle", events=fleet, out=tmp_path / "new")
    assert again.scores == afresh.scores
    held_out = [g for g in afresh.conditions[0].groups if g.group in point.reported_on]
    assert point.scores[0].false_alarms == sum(group.false_alarms for group in held_out)
    assert point.scores[0].quiet_hours == pytest.approx(sum(g.quiet_hours for g in held_out))


@pytest.mark.parametrize("splits", ["train val val train", "val train train train"])
def test_a_rule_is_not_reported_on_the_train_split(watcher, fleet, tmp_path, splits):
    split_of = dict(zip("abcd", splits.split(), strict=True))
    rows = [f"{fleet.parent / row},{split_of[row[0]]}" for row in fleet.read_text().split()[1:]]
    (listed := tmp_path / "split.csv").write_text("\n".join(["video,start,end,split", *rows]))
    trip = workflows.round_trip(watcher, events=listed, max_false_alarms=1, out=tmp_path / "run")
    (point,) = trip.operating_points
    assert [split_of[name[-5]] for name in point.reported_on] == ["val"]


def test_incidents_that_the_model_has_no_label_for_are_noted(watcher, fleet, tmp_path):
    drive, listed = fleet.with_name("a.mkv"), tmp_path / "two.csv"
    listed.write_text(f"drive,start,end,label\n{drive},2,4,fight\n{drive},6,7,brawl\n")
    trip = workflows.round_trip(watcher, events=listed, out=tmp_path / "run")
    assert "no label brawl, so those incidents count as quiet time" in str(trip.cautions)


def test_a_drives_own_fault_is_not_credited_to_a_condition(watcher, tmp_path):
    frames = np.array(list(pictures("cccccc", LEVELS)))
    frames[75:] = 0
    write_frames(tmp_path / "dark.mkv", frames)
    (listed := tmp_path / "one.csv").write_text("video,start,end\ndark.mkv,,\n")
    attacks = ["covered-lens:strength=1", "covered-lens:strength=5"]
    trip = workflows.round_trip(watcher, events=listed, attacks=attacks, out=tmp_path / "run")
    _, hardly, covered = (played.fault_timing for played in trip.conditions)
    assert trip.scores[0].blind_hours and hardly is None and covered.seconds[0] <= 0.4


def test_a_drive_is_decoded_once_and_only_used_frames_are_attacked(
    watcher, fleet, tmp_path, monkeypatch
):
    seen = []

    def darker(clip, rng, by=70):
        seen.append((clip.shape, rng.random()))
        return np.clip(clip.astype(int) - by, 0, 255).astype(np.uint8)

    (tmp_path / "one.csv").write_text(f"video,start,end\n{fleet.with_name('a.mkv')},2,4\n")
    converted = count_calls(monkeypatch, reader, "upright_rgb")
    options = {"attacks": [darker, "glare:strength=1"], "rate": 1, "frames": False}
    trip = workflows.round_trip(watcher, events=tmp_path / "one.csv", out=tmp_path / "r", **options)
    assert [errors(score)[0] for score in trip.scores] == [0, 1, 0]
    assert len(converted) == 10 * SHAPE.frames  # of 250
    assert len(set(seen)) == 1
    assert seen[0][0] == (1, 64, 80, 3)
    assert len(seen) <= 2 * len(converted)  # the second time, to see if it raises a fault


def test_the_time_until_a_fault_is_raised(cli, watcher, fleet, tmp_path):
    attacks = ["covered-lens:strength=5", "covered-lens:strength=1", "jamming:strength=5"]
    (tmp_path / "one.csv").write_text(f"video,start,end\n{fleet.with_name('a.mkv')},2,4\n")
    trip = workflows.round_trip(
        watcher, events=tmp_path / "one.csv", attacks=attacks, out=tmp_path / "run"
    )
    clean, covered, hardly, jammed = (played.fault_timing for played in trip.conditions)
    assert (clean, hardly.tried, hardly.seconds) == (None, 1, [])
    assert 0 <= covered.seconds[0] <= 0.4
    assert 0 <= jammed.seconds[0] <= 0.6
    page = (tmp_path / "run/report.html").read_text()
    assert "covered-lens:strength=5: the fault was raised after 0." in page
    assert "covered-lens:strength=1: no fault was raised in the 9 s" in page


def test_defences_and_precisions_are_scored_and_the_defended_engine_is_gated(
    bundle, watcher, fleet, suite, tmp_path
):
    (tmp_path / "blank.py").write_text("def dim(clip):\n    return clip // 2\n")
    defence, gate = f"{tmp_path / 'blank.py'}:dim", suite("missed alarms are at most 20%")
    trip = workflows.round_trip(
        watcher, events=fleet, defences=[defence], suite=gate, out=tmp_path / "a"
    )
    assert [errors(score) for score in trip.scores] == [(0, 3, 3), (3, 3, 0)]
    assert [(r.outcome, "behind" in r.setup) for r in trip.requirements] == [("fail", True)]
    (tmp_path / "one.csv").write_text(f"video,start,end\n{fleet.with_name('a.mkv')},2,4\n")
    options = {"precision": "fp32,int8", "rate": 1, "out": tmp_path / "b"}
    trip = workflows.round_trip(bundle, events=tmp_path / "one.csv", **options)
    assert [s.name for s in trip.scores] == ["clean, onnxruntime-fp32", "clean, onnxruntime-int8"]


def test_several_alarms_are_scored_apart(cli, fleet, suite, tmp_path):
    """`fight` is a bright cabin, and `dark` is a dim one."""
    text = """<ir_version: 8, opset_import: ["": 17]>
        two (float[N, 3, 4, 32, 40] x) => (float[N, 3] logits)
        <float[1, 3] scale = {0, 25.5, -25.5}, float[3] line = {0, 16, -8},
         int64[2] rows = {-1, 1}> {
            mean = ReduceMean<axes = [1, 2, 3, 4], keepdims = 0>(x)
            column = Reshape(mean, rows)
            scaled = Mul(column, scale)
            logits = Sub(scaled, line)
        }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    keys = {"labels": ["calm", "fight", "dark"], "alarm": {"fight": 0.6, "dark": 0.6}}
    model = write_model(tmp_path, source={"onnx": "model.onnx"}, **keys)
    write_drive(tmp_path / "a.mkv", "ccffccccddcc", LEVELS | {"d": 55})
    write_drive(tmp_path / "b.mkv", "ccddccccffcc", LEVELS | {"d": 55})
    rows = "a.mkv,2,4,fight\na.mkv,8,10,dark\nb.mkv,8,10,fight\nb.mkv,5,6,dark\n"
    (tmp_path / "list.csv").write_text(f"video,start,end,label\n{rows}")
    gate = suite("missed alarms of dark are at most 90%", "false alarms an hour are at most 1")
    options = {"events": tmp_path / "list.csv", "suite": gate, "max_false_alarms": 1e4}
    trip = workflows.round_trip(model, out=tmp_path / "run", **options)
    found = {score.name: errors(score) for score in trip.scores}
    assert found == {"clean, fight": (0, 2, 0), "clean, dark": (1, 2, 1)}
    assert [judged.alarm for judged in trip.requirements] == ["dark", "fight", "dark"]
    assert [point.alarm for point in trip.operating_points] == ["fight", "dark"]
    one = workflows.round_trip(
        model, tmp_path / "b.mkv", events=tmp_path / "list.csv", h264=False, out=tmp_path / "b"
    )
    assert [errors(score) for score in one.scores] == [(0, 1, 0), (1, 1, 1)]


def test_two_functions_of_one_file_are_told_apart(watcher, fleet, tmp_path):
    (own := tmp_path / "own.py").write_text(
        "def keep(clip, rng=None):\n    return clip\n"
        "def darken(clip, rng=None):\n    return clip // 2\n"
    )
    keep, darken = f"{own}:keep", f"{own}:darken"

    def missed(**options):
        trip = workflows.round_trip(watcher, events=fleet, out=tmp_path / "run", **options)
        return [score.missed_alarms.count for score in trip.scores]

    assert missed(attacks=[keep]) == [0, 0]
    assert missed(attacks=[darken]) == [0, 3]
    assert missed(attacks=[keep, darken]) == [0, 0, 3]
    assert missed(defences=[keep, darken]) == [0, 0, 3]


@pytest.mark.large
def test_no_frames_leaves_no_footage_then_or_later(cli, watcher, fleet, tmp_path):
    def has_footage():
        return any(b"data:image/jpeg" in f.read_bytes() for f in tmp_path.rglob("*") if f.is_file())

    trip = ["round-trip", watcher, "--events", fleet, "--out", tmp_path]
    cli(*trip)
    assert has_footage()
    cli(*trip, "--no-frames")
    assert not has_footage()
    cli(*trip, "--rate", 2)
    assert not has_footage()
    assert "False alarm</b> at 0:00:0" in (tmp_path / "report.html").read_text()


def test_a_drive_is_opened_once_for_all_its_thumbnails(watcher, fleet, tmp_path, monkeypatch):
    opened, open_video = [], seeking.open_video
    monkeypatch.setattr(seeking, "open_video", lambda f: opened.append(f.name) or open_video(f))
    attacks = ["glare:strength=1"]
    results = workflows.round_trip(watcher, events=fleet, attacks=attacks, out=tmp_path)
    assert len(results.thumbnails) > len(opened) > 1
    assert len(opened) == len(set(opened))


@pytest.mark.parametrize("suffix", ["mp4", "ts"])
def test_the_mistakes_become_a_clip_list(cli, watcher, tmp_path, suffix):
    h264 = {"codec": "libx264", "pixel_format": "yuv420p"}
    write_frames(tmp_path / f"=a.{suffix}", pictures("ccccccssccccccc", LEVELS), **h264)
    (tmp_path / "list.csv").write_text(f"video,start,end\n./=a.{suffix},12,14\n")
    options = "--events", tmp_path / "list.csv", "--export-mistakes", tmp_path / "cut"
    assert cli("round-trip", watcher, *options, "--out", tmp_path / "run").status == 0
    with (tmp_path / "cut/clips.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [(row["mistake"], row["label"]) for row in rows] == [
        ("missed", "fight"),
        ("false alarm", "calm"),
    ]
    assert rows[0]["group"] == f"'=a.{suffix}"
    miss, false = ([f.picture().mean() for f in play(tmp_path / "cut" / r["path"])] for r in rows)
    assert (len(miss), max(miss)) == (pytest.approx(50, abs=1), pytest.approx(100, abs=5))
    assert (false[0], false[-1]) == pytest.approx((100, 150), abs=5)
    results = workflows.evaluate(watcher, tmp_path / "cut/clips.csv", suite="clean")
    assert (results.data.clips, results.conditions[0].accuracy) == (2, 0)


def test_a_stopped_job_carries_on(watcher, fleet, tmp_path, monkeypatch):
    def stop_at_the_third(items, title):
        yield from items[:2]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        workflows.round_trip(watcher, events=fleet, out=tmp_path, progress=stop_at_the_third)
    next(tmp_path.rglob("*.npz")).write_bytes(b"PK\x03\x04 cut off")
    played = count_calls(monkeypatch, playing.DrivePlayer, "judge")
    trip = workflows.round_trip(watcher, events=fleet, out=tmp_path)
    assert (len(played), errors(trip.scores[0])) == (3, (0, 3, 3))


def test_a_video_that_changed_is_played_again_and_a_broken_one_stops_a_pass(
    cli, watcher, fleet, suite, tmp_path
):
    own = shutil.copytree(fleet.parent, tmp_path / "fleet") / fleet.name
    trip = ["round-trip", watcher, "--events", own, "--out", tmp_path / "run", "--no-frames"]
    cli(*trip)
    write_drive(own.with_name("d.mkv"), "cccc")
    assert "2 false alarms" in cli(*trip).out
    whole = own.with_name("d.mkv").read_bytes()
    own.with_name("d.mkv").write_bytes(whole[: len(whole) * 3 // 4])
    done = cli(*trip, "--suite", suite("missed alarms are at most 99%"))
    assert done.status == 3
    assert "1 drive couldn't be read" in done.out
    assert "INCONCLUSIVE: missed alarms" in done.out


@pytest.mark.large
def test_workers_and_a_cluster_give_the_same_results(watcher, fleet, flicker, tmp_path):
    distributed = pytest.importorskip("distributed")
    (tmp_path / "fog.py").write_text("def fog(clip, rng):\n    return clip // 2 + 70\n")
    attacks = [flicker, "low-light:strength=2", f"{tmp_path / 'fog.py'}:fog"]
    options = {"events": fleet, "attacks": attacks, "defences": ["lgs"], "rate": 1}
    alone = workflows.round_trip(watcher, out=tmp_path / "alone", **options)
    found = [workflows.round_trip(watcher, out=tmp_path / "two", workers=2, **options)]
    local = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**local) as cluster:
        address = cluster.scheduler_address
        found.append(
            workflows.round_trip(watcher, out=tmp_path / "c", scheduler=address, **options)
        )
    for other in found:
        assert (other.scores, other.conditions) == (alone.scores, alone.conditions)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--attack", "pgd:eps=8"], "can't run on a stream"),
        (["--attack", "universal"], "a file from craft"),
        (["--attack", "gone.json"], "gone.json"),
        (["--attack", "glair"], "did you mean 'glare'"),
        (["--max-false-alarms", -1], "0 or more"),
        (["--crf", 30, "--no-h264"], "leave out --no-h264"),
        (["--to", "udp://127.0.0.1:9", "--alarms", "log"], "either a MODEL"),
        (["--hold", 2], "--hold goes with --to only"),
        (["--suite", "quick"], "can't run on a stream"),
    ],
)
def test_a_wrong_option_is_refused_before_any_work(cli, watcher, fleet, tmp_path, options, words):
    cli("round-trip", watcher, "--events", fleet, "--out", tmp_path / "run", *options).refused(
        words
    )
    assert not (tmp_path / "run").exists()


def test_one_drive_is_too_few_to_choose_on(cli, watcher, drive, tmp_path):
    (tmp_path / "events.csv").write_text("start,end\n2,4\n")
    options = "--events", tmp_path / "events.csv", "--out", tmp_path / "run"
    cli("round-trip", watcher, drive, *options, "--max-false-alarms", 1).refused("two or more")
    cli("round-trip", watcher, *options).refused("no list of drives")
    cli("round-trip", watcher, *options[2:]).refused("--events")


def test_an_annotation_tools_file_serves_as_the_events(watcher, drive, tmp_path):
    marked = {"annotations": [{"segment": [2, 4], "label": "Fight"}], "subset": "testing"}
    events = tmp_path / "events.json"
    events.write_text(json.dumps({"database": {"drive": marked}}))
    trip = workflows.round_trip(watcher, drive, events=events, h264=False, out=tmp_path / "run")
    (tmp_path / "alarms.csv").write_text("time\n3\n30\n")
    logged = workflows.score(tmp_path / "alarms.csv", events, hours=1)
    assert [errors(each.scores[0]) for each in (trip, logged)] == [(0, 1, 0), (0, 1, 1)]


@pytest.mark.large
def test_a_streaming_model_keeps_its_own_state_under_each_condition(fleet, tmp_path):
    factory = f"{streaming_networks.__file__}:Causal"
    model = write_model(tmp_path, source={"factory": factory}, state={"frames": 1})
    workflows.export(model, out=tmp_path / "bundle")
    drive, events = fleet.with_name("a.mkv"), tmp_path / "events.csv"
    events.write_text("start,end\n2,4\n")
    options = {"attacks": ["glare:strength=5"], "h264": False, "frames": False}
    workflows.round_trip(tmp_path / "bundle", drive, events=events, out=tmp_path / "run", **options)
    traces = [Trace.load(file) for file in (tmp_path / "run").rglob("*.npz")]
    said = only(watched(tmp_path / "bundle", drive)[0], "verdict", "time", "alarm_probability")
    same = [said == [*zip(each.time, each.probability[:, 0], strict=True)] for each in traces]
    assert sorted(same) == [False, True]


@pytest.mark.large
def test_compare_takes_two_runs_of_drives(cli, watcher, model, fleet, tmp_path):
    for name, bundle in (("old", watcher), ("new", model(threshold=0.999999))):
        workflows.round_trip(bundle, events=fleet, rate=1, frames=False, out=tmp_path / name)
    assert cli("compare", tmp_path / "old", tmp_path / "old").status == 0
    done = cli("compare", tmp_path / "old", tmp_path / "new")
    assert done.status == 1
    assert "FAIL: clean: missed alarms: It caught 3 of 3 incidents before, and 0 now" in done.out


def test_a_stored_round_trip_still_opens_whole(cli, tmp_path):
    run = shutil.copytree(ROOT / "tests/stored/format-2/round-trip", tmp_path / "run")
    (trip,) = read_streams(run)
    assert (errors(trip.scores[0]), trip.requirements[0].outcome) == ((0, 3, 3), "inconclusive")
    assert cli("report", run).status == cli("compare", run, run).status == 0
    page = (run / "report.html").read_text()
    assert (page.count('aria-label="Timeline"'), page.count("data:image/jpeg") > 2) == (8, True)
    assert f"threshold: {trip.operating_points[0].threshold}" in page
    cli("report", run, "--no-frames")
    assert not any(b"image/jpeg" in file.read_bytes() for file in run.rglob("*.*"))
