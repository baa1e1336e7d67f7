import json
import math
import random
from datetime import datetime, timedelta

import numpy as np
import openpyxl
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


def test_a_verdict_in_an_unknown_column_is_not_taken_for_an_alarm(cli, files):
    log = files("time,score\n" + "".join(f"{t},0.0{t}\n" for t in range(100)))
    cli("score", *log, "--hours", 1).refused("a row for every verdict", "score")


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
    assert "all 3 incidents raised an alarm" in done.out
    assert "the alarm was on for >99% of the quiet time" in done.out


def test_a_name_that_is_typed_another_way_is_the_same(cli, files):
    alarms = "camera,time\ncafé,103\nCAFE\u0301.,503\n"
    events = "camera,start,end,label\nCafé,100,110,Fight.\ncafé.,500,510,\uff46ight\n"
    assert figures(workflows.score(*files(alarms, events), hours=1, alarm="fight")) == [(0, 2, 0)]
    for label in ("figth", "**fight**", "\x1b[31mfight\x1b[0m"):
        log = files(alarms, events + f"café,900,910,{label}\n")
        cli("score", *log, "--hours", 1, "--alarm", "fight").refused("line 4", "to be 'fight'?")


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
        ("time\n20260101000000\n", EVENTS, "isn't clear"),
        ("time\nnan\n", EVENTS, "isn't clear"),
        ("time\n1767225600\n", EVENTS, "Unix or zoned time, but the events in seconds"),
        ("time\n1767225600\n", "start\n2026-01-01 00:00:00\n", "no time zone"),
        ("time\n5\n1767225600\n", EVENTS, "mixes"),
        (ALARMS, "start,end\n9,3\n", "ends before it starts"),
        (ALARMS, "100,110\n", "no header"),
        (ALARMS, "start,label\n1,calm\n2,fight\n", "--alarm"),
        ("time,alarm\n1,maybe\n", EVENTS, "true or false"),
        ("time,alarm\n1,1\n2,0\n", EVENTS, "leave out --hours"),
        ("time,drive\n1,monday\n", "start,drive\n1,Mon-day\n", "one source?"),
        ("time,alarm,latency_ms\n1,1,slow\n", EVENTS, "give milliseconds"),
        ("time,camera\n1,a\n2,\n", EVENTS, "line 3: the source is empty"),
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
        0.24,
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
        "On a stream: 1 of 2 incidents was missed",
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
    rows = []
    for source, began, lasted in (("front", 1000.0, 1), ("rear", 5000.0, 60)):
        rows.append(start_of_run(sources=[source], clock=began, live=True))
        rows.append(verdict(1, "calm", source=source, clock=began + 1))
        rows.append({"event": "stop", "clock": began + lasted})
    for by_source in from_our_events([("log", row) for row in rows]).entries.values():
        assert [[entry.raised for entry in own] for own in by_source.values()] == [
            [False],
            [False, None],
        ]


def test_a_row_for_each_window_gives_its_verdict_at_the_windows_end(files):
    rows = "".join(f"{t - 4},{t},{t in (51, 52, 80, 81)}\n" for t in range(4, 101))
    results = workflows.score(*files("start,end,alarm\n" + rows, "start,end\n50,54\n"))
    (score,) = results.scores
    assert (results.window_seconds, score.median_seconds_to_alarm, score.false_alarms) == (4, 1, 1)
    assert score.quiet_hours * 3600 == pytest.approx(97 - (1 + 4 + 4 + 1))
    raised = "".join(line + "\n" for line in rows.split() if "True" in line)
    log = files("start,end,alarm\n" + raised, "start,end\n50,54\n")
    (score,) = workflows.score(*log, hours=1).scores
    assert (score.median_seconds_to_alarm, score.false_alarms) == (1, 1)


@pytest.mark.parametrize(
    "events",
    [
        "Start Time,End Time\n40,54",
        "start,duration\n40,14",
        "onset|offset\n0:00:40|0:00:54",
        "start (mm:ss);length (ms)\n0:40;14000",
        "frame_start,frame_end\n1000,1350",
        '{"startTime": 40, "endTime": 54}',
        "date,start,end\n2026-03-01,0:00:40,0:00:54",
    ],
)
def test_an_event_however_it_is_written(files, events):
    (score,) = workflows.score(*files("time\n53\n", events), hours=1, fps=25).scores
    assert (score.median_seconds_to_alarm, score.false_alarms) == (13, 0)
    assert score.quiet_hours * 3600 == pytest.approx(3600 - 14 - 4)


