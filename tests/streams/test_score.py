import json
import math

import pytest

from cabinbench import workflows
from cabinbench.bench.streams.alarm_logs import from_our_events
from tests.footage import only, watched, write_drive

EVENTS = "start,end\n100,110\n500,520\n900,905\n"
ALARMS = "time\n103\n300\n521.5\n2000\n"


@pytest.fixture
def files(tmp_path):
    def write(alarms, events=EVENTS):
        (tmp_path / "alarms").write_text(alarms, encoding="utf-8", newline="")
        (tmp_path / "events").write_text(events, encoding="utf-8", newline="")
        return tmp_path / "alarms", tmp_path / "events"

    return write


def as_lines(events):
    return "".join(json.dumps(event) + "\n" for event in events)


def figures(results):
    return [(s.missed_alarms.count, s.missed_alarms.of, s.false_alarms) for s in results.scores]


def test_the_figures_are_those_worked_out_by_hand(files):
    (score,) = workflows.score(*files(ALARMS), hours=1).scores
    assert (score.missed_alarms.count, score.missed_alarms.of, score.missed_at[0].time) == (
        1,
        3,
        900,
    )
    assert (score.median_seconds_to_alarm, score.longest_seconds_to_alarm) == (12.25, 21.5)
    assert [moment.time for moment in score.false_at] == [300, 2000]
    assert score.quiet_hours * 3600 == pytest.approx(3600 - 35 - 3 * (1 + 2 + 1))
    assert score.false_alarms_per_hour_at_most * score.quiet_hours == pytest.approx(6.296, abs=1e-3)


def test_no_false_alarm_still_has_an_upper_bound(files):
    (score,) = workflows.score(*files("time\n", "start,end\n"), hours=10).scores
    assert score.false_alarms_per_hour == 0
    assert score.false_alarms_per_hour_at_most == pytest.approx(-math.log(0.05) / 10)


@pytest.mark.parametrize(
    ("alarms", "events"),
    [
        (
            "\ufeffAlarms, car 7\r\n Timestamp ;Speed\r\n"
            "103,0;1\r\n\r\n300;1\r\n521,5;1\r\n2000;1\r\n",
            EVENTS,
        ),
        ("time\n0:01:43\n00:05:00\n0:08:41.5\n0:33:20\n", EVENTS),
        (as_lines({"time": t} for t in (2000, 103, 300, 521.5)) + '{"ti', EVENTS),
        (ALARMS, "start,end,label\n100,110,Fight\n500,520,fight\n900,905,fight\n290,310,calm\n"),
        (ALARMS, EVENTS + "102,106\n"),
        (
            "time\n" + "".join(f"{1767225600 + t}\n" for t in (103, 300, 521.5, 2000)),
            "start,end\n2026-01-01T01:01:40+01:00,2026-01-01T00:01:50Z\n"
            "2026-01-01 00:08:20Z,2026-01-01 00:08:40Z\n"
            "2026-01-01T00:15:00Z,2026-01-01T00:15:05Z\n",
        ),
    ],
)
def test_logs_as_people_save_them_give_the_same_score(files, alarms, events):
    assert figures(workflows.score(*files(alarms, events), hours=1, alarm="fight")) == [(1, 3, 2)]


@pytest.mark.parametrize("column", ["alarm", "label"])
def test_a_log_of_every_verdict_gives_its_own_hours(files, column):
    def said(t):
        on = 103 <= t < 111 or 300 <= t < 336
        return int(on) if column == "alarm" else "fight" if on else "calm"

    log = f"time,{column}\n" + "".join(f"{t},{said(t)}\n" for t in range(800))
    (score,) = workflows.score(*files(log), alarm="fight").scores
    assert (score.missed_alarms.count, score.unwatched, score.false_alarms) == (2, 1, 1)
    assert score.quiet_hours * 3600 == pytest.approx(800 - 14 - 24)
    assert score.quiet_time_in_alarm == pytest.approx(36 / 762)


def test_a_pipeline_that_never_fired_missed_everything(cli, files):
    log = files("time,label\n" + "".join(f"{t},NonViolence\n" for t in range(1000)))
    cli("score", *log).refused("--alarm")
    cli("score", *log, "--alarm", "NonVoilence").refused("did you mean")
    assert figures(workflows.score(*log, alarm="Violence")) == [(3, 3, 0)]


