"""Several alarms, and `windows_in_a_row`, in the live loop."""

from types import SimpleNamespace

import numpy as np

from cabinbench.core.model.decision import DecisionRule
from cabinbench.core.model.description import ModelCard
from cabinbench.runtime.live.health import ScaledFrame
from cabinbench.runtime.live.monitor import ClosedWindow, SourceMonitor
from cabinbench.runtime.live.settings import LoopSettings
from tests.footage import only, picture, watched, write_onnx_model
from tests.support import SHAPE

CARD = ModelCard(
    name="two",
    labels=("fight", "fall"),
    alarm={"fight": 0.8, "fall": 0.6},
    windows_in_a_row={"fight": 2},
    output="sigmoid",
    clip=SHAPE,
)


def judged(*windows):
    """Each window is its two probabilities, and then perhaps `black` or `after a gap`."""
    events, segment = [], 0
    monitor = SourceMonitor("camera", LoopSettings(CARD), events.append)
    for time, (*chances, note) in enumerate(windows):
        logits = np.log(np.float32([chances]) / (1 - np.float32([chances])))
        frame = ScaledFrame(0, picture(100, 0), frozenset({note} & {"black"}), has_moved=True)
        segment += note == "after a gap"
        engine = SimpleNamespace(run=lambda clips, logits=logits: logits)
        monitor.judge(ClosedWindow([frame], time, segment=segment), engine, DecisionRule.of(CARD))
    return events


def test_each_alarm_has_its_own_threshold_row_and_events():
    events = judged((0.7, 0.7, ""), (0.9, 0.7, ""), (0.9, 0.1, ""), (0.1, 0.1, ""))
    assert only(events, "alarm_start", "label", "time") == [("fall", 0), ("fight", 2)]
    assert only(events, "alarm_end", "label", "time") == [("fall", 2), ("fight", 3)]
    assert only(events, "verdict", "alarm") == [(True,), (True,), (True,), (False,)]
    fight = only(events, "verdict")[1]["alarms"]["fight"]
    assert (fight["on"], fight["raised"], round(fight["probability"], 3)) == (False, True, 0.9)


def test_a_faulty_window_that_raises_one_alarm_does_not_end_another():
    events = judged((0.9, 0.1, ""), (0.9, 0.1, ""), (0.1, 0.9, "black"))
    assert only(events, "alarm_start", "label") == [("fight",), ("fall",)]
    assert only(events, "alarm_end") == []


def test_no_row_spans_a_gap():
    events = judged((0.9, 0.1, ""), (0.9, 0.1, "after a gap"), (0.9, 0.1, ""))
    assert only(events, "alarm_start", "time") == [(2,)]


def test_run_obeys_windows_in_a_row(drive, tmp_path):
    events, _ = watched(write_onnx_model(tmp_path, windows_in_a_row=3), drive)
    assert events[0]["alarms"] == {"fight": {"threshold": None, "windows_in_a_row": 3}}
    assert only(events, "alarm_start", "time", "label") == [(2.8, "fight")]  # raised from 2.4 s