@pytest.mark.parametrize(
    ("events", "words"),
    [
        ("start,end\n46082.5,46082.5002", "spreadsheet's date"),
        ("start\n03/04/2026 10:00:00", "day or the month"),
        ("start,fight_end\n1,2", "'fight_end' looks like a time"),
        ("fight_start,fight_end\n1,2", "'fight_start' looks like a time"),
        ("start_frame\n100", "--fps"),
        ("start,type\n1,fight\n9,calm", "'type' seems to say which rows"),
        ("start,is_fight\n1,1\n9,0", "'is_fight' seems to say which rows"),
        ("date,start\n2026-03-01,5\n2026-03-02,5", "start again with each 'date'"),
        ("car,camera,start\na,x,1\na,y,2\nb,x,3", "add a column 'source'"),
    ],
)
def test_unclear_events_are_refused(cli, files, events, words):
    cli("score", *files(ALARMS, events), "--hours", 1, "--alarm", "fight").refused(words)


def test_dates_in_a_spreadsheet_and_in_a_column_of_their_own(files, tmp_path):
    book, midnight = openpyxl.Workbook(), datetime(2026, 3, 2)
    book.active.append(["From", "To"])
    book.active.append([midnight, midnight + timedelta(seconds=10)])
    book.save(tmp_path / "events.xlsx")
    alarms, _ = files("Date,Time\n2026-03-01,00:00:02\n2026-03-02,00:00:03\n")
    (score,) = workflows.score(alarms, tmp_path / "events.xlsx", hours=48).scores
    assert (score.median_seconds_to_alarm, score.false_alarms) == (3, 1)


def start_of_run(**changes):
    engine = dict.fromkeys(("backend", "precision", "device", "hash"), "x") | {"versions": {}}
    start = {"event": "start", "format": 1, "model": "m", "engine": engine, "alarm_label": "fight"}
    start |= {"sources": ["cam"], "live": False, "clock": None, "hold_seconds": 0}
    return start | {"window_seconds": 2, "window_frames": 8, "rate": 5} | changes


def verdict(time, label, **more):
    said = {"event": "verdict", "source": "cam", "time": time, "clock": None, "label": label}
    return said | {"latency_ms": 30} | more


def test_an_alarm_less_than_a_second_early_is_not_false(files):
    said = [verdict(n / 5, "fight" if n == 50 else "calm") for n in range(10, 100)]
    log = as_lines([start_of_run(), *said])
    assert figures(workflows.score(*files(log, "start,end\n10.96,12\n"))) == [(1, 1, 0)]
    assert figures(workflows.score(*files(log, "start,end\n11.04,12\n"))) == [(1, 1, 1)]


@pytest.mark.parametrize("seed", range(20))
def test_the_same_verdicts_score_the_same_in_our_log_and_in_a_table(files, seed):
    rng = random.Random(seed)
    window, frames, hold = rng.choice([1, 2, 3]), rng.choice([4, 8, 16]), rng.choice([0, 0.5, 2])
    said, last_raised, label = [], -math.inf, "calm"
    for time in (n / 5 for n in range(5 * window, 600)):
        label = rng.choice(["calm", "calm", "fight", None]) if rng.random() < 0.2 else label
        if label == "fight":
            last_raised = time
        elif label and round(time - last_raised, 6) >= hold:
            last_raised = -math.inf
        said.append(verdict(time, label, alarm=last_raised > 0 or (label and False)))
    start = start_of_run(window_seconds=window, window_frames=frames, hold_seconds=hold)

    def table(*keys):
        cells = ([line[key] if line[key] is not None else "" for key in keys] for line in said)
        return "\n".join(",".join(map(str, row)) for row in (keys, *cells))

    def scored(alarms, events, **options):
        (score,) = workflows.score(*files(alarms, events), **options).scores
        return json.loads(score.model_dump_json(), parse_float=lambda text: round(float(text), 6))

    starts = [round(10 * n + rng.uniform(0, 5), 2) for n in range(12)]
    events = "start,end\n" + "".join(f"{t},{t + rng.uniform(0, 3):.2f}\n" for t in starts)
    ours, told = scored(as_lines([start, *said]), events), {"window": window, "alarm": "fight"}
    assert scored(table(*said[0]), events, **told) == ours
    assert scored(table("source", "time", "label"), events, hold=hold, **told) == ours

    parts = np.searchsorted(np.cumsum([rng.randrange(20, 120) for _ in range(40)]), range(1200))
    frame = {"length": 0.1, "clock": None, "attacked": False, "group": None}
    replayed = [{"event": "replay", "format": 1, "incidents_known": True}] + [
        frame | {"time": n / 10, "part": part, "incident": None if part % 2 else part}
        for n, part in enumerate(parts.tolist())
    ]
    told |= {"hold": hold, "window_frames": frames}
    ours = scored(as_lines([start, *said]), as_lines(replayed))
    assert scored(table("source", "time", "label"), as_lines(replayed), **told) == ours


