"""The stream commands on the stand-in TensorRT, which refuses any thread but its owner's."""

from cabinbench import workflows
from tests.footage import only, watched


def test_the_loop_runs_the_engine_on_its_own_thread(trt, watcher, drive):
    events, summary = watched(watcher, drive, backend="tensorrt")
    expected = watched(watcher, drive)[0]
    assert summary.engine.backend == "tensorrt"
    assert only(events, "verdict", "time", "logits") == only(expected, "verdict", "time", "logits")


def test_craft_and_round_trip_query_the_engine(trt, watcher, clip_list, tmp_path):
    spec, attack = "bsc:aim=raise,queries=400,size=6", tmp_path / "attack"
    crafted = workflows.craft(watcher, clip_list, attack=spec, out=attack, backend="tensorrt")
    assert len(trt.batches) > crafted.queries > 300
    options = {"attacks": [attack], "split": "test"}
    trip = workflows.round_trip(
        watcher, clip_list, out=tmp_path / "run", backend="tensorrt", **options
    )
    expected = workflows.round_trip(watcher, clip_list, out=tmp_path / "expected", **options)
    alarms = [score.false_alarms for score in trip.scores]
    assert trip.engine == crafted.engine
    assert alarms == [score.false_alarms for score in expected.scores]
    assert alarms == [0, 0, 2, 2]
