"""The commands from end to end. Nothing here depends on how fast this machine is."""

import json
import sys
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from cabinbench import workflows
from cabinbench.bench.timing import scenarios
from cabinbench.bench.timing.target import TimingProcess, prepare_target
from tests.bench.timing.results import result_of, watched
from tests.footage import write_onnx_model
from tests.support import write_grey_clips, write_model


@pytest.fixture(autouse=True)
def _few_processes(monkeypatch):
    monkeypatch.setattr(scenarios, "PROCESSES", 1)


def saved(path, result):
    path.write_text(result.model_dump_json())
    return path


def test_bench_runs_each_scenario_and_keeps_the_samples(tmp_path, cli, watcher, grey_clips):
    (tmp_path / "car.yaml").write_text(
        "extends: orin-nx-16gb\ncamera: {width: 64, height: 48, fps: 20}\nbuild: {batch: 3}"
    )
    options = [
        "--profile",
        tmp_path / "car.yaml",
        "--seconds",
        2,
        "--defence",
        "lgs",
        "--data",
        grey_clips,
    ]
    done = cli("bench", watcher, *options, "--out", tmp_path / "bench.json")
    assert (done.status, done.err) == (3, "")
    assert "not Jetson Orin NX 16GB" in done.out
    result = json.loads((tmp_path / "bench.json").read_text())
    (block,), raw = result["single"]["blocks"], result["camera"]["raw"]
    assert (result["format"], result["engine"]["defence"]) == (3, "lgs")
    assert (
        len(block["calls"]["total"])
        == len(block["calls"]["stages"]["defence"])
        == result["single"]["latency"]["samples"]
    )
    assert 30 < block["peak_memory_mb"] < 400  # with no share of this process, which holds torch
    assert [window["time"] for window in raw["windows"]] == [1, 1.2, 1.4, 1.6, 1.8, 2]
    assert raw["windows"][-1]["latency"] is not None
    assert (raw["camera"], list(raw["stages"])) == (
        {"width": 64, "height": 48, "fps": 20},
        ["decode", "scale"],
    )
    assert result["camera"]["latency"]["p99"] is None
    assert [found["batch"] for found in result["throughput"]] == [1, 2, 3]
    assert "<h1>Inconclusive" in (tmp_path / "bench.html").read_text()
    cli("bench", watcher, "--out", tmp_path / "bench.json").refused("never overwritten")


def test_a_timed_process_has_loaded_what_run_would_and_no_torch(brightness):
    """Otherwise its memory is less than that of `run`, and than that in stored results."""
    with TimingProcess(prepare_target(brightness, {})) as process:
        process.warm_up()
        loaded = process.call(lambda: set(sys.modules))
    assert "cabinbench.workflows.running" in loaded
    assert "torch" not in loaded


def test_two_models_with_no_time_are_inconclusive_in_every_form(tmp_path, cli, watcher, brightness):
    files = ["--junit", tmp_path / "gate.xml", "--markdown", tmp_path / "gate.md"]
    done = cli("compare", watcher, brightness, "--seconds", 0.1, *files)
    assert done.status == 3
    assert "1 pair of fresh processes" in done.out
    assert ElementTree.parse(tmp_path / "gate.xml").getroot().attrib["errors"] == "4"
    assert "| median | inconclusive |" in (tmp_path / "gate.md").read_text()


@pytest.mark.parametrize(("budget", "status"), [(1e6, 0), (1e-6, 1)])
def test_one_scenario_passes_no_budget_and_can_fail_one(tmp_path, cli, watcher, budget, status):
    (tmp_path / "car.yaml").write_text(f"budgets: {{latency_ms: {budget:f}, power_w: 9}}")
    options = ["--scenario", "single", "--profile", tmp_path / "car.yaml"]
    done = cli("bench", watcher, *options, "--out", tmp_path / "bench.json")
    result = json.loads((tmp_path / "bench.json").read_text())
    assert done.status == status
    assert [gate["outcome"] for gate in result["budgets"]] == ["fail"] * status
    assert result["not_judged"] == ["latency", "power"][status:]
    assert "NOT JUDGED" in done.out and "Passed" not in done.out
    assert "Not judged" in (tmp_path / "bench.html").read_text()


def test_a_model_that_cannot_watch_a_camera_stays_inconclusive(tmp_path, cli):
    model = write_onnx_model(tmp_path, clip={"frames": 4, "height": 32, "width": 40})
    done = cli("bench", model, "--seconds", 0.1, "--out", tmp_path / "bench.json")
    assert done.status == 3
    assert "It needs clip.seconds" in done.out


