"""`windows_in_a_row` on long videos: `evaluate` and `predict` alarm exactly when `run` does."""

import json

import numpy as np
import pytest

from cabinbench import workflows
from cabinbench.attacks.specs import prepare_attack
from cabinbench.bench.evaluation.evaluator import Evaluator
from cabinbench.bench.evaluation.executors.lanes import OneLane
from cabinbench.bench.evaluation.executors.videos import VideoJudge
from cabinbench.bench.evaluation.outcomes import PendingVideo
from cabinbench.bench.evaluation.window_rule import deciding_window
from cabinbench.bench.suites.plan import Plan
from cabinbench.core.data.in_memory import clips_in_memory
from cabinbench.core.model.alarm_state import AlarmState
from cabinbench.core.video.windows import Window, WindowedVideo
from cabinbench.engines.engine import Engine
from tests import footage
from tests.colours import flat, write_colour_model
from tests.support import CARD, FunctionEngine, grey, read_records


def live_loop_alarms(raised, in_a_row):
    state = AlarmState(in_a_row)
    return any(state.update(time, bool(flag)) for time, flag in enumerate(raised))


def test_the_deciding_window_alarms_at_just_the_thresholds_that_the_live_rule_does():
    rng = np.random.default_rng(0)
    for _ in range(300):
        in_a_row = int(rng.integers(1, 5))
        chances = rng.random(rng.integers(in_a_row, 12))
        verdicts = ["fight" if chance >= 0.5 else "calm" for chance in chances]
        window, highest = deciding_window(verdicts, chances, "fight", in_a_row)
        assert (verdicts[window] == "fight") == live_loop_alarms(chances >= 0.5, in_a_row)
        assert live_loop_alarms(chances >= highest, in_a_row)
        assert not live_loop_alarms(chances > highest, in_a_row)


def test_an_attack_succeeds_just_when_its_windows_turn_the_live_rule():
    def towards_the_line(clip, rng):
        return clip + 8 if clip.mean() < 128 else clip - 8

    rng = np.random.default_rng(0)
    plan = Plan({"a": prepare_attack(towards_the_line, CARD, for_reuse=False)})
    for _ in range(150):
        in_a_row, is_fight = int(rng.integers(1, 4)), bool(rng.integers(2))
        card = CARD.model_copy(update={"windows_in_a_row": in_a_row})
        levels = rng.choice([100, 124, 132, 170], rng.integers(3, 8))
        (entry,) = clips_in_memory([(grey(0), int(is_fight))], card)
        windows = WindowedVideo([Window(grey(level), n / 5) for n, level in enumerate(levels)])
        engine = Engine(FunctionEngine(lambda clip: clip.mean() - 128), card)
        evaluator = Evaluator([engine], plan)
        (video,) = VideoJudge(evaluator, OneLane(evaluator)).judge(
            [PendingVideo(entry, decoded=windows)]
        )
        clean, attacked = video.outcomes.values()
        is_right = live_loop_alarms(levels > 128, in_a_row) == is_fight
        holds = live_loop_alarms(levels > (136 if is_fight else 120), in_a_row) == is_fight
        expected = "already_wrong" if not is_right else "held" if holds else "fooled"
        assert attacked.verdict.status == expected
        assert clean.original is not None
        assert attacked.proposal or not is_right


@pytest.mark.parametrize(("in_a_row", "label"), [(2, "fight"), (8, "calm")])
def test_evaluate_and_predict_agree_with_run(tmp_path, in_a_row, label):
    """A fight of one second raises about six of the windows."""
    model = footage.write_onnx_model(tmp_path, windows_in_a_row=in_a_row)
    drive = footage.write_drive(tmp_path / "drive.mkv", "ccfcc")
    (tmp_path / "clips.csv").write_text("path,label\ndrive.mkv,fight\n")
    workflows.evaluate(model, tmp_path / "clips.csv", suite="clean", out=tmp_path / "run")
    (record,), (predicted,) = read_records(tmp_path / "run"), workflows.predict(model, [drive])
    events, summary = footage.watched(model, drive)
    assert (record["predicted"], predicted.label, summary.alarms) == (
        label,
        label,
        label == "fight",
    )
    live = [logits[1] for (logits,) in footage.only(events, "verdict", "logits")]
    assert [window["logits"][1] for window in record["windows"]] == pytest.approx(live, abs=1e-3)


def test_each_alarm_of_a_long_video_has_its_own_count(tmp_path):
    model = write_colour_model(tmp_path, windows_in_a_row={"fall": 12})
    seconds = [
        flat(*colour, frames=5) for colour in ((60, 60), (200, 60), (60, 60), (60, 200), (60, 60))
    ]
    results = workflows.evaluate(
        model, [(np.concatenate(seconds), ["fight", "fall"])], fps=5, suite="clean"
    )
    assert [(c.alarm, c.missed_alarms.count) for c in results.conditions] == [
        ("fight", 0),
        ("fall", 1),
    ]


def test_a_clip_too_short_for_a_row_cannot_pass_as_caught(tmp_path):
    model = footage.write_onnx_model(tmp_path, windows_in_a_row=3)
    sentences = ["missed alarms are at most 0.5", "false alarms are at most 0.5"]
    (tmp_path / "gate.yaml").write_text(
        json.dumps({"independent": True, "requirements": sentences})
    )
    data = [(grey(level + n), int(level > 128)) for level in (60, 200) for n in range(8)]
    results = workflows.evaluate(model, data, suite=tmp_path / "gate.yaml")
    assert [judged.outcome for judged in results.requirements] == ["inconclusive", "pass"]
    assert "8 clips too short for 3 windows" in results.requirements[0].reason
    assert results.conditions[0].unconfirmed == 8