def test_only_time_with_a_verdict_is_watched_and_only_once(files):
    said = {t: "calm" if t < 50 else "" for t in (*range(100), *range(200, 300))} | {102: "fight"}
    rows = "".join(f"rtsp://a:hunter2@b,{t},{label},4000\n" * 5 for t, label in said.items())
    log = files("camera,time,label,latency_ms\n" + rows, "start,end\n100,110\n250,260\n")
    results = workflows.score(*log, alarm="fight")
    (score,) = results.scores
    assert (score.quiet_hours * 3600, score.blind_hours * 3600) == pytest.approx((50, 150 + 2 + 97))
    assert (score.median_seconds_to_alarm, score.unwatched) == (6, 1)
    assert "hunter2" not in results.model_dump_json()


def test_an_alarm_that_is_always_on_is_not_flattered(cli, files):
    done = cli("score", *files("start,end\n5,3600\n"), "--hours", 1)
    assert "0 of 3 incidents raised no alarm" in done.out
    assert "the alarm was on for >99% of the quiet time" in done.out


def test_drives_are_matched_by_name(files):
    alarms = "drive,time\nmonday.mp4,103\nfriday.mp4,103\n"
    events = "video,start,end\nvideos\\Monday.mp4,100,110\ntuesday,100,110\n"
    assert figures(workflows.score(*files(alarms, events), hours=3)) == [(1, 2, 1)]
    assert figures(workflows.score(*files(alarms, events), hours=1, camera="monday")) == [(0, 1, 0)]
    other_day = files("drive,time\nb/front.mp4,103\n", "drive,start\na/front.mp4,102\n")
    assert figures(workflows.score(*other_day, hours=3)) == [(1, 1, 1)]


@pytest.mark.parametrize(
    ("alarms", "events", "words"),
    [
        ("time\n12:30\n", EVENTS, "line 2: the time '12:30' isn't clear"),
        ('time\n"1,234"\n', EVENTS, "'1,234' isn't clear"),
        ("time\n1767225600000\n", EVENTS, "isn't clear"),
        ("time\nnan\n", EVENTS, "isn't clear"),
        ("time\n1767225600\n", EVENTS, "Unix or zoned time, but the events in seconds"),
        ("time\n1767225600\n", "start\n2026-01-01 00:00:00\n", "no time zone"),
        ("time\n5\n1767225600\n", EVENTS, "mixes"),
        (ALARMS, "start,end\n9,3\n", "ends before it starts"),
        (ALARMS, "100,110\n", "no header"),
        (ALARMS, "start,label\n1,calm\n2,fight\n", "--alarm"),
        ("time,alarm\n1,maybe\n", EVENTS, "true or false"),
        ("time,alarm\n1,1\n2,0\n", EVENTS, "leave out --hours"),
        ("time,drive\n1,monday\n", "start,drive\n1,Monday.\n", "one source?"),
        ("time,alarm,latency_ms\n1,1,slow\n", EVENTS, "give milliseconds"),
        ("time,camera\n1,a\n1,b\n", EVENTS, "--camera"),
        ('[{"time": 1}]\n', EVENTS, "line 1: it isn't one JSON object"),
    ],
)
def test_what_is_unclear_is_refused(cli, files, alarms, events, words):
    cli("score", *files(alarms, events), "--hours", 1).refused(words)


def test_our_own_log_needs_no_options(cli, files, watcher, drive):
    log = as_lines(watched(watcher, drive)[0])
    (score,) = workflows.score(*files(log, "start,end\n2,4\n")).scores
    assert (score.missed_alarms.count, score.median_seconds_to_alarm, score.false_alarms) == (
        0,
        0.4,
        0,
    )
    assert workflows.score(*files(log, "start,end\n")).scores[0].false_alarms == 1
    cli("score", *files(log, "start,end\n7200,7210\n")).refused("--offset")
    assert figures(workflows.score(*files(log, "start,end\n7202,7204\n"), offset=7200)) == [
        (0, 1, 0)
    ]