def test_time_between_runs_is_no_gap_but_a_run_with_no_picture_is(files):
    lines = []
    for began, verdicts in ((1.8e9, 50), (1.8e9 + 5000, 50), (1.8e9 + 9000, 0)):
        lines.append(start_of_run(live=True, clock=began))
        lines += [verdict(2 + n / 5, "fight", clock=began + 2 + n / 5) for n in range(verdicts)]
        lines.append({"event": "stop", "clock": began + 12})
    (score,) = workflows.score(*files(as_lines(lines), "start,end\n")).scores
    assert (score.quiet_hours * 3600, score.false_alarms) == (pytest.approx(20), 2)
    assert score.blind_hours * 3600 == pytest.approx(12, abs=0.21)


def test_cameras_that_differ_only_in_what_is_hidden_stay_apart(files):
    one, two = (f"rtsp://me:hunter2@127.0.0.1/live?channel={n}&password=hunter2" for n in (1, 2))
    events = f"camera,start,end\n{one},100,110\n"
    results = workflows.score(*files(f"camera,time\n{two},103\n", events), hours=1)
    assert (figures(results), "hunter2" in results.model_dump_json()) == ([(1, 1, 1)], False)
    stored = "rtsp://***@127.0.0.1/live?channel={}&password=***"
    alarms = f"camera,time\n{stored.format(1)},103\n{stored.format(2)},103\n"
    assert figures(workflows.score(*files(alarms, events), hours=1)) == [(0, 1, 1)]


def test_a_drives_name_is_kept_but_for_control_characters(files, tmp_path):
    alarms = "video,time,\x1b[2J\npassengers=2/a.mp4,5,\npassengers=3/\x1b.mp4,5,\n"
    results = workflows.score(*files(alarms, "start\n"), hours=1, out=tmp_path / "run")
    names = [moment.source for moment in results.scores[0].false_at]
    assert names == ["passengers=2/a.mp4", r"passengers=3/\x1b.mp4"]
    assert "\x1b" not in (tmp_path / "run/report.html").read_text()


def two_cameras(column):
    """Camera B alarms during camera A's incident, and A never does."""
    rows = (f"{t},{int(c == 'B' and t == 52)},{c}\n" for t in range(2, 101) for c in "AB")
    return f"time,alarm,{column}\n" + "".join(rows)


def test_cameras_in_a_column_of_an_unknown_name_are_not_merged(cli, files):
    events = "start,end,{}\n50,54,A\n"
    log = files(two_cameras("source"), events.format("source"))
    assert figures(workflows.score(*log)) == [(1, 1, 1)]
    for events_file in (events.format("eye"), "start,end\n50,54\n"):
        log = files(two_cameras("eye"), events_file)
        cli("score", *log).refused("several verdicts for one time", "'eye'", "'source'")


@pytest.mark.parametrize("alarms", ["time,Eye\n52,B\n", "time,Eye\n52,B\n80,A\n"])
def test_an_unknown_column_that_both_files_have_may_name_cameras(cli, files, alarms):
    log = files(alarms, "start,end,eye\n50,54,A\n")
    cli("score", *log, "--hours", 1).refused("both have a column 'Eye'")
    log = files(alarms.replace("Eye", "notes"), "start,end,notes\n50,54,A\n")
    assert workflows.score(*log, hours=1).scores[0].missed_alarms.count == 0


def test_a_shared_column_that_splits_no_source_is_harmless(files):
    log = files("time,camera,eye\n52,a,x\n52,b,y\n", "start,camera,eye\n51,a,x\n")
    assert figures(workflows.score(*log, hours=1)) == [(0, 1, 1)]


def test_verdicts_whose_times_are_rounded_count_as_one_with_a_note(files):
    rows = "".join(f"{n // 5},{int(n == 262)},0.{n}\n" for n in range(500))
    results = workflows.score(*files("time,alarm,p\n" + rows, "start,end\n50,54\n"))
    assert figures(results) == [(0, 1, 0)]
    assert "several verdicts for 100 times" in results.cautions[0]


def test_our_two_logs_cannot_be_given_in_each_others_place(cli, files):
    ran, replayed = as_lines([start_of_run()]), as_lines([{"event": "replay", "format": 1}])
    cli("score", *files(replayed, EVENTS)).refused("give the alarms first")
    cli("score", *files(ALARMS, ran), "--hours", 1).refused("is the log of a run")
    cli("score", *files(as_lines([start_of_run(format=99)]))).refused("format 99 is too new")
