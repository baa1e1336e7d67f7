"""`round-trip` against the example node."""

import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest

from cabinbench import workflows
from tests import footage
from tests.support import ROOT, SHAPE

LEVELS = {"c": 100, "f": 136, "x": 170}
"""A fight that darkening hides, and a bright moment that raises a false alarm either way."""


@contextmanager
def example_node(model, *options):
    words = [sys.executable, ROOT / "examples/ros_node/detector_node.py", model, *map(str, options)]
    with subprocess.Popen(words) as node:
        try:
            yield node
        finally:
            node.kill()


@pytest.fixture
def trip(tmp_path):
    drive = footage.write_drive(tmp_path / "drive.mkv", "cfffccccxxc", LEVELS)
    (tmp_path / "events.csv").write_text("start,end\n1,4\n")
    (tmp_path / "dark.py").write_text("def darken(clip, rng):\n    return clip - 16\n")

    def run(model=None, **options):
        live = {"to": "ros2:/cabin/image", "alarms": "ros2:/cabin/alarms", "wait": 30}
        options = options if model else live | {"window": SHAPE.seconds} | options
        out = tmp_path / ("offline" if model else "live")
        return workflows.round_trip(
            model, drive, events=tmp_path / "events.csv", out=out, **options
        )

    return run


@pytest.fixture
def node(tmp_path):
    footage.write_onnx_model(tmp_path)
    plain = "--mean", 0, 0, 0, "--std", 1, 1, 1, "--window", SHAPE.seconds
    with example_node(tmp_path / "model.onnx", *plain) as process:
        yield process


def figures(results):
    return [(score.missed_alarms.count, score.false_alarms) for score in results.scores]


def test_the_node_gets_the_scores_of_the_offline_round_trip(trip, node, tmp_path):
    attacks = [f"{tmp_path}/dark.py:darken"]
    live = trip(attacks=attacks, window_frames=SHAPE.frames)
    offline = trip(tmp_path / "model.yaml", attacks=attacks, h264=False)
    assert figures(live) == figures(offline) == [(0, 1), (1, 1)]
    assert live.conditions[0].latency_ms.samples > 40
    assert not live.inconclusive and "counted only" not in str(live.cautions)


def test_a_node_that_dies_gives_no_result(trip, node):
    def turns(items, title):
        threading.Timer(4, node.kill).start()
        yield from items

    results = trip(progress=turns, wait=10)
    assert results.inconclusive and results.conditions[0].no_result
    assert results.scores[0].missed_alarms is None


def test_no_node_gives_no_result(trip):
    results = trip(wait=1, to="ros2:/nobody/image")
    assert "nothing subscribed to ros2:/nobody/image" in results.conditions[0].no_result[0]


def test_a_message_of_any_type_is_read_by_its_fields(trip, peer):
    from sensor_msgs.msg import Image, Joy

    alarms = peer.create_publisher(Joy, "/typed/alarms", 10)

    def answer(image):
        alarms.publish(Joy(header=image.header, buttons=[0, int(max(image.data) > 160)]))

    peer.create_subscription(Image, "/typed/image", answer, 100)
    results = trip(to="ros2:/typed/image", alarms="ros2:/typed/alarms", fields=["alarm=buttons[1]"])
    assert figures(results) == [(0, 1)] and results.conditions[0].latency_ms.samples == 275
