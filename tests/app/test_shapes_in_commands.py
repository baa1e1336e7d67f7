"""The brightness model in each form of input and output, through every command."""

import json

import pytest
import torch._dynamo  # noqa: F401  first, since it looks for TensorRT and trips on the stand-in

from cabinbench import workflows
from cabinbench.core.model.bundle import load_bundle
from tests.export.test_model_shapes import describe
from tests.footage import only, watched
from tests.support import read_records

pytestmark = pytest.mark.filterwarnings("ignore")  # of the exporter that makes the test files

MODELS = {
    "grey": ("brightness", {"layout": "NCTHW", "channels": "grey"}, None),
    "pathways": ("bright_pathways", {"layout": "NCTHW", "pathways": [2, 1]}, 2),
    "views": ("brightness", {"layout": "NVCTHW"}, 2),
    "frames as the batch": ("brightness", {"layout": "(NT)CHW"}, None),
    "fixed batch": ("bright_in_one_call", {"layout": "NCTHW"}, 1),
    "steps": ("bright_steps", {"layout": "NTCHW"}, None),
}


@pytest.fixture(params=MODELS)
def exported(request, tmp_path):
    factory, form, onnx_clips = MODELS[request.param]
    model = describe(tmp_path, factory, form, onnx_clips=onnx_clips)
    workflows.export(model, out=tmp_path / "bundle", precision="fp32,fp16", profile="jetson")
    assert load_bundle(tmp_path / "bundle").manifest.takes_one_clip == ("fixed" in request.param)
    return tmp_path / "bundle"


def test_evaluate_and_run_on_tensorrt(trt, exported, grey_clips, watcher, drive, tmp_path):
    attacks = ["pgd:eps=8,steps=3", "square:eps=2,queries=3"]
    workflows.evaluate(
        exported, grey_clips, attacks=attacks, backend="tensorrt", out=tmp_path / "a"
    )
    fooled = [r for r in read_records(tmp_path / "a") if r["status"] == "fooled"]
    assert [(r["condition"], r["path"]) for r in fooled] == [
        (attacks[0], "calm/124.mkv"),
        (attacks[0], "fight/132.mkv"),
    ]
    ours, known = (watched(model, drive, backend="tensorrt")[0] for model in (exported, watcher))
    assert only(ours, "alarm_start", "time") == only(known, "alarm_start", "time") != []


@pytest.mark.large
def test_round_trip_and_bench(cli, exported, clip_list, flicker, tmp_path):
    options = {"attacks": [flicker], "split": "test", "out": tmp_path / "trip"}
    trip = workflows.round_trip(exported, clip_list, **options)
    assert [score.missed_alarms.count for score in trip.scores] == [0, 0, 1, 1]
    # Throughput is slow to measure, and only a fixed batch could upset it.
    scenario = "throughput" if load_bundle(exported).manifest.takes_one_clip else "camera"
    out = tmp_path / "bench.json"
    done = cli("bench", exported, "--scenario", scenario, "--seconds", 1, "--out", out)
    assert done.status != 2, done.err
    assert json.loads(out.read_text())[scenario]
