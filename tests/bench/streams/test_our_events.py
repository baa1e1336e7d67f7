"""Scoring what `run` printed for a model with several alarms or a stride."""

import json

import onnx
import pytest

from cabinbench import workflows
from cabinbench.core.errors import InputError
from tests import bags, footage

TWO_ALARMS = """<ir_version: 8, opset_import: ["": 17]>
    brightness (float[N, 3, 4, 32, 40] x) => (float[N, 2] logits)
    <float[2] scale = {25.5, -25.5}, float[2] line = {12.8, -7.0}, int64[2] shape = {-1, 1}> {
        mean = ReduceMean<axes = [1, 2, 3, 4], keepdims = 0>(x)
        column = Reshape(mean, shape)
        scaled = Mul(column, scale)
        logits = Sub(scaled, line)
    }"""


def log_of(model, folder, **options):
    drive = footage.write_drive(folder / "drive.mkv", "ccffccccddcc", footage.LEVELS | {"d": 40})
    events, _ = footage.watched(model, drive, **options)
    (folder / "run.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
    (folder / "events.csv").write_text("start,end\n2,4\n")
    return folder / "run.jsonl", folder / "events.csv"


def figures(files, **options):
    (score,) = workflows.score(*files, **options).scores
    return score.missed_alarms.count, score.false_alarms


def test_each_alarm_is_scored_and_recorded_apart(tmp_path):
    alarms = {"labels": ["fight", "fall"], "alarm": {"fight": 0.5, "fall": 0.5}}
    model = footage.write_onnx_model(tmp_path, multi_label=True, **alarms)
    onnx.save(onnx.parser.parse_model(TWO_ALARMS), tmp_path / "model.onnx")
    files = log_of(model, tmp_path, mcap=tmp_path / "verdicts.mcap")
    assert figures(files, alarm="fight") == (0, 0) and figures(files, alarm="fall") == (1, 1)
    with pytest.raises(InputError, match="fight, fall; name one with --alarm"):
        figures(files)
    falls = bags.read_back(tmp_path / "verdicts.mcap")["/cabinbench/verdicts/fall"]
    assert {(time - 10**18) // 10**9 for time, v, _ in falls if v.alarm} <= {8, 9, 10, 11}
    assert any(verdict.alarm for _, verdict, _ in falls)


def test_a_strides_window_comes_from_its_verdicts(tmp_path):
    clip = {"frames": 4, "height": 32, "width": 40, "stride": 5}
    files = log_of(footage.write_onnx_model(tmp_path, clip=clip), tmp_path)
    assert figures(files) == (0, 0)
    assert workflows.score(*files).window_seconds == pytest.approx(0.8)
