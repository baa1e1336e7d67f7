"""`round-trip --to --alarms` against small pipelines, in real time and so all at once."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from cabinbench import workflows
from cabinbench.bench.drives import pipeline
from cabinbench.core.errors import InputError
from cabinbench.runtime.replay.sink import Sink, SinkWriter
from tests import bags, footage
from tests.mqtt_broker import Broker, needs_mosquitto
from tests.rtsp_server import free_port

FIRST_STAMP = 1_800_000_000 * 10**9 + 123_456_000
DARKEN = "def darken(clip, rng):\n    return clip - 16\n"
GATE = """independent: true
requirements:
  - false alarms an hour are at most 1
  - missed alarms under the worst case are at most 1%
"""
LEVELS = {"c": 100, "f": 136, "x": 170}
"""A fight that darkening hides, and a bright moment that raises a false alarm either way."""


class Pipeline:
    """It stands behind a sink, judges every fifth frame by its brightness, and adds to a log."""

    def __init__(self, say, dies_at=1e9, subscribed=True, sleeps=(0, 0)):
        self.say, self.dies_at, self.subscribed, self.sleeps = say, dies_at, subscribed, sleeps
        self.frames, self.was_on, self.began = 0, False, None

    @contextmanager
    def open(self, video):
        subscribers = None if self.subscribed is None else lambda: self.subscribed
        yield SinkWriter(lambda *frame: frame, self.send, subscribers)

    def send(self, frame):
        info, picture = frame
        self.frames += 1
        stamp, is_on = FIRST_STAMP + round(info.time * 10**9), bool(picture.mean() > 128)
        if picture.mean() < 90 and self.began is None:
            self.began = info.time  # of the attacked drive
        since = -1 if self.began is None else info.time - self.began
        is_down = since >= self.dies_at or self.sleeps[0] <= since < self.sleeps[1]
        if self.frames % 5 == 0 and not is_down:
            if (message := self.say(self, is_on, stamp)) is not None:
                with self.log.open("a") as file:
                    print(json.dumps(message), file=file)
            self.was_on = is_on
        return stamp


def verdicts(self, is_on, stamp):
    return {"stamp": stamp, "alarm": is_on, "frames": self.frames}


def changes(self, is_on, stamp):
    return None if is_on == self.was_on else is_on


def objects(self, is_on, stamp):
    found = {"@timestamp": "2020-01-01T00:00:00Z", "sensorId": "a", "objects": ["1|0|0|9|9|fight"]}
    return found if is_on else None


def stalls(self, is_on, stamp):
    """Its timer goes on after its camera has stopped, 3 s into the attacked drive."""
    if self.began is None or stamp < FIRST_STAMP + (self.began + 3) * 10**9:
        self.last = {"alarm": is_on, "frames": self.frames}
    return self.last


def beside_a_heartbeat(self, is_on, stamp):
    """It dies under the attack, and another program goes on writing to the same place."""
    said = changes(self, is_on, stamp) if self.began is None else None
    return {"battery": 12.6} if said is None else said


CASES = {
    "stalls": (Pipeline(stalls), {}),
    "heartbeat": (Pipeline(beside_a_heartbeat), {}),
    "other camera": (Pipeline(lambda *_: {"alarm": False, "latency_ms": 9}, subscribed=None), {}),
    "other word": (Pipeline(lambda _, on, at: "violence" if on else "calm"), {"alarm": "fight"}),
    "verdicts": (Pipeline(verdicts), {"mcap": "verdicts.mcap"}),
    "gated": (Pipeline(verdicts), {"suite": "gate.yaml"}),
    "changes": (Pipeline(changes), {}),
    "deepstream": (Pipeline(objects), {"fields": ["deepstream"], "alarm": "fight"}),
    "own clock": (Pipeline(lambda _, on, at: {"time": at / 1e9 - 0.517, "alarm": on}), {}),
    "lossy": (Pipeline(lambda s, on, at: verdicts(s, on, at) | {"frames": s.frames // 2}), {}),
    "never subscribed": (Pipeline(verdicts, subscribed=False), {}),
    "silent": (Pipeline(lambda *_: None), {}),
    "blind": (Pipeline(lambda *_: {"alarm": False, "frames": 0}), {}),
    "nested": (Pipeline(lambda _, on, at: {"result": {"violent": on}}), {}),
    "dies": (Pipeline(verdicts, dies_at=1), {"suite": "gate.yaml"}),
    "dies at the end": (Pipeline(verdicts, dies_at=6.5), {}),
    "sleeps": (Pipeline(verdicts, sleeps=(0.6, 4.6)), {}),
    "alarms alone, dies": (Pipeline(changes, dies_at=1), {}),
    "two cameras": (Pipeline(lambda s, on, at: {"camera": f"c{s.frames % 2}", "alarm": on}), {}),
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipelines")
    footage.write_drive(folder / "drive.mkv", "cfcccxc", LEVELS)
    (folder / "events.csv").write_text("start,end\n1,2\n")
    (folder / "dark.py").write_text(DARKEN)
    (folder / "gate.yaml").write_text(GATE)
    return folder


@pytest.fixture(scope="module")
def trips(project):
    def find_sink(name, crf):
        return Sink(name, CASES[name][0].open, live=True, lossless=True)

    def trip(name):
        behind, options = CASES[name]
        behind.log = project / f"{name}.jsonl"
        options = options | {
            key: project / options[key] for key in options.keys() & {"mcap", "suite"}
        }
        return workflows.round_trip(
            None,
            project / "drive.mkv",
            events=project / "events.csv",
            attacks=[f"{project}/dark.py:darken"],
            to=name,
            alarms=behind.log,
            window=0.4,
            wait=2,
            out=project / name,
            **options,
        )

    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(len(CASES)) as pool:
        patch.setattr(pipeline, "find_sink", find_sink)
        futures = {name: pool.submit(trip, name) for name in CASES}
    return futures


def figures(results):
    return [(score.missed_alarms.count, score.false_alarms) for score in results.scores]


@pytest.mark.parametrize("name", ["verdicts", "changes", "deepstream", "own clock", "lossy"])
def test_any_way_of_speaking_gets_the_same_score(trips, name):
    results = trips[name].result()
    assert figures(results) == [(0, 1), (1, 1)] and not results.inconclusive
    has_latency = [bool(condition.latency_ms) for condition in results.conditions]
    assert has_latency == [name in ("verdicts", "lossy")] * 2
    assert ("counted only" in str(results.cautions)) == (name == "lossy")


@pytest.mark.parametrize(
    ("name", "clean_counts", "why"),
    [
        ("never subscribed", False, "nothing subscribed"),
        ("silent", False, "said nothing"),
        ("nested", False, "give --field alarm=PATH. The first has result.violent"),
        ("blind", False, "count of frames stood still"),
        ("stalls", True, "count of frames stood still"),
        ("heartbeat", False, "never spoke again"),
        ("other camera", False, "nothing shows that the pipeline got the frames"),
        ("other word", False, "never said 'fight', only calm, violence"),
        ("dies", True, "fell silent"),
        ("dies at the end", True, "fell silent"),
        ("sleeps", True, "was silent from"),
        ("alarms alone, dies", False, "never spoke again"),
    ],
)
def test_a_pipeline_that_was_not_there_gives_no_result(trips, name, clean_counts, why):
    results = trips[name].result()
    clean, attacked = results.conditions
    assert results.inconclusive and why in attacked.no_result[0]
    assert bool(clean.no_result) != clean_counts
    assert results.scores[1].missed_alarms is None and not results.scores[1].quiet_hours


def test_a_suite_fails_a_fooled_pipeline_but_not_a_dead_one(trips):
    fooled, dead = ([r.outcome for r in trips[n].result().requirements] for n in ("gated", "dies"))
    assert fooled == ["fail", "fail"] and dead == ["fail", "inconclusive"]


def test_two_cameras_are_refused(trips):
    with pytest.raises(InputError, match="pick one with --camera"):
        trips["two cameras"].result()


def test_the_verdicts_are_written_as_a_bag(trips, project):
    trips["verdicts"].result()
    topics = bags.read_back(project / "verdicts.mcap")
    clean = topics["/cabinbench/drive_mkv/clean/verdicts"]
    assert {(time - 10**18) // 10**9 for time, verdict, _ in clean if verdict.alarm} == {1, 5}


@pytest.mark.large
@needs_mosquitto
def test_our_own_loop_as_a_pipeline_over_udp_and_mqtt(tmp_path, watcher, cli):
    drive = footage.write_drive(tmp_path / "drive.mkv", "cccfffcccc")
    (events := tmp_path / "events.csv").write_text("start,end\n3,6\n")
    stream = f"udp://127.0.0.1:{free_port(2)}"
    with (
        Broker(tmp_path) as broker,
        footage.command("run", watcher, stream, "--publish", broker.url(), into=tmp_path / "seen"),
    ):
        done = cli(
            *("round-trip", drive, "--events", events, "--out", tmp_path / "run", "--wait", 60),
            *("--to", stream, "--alarms", broker.url()),
        )
    assert done.status == 0, done.out + done.err
    (stored,) = (tmp_path / "run/streams").glob("*.json")
    results = json.loads(stored.read_text())
    (score,) = results["scores"]
    assert (score["missed_alarms"]["count"], score["false_alarms"]) == (0, 0)
    assert results["conditions"][0]["latency_ms"]["samples"] > 20