def test_a_model_is_timed_at_the_stored_results_precision(tmp_path, bundle):
    old = result_of()
    engine = {"backend": "onnxruntime", "precision": "int8", "device": old.host.cpu_name}
    old.engine = replace(old.engine, **engine)
    compared = workflows.compare(saved(tmp_path / "old.json", old), bundle, seconds=0.1)
    assert "onnxruntime-int8 against onnxruntime-int8" in compared.method


def test_a_stored_result_against_a_model_benches_it_afresh(tmp_path, cli, watcher):
    workflows.bench(watcher, out=tmp_path / "old.json", scenarios="single", seconds=1)
    done = cli("compare", tmp_path / "old.json", watcher, "--seconds", 1)
    assert done.status == 3
    assert "onnxruntime-fp32 against onnxruntime-fp32" in done.out


@pytest.mark.parametrize(
    ("candidate", "status", "failed"),
    [
        ({}, 0, []),
        ({"calls": (13,) * 500}, 1, ["median"]),
        ({"calls": (11.5,) * 500}, 3, []),
        ({"calls": ((10,) * 49 + (20,)) * 10}, 1, ["tail"]),
        ({"seen": watched(lambda time: None if time % 4 == 0 else 20)}, 1, ["misses"]),
    ],
)
def test_two_stored_results(tmp_path, cli, candidate, status, failed):
    old, new = saved(tmp_path / "old.json", result_of(watched())), tmp_path / "<new>|.json"
    files = ["--junit", tmp_path / "gate.xml", "--markdown", tmp_path / "gate.md"]
    assert (
        cli("compare", old, saved(new, result_of(**{"seen": watched()} | candidate)), *files).status
        == status
    )
    cases = ElementTree.parse(tmp_path / "gate.xml").getroot()
    assert [case.get("name") for case in cases if case.find("failure") is not None] == failed
    assert r"\<new\>\|.json" in (tmp_path / "gate.md").read_text()
    assert (
        cli(
            "compare",
            old,
            new,
            *files,
            "--margin",
            "median=50%",
            "--margin",
            "tail=200",
            "--margin",
            "misses=9",
        ).status
        == 0
    )


def test_other_devices_and_power_modes_are_refused(tmp_path, cli, request, watcher):
    desk = saved(tmp_path / "desk.json", result_of())
    board = request.getfixturevalue("board")
    fast = saved(tmp_path / "fast.json", result_of())
    (board / "var/lib/nvpmodel/status").write_text("pmode:0000")
    cli("compare", desk, fast).refused("different devices")
    cli("compare", fast, saved(tmp_path / "slow.json", result_of())).refused(
        "different power modes", "15W"
    )
    cli("compare", fast, watcher).refused("different power modes")


def test_bad_requests_get_one_line(tmp_path, cli, watcher):
    old = saved(tmp_path / "old.json", result_of())
    (tmp_path / "new.json").write_text('{"format": 99}')
    cli("compare", old, tmp_path / "new.json").refused("upgrade cabinbench")
    cli("compare", old, old, "--junit", old).refused("holds something else")
    cli("compare", old, old, "--margin", "mediam=3").refused("did you mean 'median'")
    cli("compare", old, old, "--margin", "tail").refused("a percentage")
    cli("compare", old, old, "--precision", "fp16").refused("already measured")
    cli("compare", watcher, old).refused("can't be the baseline")
    cli("bench", watcher, "--scenario", "camra", "--out", tmp_path / "a.json").refused(
        "did you mean 'camera'"
    )
    cli("bench", watcher, "--condition", "pgd", "--out", tmp_path / "a.json").refused("--data RUN")


def test_two_runs_are_compared_clip_by_clip(tmp_path, cli):
    data = write_grey_clips(tmp_path, {"calm": range(60, 70), "fight": range(140, 150)})

    def run(name, threshold, attacks=("fgsm",), **more):
        model = write_model(tmp_path, "brightness", threshold=threshold)
        workflows.evaluate(
            model, data, out=tmp_path / name, attacks=attacks, backend="torch", **more
        )
        return tmp_path / name

    sound, weak = run("sound", 0.5), run("weak", 0.765)
    assert cli("compare", sound, sound).status == cli("compare", weak, sound).status == 0
    done = cli("compare", sound, weak)
    assert done.status == 1
    assert "PASS: clean" in done.out
    assert (
        "FAIL: fgsm: Right on 20 of 20 clips before, and 12 now; 8 clips got worse: fight/140.mkv"
        in done.out
    )
    assert cli("compare", sound, run("clean", 0.5, [])).status == 3
    cli("compare", sound, run("fewer", 0.5, limit=4)).refused("different clips")
