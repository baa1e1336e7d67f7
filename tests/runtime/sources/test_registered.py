"""Sources that users add: the example, and what happens when one goes wrong."""

import json
import runpy
import threading

import av
import numpy as np
import pytest

from cabinbench import workflows
from cabinbench.core import registry
from cabinbench.core.registry import register
from cabinbench.device_profiles.profiles import Camera
from cabinbench.runtime.sources import find_source
from tests.footage import only
from tests.support import ROOT

EXAMPLE = ROOT / "examples/source"
moving_bars = runpy.run_path(str(EXAMPLE / "moving_bars.py"))["moving_bars"]
GREY = np.full((8, 8, 3), 100, np.uint8)


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setitem(registry._registered, "source", dict(registry._registered["source"]))


def watch_until(last, model, *addresses):
    """The events until each source has had the event `last`."""
    events, stop = [], threading.Event()

    def on_event(event):
        events.append(event)
        if len(set(only(events, last, "source"))) == len(addresses):
            stop.set()

    workflows.run(model, addresses, on_event=on_event, stop=stop, seconds=60)
    return events


def test_the_example_gets_the_verdicts_of_its_brightness(watcher):
    register("source", "bars")(moving_bars)
    events = watch_until("verdict", watcher, "bars://60", "bars://180")
    assert set(only(events, "verdict", "source", "status", "label")) == {
        ("bars://60", "ok", "calm"),
        ("bars://180", "ok", "fight"),
    }


def test_an_installed_source_is_found_by_its_entry_point(cli, monkeypatch, tmp_path):
    declared = (EXAMPLE / "pyproject.toml").read_text()
    line = declared.split('[project.entry-points."cabinbench.sources"]\n')[1].splitlines()[0]
    (installed := tmp_path / "bars-1.0.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: bars\nVersion: 1.0\n")
    (installed / "entry_points.txt").write_text("[cabinbench.sources]\n" + line.replace('"', ""))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLE)
    assert cli("replay", "bars://90", "--to", tmp_path / "a.mkv", "--seconds", 0.2).status == 0
    with av.open(str(tmp_path / "a.mkv")) as written:
        means = [frame.to_ndarray(format="rgb24").mean() for frame in written.decode(video=0)]
    assert means == pytest.approx([90] * 5, abs=1)
    cli("replay", "bras://90", "--to", tmp_path / "b.mkv").refused("did you mean 'bars'")


def test_a_lost_connection_is_a_fault_and_is_tried_again(watcher):
    attempts = []

    @register("source", "my-camera")
    def flaky(address):
        attempts.append(address)
        if len(attempts) == 1:
            raise ConnectionError(f"no answer from {address}")
        return moving_bars("bars://60")

    events = watch_until("recovered", watcher, "my-camera://me:hunter2@127.0.0.1/a")
    assert only(events, "fault", "fault", "reason")[0] == (
        "lost",
        "no answer from my-camera://***@127.0.0.1/a",
    )
    assert ("lost",) in only(events, "recovered", "fault")
    assert "hunter2" not in json.dumps(events)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda address: int(address), "raised ValueError"),
        (lambda address: None, "raised TypeError"),
        (lambda address: [GREY], "must yield pairs"),
        (lambda address: [(GREY, 0)], "must yield pairs"),
        (lambda address: [(float("nan"), GREY)], "must yield pairs"),
        (lambda address: [(0, GREY / 255)], "uint8"),
        (lambda address: [(0, GREY[..., 0])], r"\(height, width, 3\)"),
    ],
)
def test_a_bug_in_a_source_ends_the_run_with_one_line(watcher, function, words):
    register("source", "broken")(function)
    with pytest.raises(workflows.CabinbenchError, match=words) as raised:
        watch_until("verdict", watcher, "broken://me:hunter2@127.0.0.1")
    assert "hunter2" not in str(raised.value)


def test_a_class_gets_the_profiles_camera_and_may_reuse_its_buffer():
    @register("source", "counter")
    class Counter:
        def __init__(self, address, camera):
            self.buffer = np.zeros((camera.height, camera.width, 3), np.uint8)

        def frames(self):
            for index in range(3):
                self.buffer[:] = index
                yield np.float32(index / 2), self.buffer

    frames = list(find_source("counter://", Camera(width=64, height=32)).connect())
    assert [(f.time, f.aspect, f.picture().max()) for f in frames] == [
        (index / 2, 2, index) for index in range(3)
    ]