def test_windows_that_span_a_join_do_not_count(watcher, tmp_path):
    """Each calm clip follows a fight, which the windows over the join still show."""
    for name, seconds in {"a": "ff", "b": "cc", "c": "f", "d": "cc", "e": "cc"}.items():
        write_drive(tmp_path / f"{name}.mkv", seconds)
    (tmp_path / "clips.csv").write_text(
        "path,label\na.mkv,fight\nb.mkv,calm\nc.mkv,fight\nd.mkv,fight\ne.mkv,calm"
    )
    workflows.replay(
        tmp_path / "clips.csv", to=tmp_path / "all.mkv", alarm="fight", log=tmp_path / "log"
    )
    events = watched(watcher, tmp_path / "all.mkv")[0]
    assert {(2.2, "fight"), (5.4, "fight")} < set(only(events, "verdict", "time", "label"))
    (tmp_path / "said").write_text(as_lines(events))
    results = workflows.score(tmp_path / "said", tmp_path / "log")
    assert figures(results) == [(1, 3, 0)]
    assert results.scores[0].quiet_hours * 3600 == pytest.approx(2 * 6 * 0.2)
    (tmp_path / "said").write_text("start,end\n1,1.5\n2.1,2.4\n7.1,8.5\n")
    assert figures(workflows.score(tmp_path / "said", tmp_path / "log", window=0.75)) == [(2, 3, 1)]


def test_the_round_trip_goes_into_the_runs_report(cli, brightness, clip_list, flicker, tmp_path):
    workflows.evaluate(brightness, clip_list, out=tmp_path, split="test", attacks=["noise"])
    done = cli(
        "round-trip",
        brightness,
        clip_list,
        "--split",
        "test",
        "--attack",
        flicker,
        "--out",
        tmp_path,
    )
    (stored,) = (json.loads(file.read_text()) for file in (tmp_path / "streams").iterdir())
    assert {s["name"]: s["missed_alarms"]["count"] for s in stored["scores"]} == {
        "clean, lossless": 0,
        "clean, H.264": 0,
        "flicker:steps=20, lossless": 1,
        "flicker:steps=20, H.264": 1,
    }
    page, headline = (
        (tmp_path / "report.html").read_text(),
        "On a stream: 1 of 2 incidents raised no",
    )
    assert (done.status, headline in done.out) == (0, True)
    assert page.index(headline) < page.index("Accuracy under each attack")
    assert 'alt="Attacked frame"' in page
    assert not list(tmp_path.rglob("*.m[kp]*"))


@pytest.mark.parametrize(("row", "suffix"), [(2, "mkv"), (3, "mp4")])
def test_the_round_trip_is_replay_then_run_then_score(
    watcher, drive, flicker, tmp_path, row, suffix
):
    events, played = tmp_path / "events.csv", tmp_path / f"a.{suffix}"
    events.write_text("start,end\n2,4\n")
    trip = workflows.round_trip(
        watcher, drive, attacks=[flicker], events=events, out=tmp_path / "run"
    )
    workflows.replay(drive, to=played, attack=flicker, events=events, log=tmp_path / "log")
    (tmp_path / "<b>said").write_text(as_lines(watched(watcher, played)[0]))
    (score,) = workflows.score(tmp_path / "<b>said", tmp_path / "log", out=tmp_path / "run").scores
    assert score.model_dump(exclude={"name"}) == trip.scores[row].model_dump(exclude={"name"})
    assert score.median_seconds_to_alarm > trip.scores[0].median_seconds_to_alarm
    page = (tmp_path / "run/report.html").read_text()
    assert (page.count("<h2>On a stream"), "<b>said" in page) == (2, False)


def test_a_later_runs_end_says_nothing_of_an_earlier_runs_camera():
    engine = dict.fromkeys(("backend", "precision", "device", "hash"), "x") | {"versions": {}}
    start = {"event": "start", "model": "m", "engine": engine, "live": True, "alarm_label": "fight"}
    start |= {"hold_seconds": 0, "window_seconds": 2, "window_frames": 8, "rate": 5}
    rows = []
    for source, began, lasted in (("front", 1000.0, 1), ("rear", 5000.0, 60)):
        verdict = {
            "source": source,
            "time": 1,
            "clock": began + 1,
            "label": "calm",
            "latency_ms": 1,
        }
        rows += [start | {"sources": [source], "clock": began}, {"event": "verdict", **verdict}]
        rows.append({"event": "stop", "clock": began + lasted})
    for by_source in from_our_events([("log", row) for row in rows]).ticks.values():
        assert [[tick.raised for tick in own] for own in by_source.values()] == [
            [False],
            [False, None],
        ]
