"""Memory and clocks in `bench` and `compare`, on a stand-in Jetson."""

import json
import shutil

import pytest

from cabinbench import workflows
from cabinbench.bench.timing import regression, scenarios
from cabinbench.bench.timing.stored import read_bench_result
from cabinbench.device_profiles import surroundings
from cabinbench.device_profiles.host import describe_host
from tests.bench.timing.results import result_of, watched
from tests.stand_ins.children import on_board, plant, write_clocks, write_files, write_memory
from tests.support import ROOT


def outcomes(gates):
    return {gate.name: gate.outcome for gate in gates}


def stored(path, *, as_format_1=False, **changes):
    content = result_of(**changes).model_dump(mode="json")
    if as_format_1:
        content["format"] = 1
        del content["host"]["jetson"]["clocks"]
    path.write_text(json.dumps(content))
    return path


def test_bench_counts_the_engines_gpu_memory_and_records_the_clocks(
    trt, board, watcher, tmp_path, monkeypatch, cli
):
    write_memory(board)
    write_clocks(board, lowest_mhz=306)
    plant(monkeypatch, tmp_path, on_board(board))
    monkeypatch.setattr(scenarios, "PROCESSES", 1)
    (tmp_path / "car.yaml").write_text("extends: orin-nano-8gb\nbudgets: {memory_mb: 600}")
    options = ["--scenario", "single", "--seconds", 1, "--profile", tmp_path / "car.yaml"]
    done = cli("bench", watcher, *options, "--out", tmp_path / "bench.json")
    assert done.status == 1
    assert "FAIL: memory: The peak was 700 MB" in done.out  # resident, and contexts for 1 and 4
    assert json.loads((tmp_path / "bench.json").read_text())["format"] == 2
    assert "GPU 306 to 1020 MHz" in (tmp_path / "bench.html").read_text()


def test_two_models_are_each_charged_their_own_memory(trt, board, watcher, tmp_path, monkeypatch):
    """The candidate's engine takes twice as much, and the two run side by side."""
    write_memory(board)
    larger = """
from cabinbench.engines.loader import EngineLoader
from tests.stand_ins import tensorrt
open_all = EngineLoader.open_all
def open_larger(self, **options):
    tensorrt.BYTES_A_CLIP *= 2 if self.model.path.name == "larger" else 1
    return open_all(self, **options)
EngineLoader.open_all = open_larger
"""
    plant(monkeypatch, tmp_path, on_board(board) + larger)
    monkeypatch.setattr(regression, "FEWEST_PROCESSES", 1)
    compared = workflows.compare(
        watcher, shutil.copytree(watcher, tmp_path / "larger"), seconds=0.1
    )
    (memory,) = (gate for gate in compared.gates if gate.name == "memory")
    assert memory.value == pytest.approx(1200 / 700 - 1, abs=0.01)


@pytest.mark.parametrize(
    ("peak", "unseen", "outcome"),
    [
        (900, 1000, "pass"),
        (1500, 1000, "inconclusive"),
        (1500, 0, "pass"),
        (None, 0, "inconclusive"),
    ],
)
def test_memory_that_could_be_over_the_budget_does_not_pass(board, peak, unseen, outcome):
    seen = watched(memory=peak).model_copy(update={"unseen_memory_mb": unseen})
    assert outcomes(result_of(seen).budgets)["memory"] == outcome


@pytest.mark.parametrize("gpu", ["17000000.gpu", "17000000.ga10b", "gpu-gpc-0"])
def test_the_clocks_are_read_on_orin_and_thor(board, gpu):
    write_clocks(board, lowest_mhz=115, gpu="15340000.vic")
    write_clocks(board, lowest_mhz=306, gpu=gpu)
    cpu = {"min_freq": 729600, "max_freq": 1728000, "governor": "performance"}
    write_files(board, {f"sys/devices/system/cpu/cpu0/cpufreq/scaling_{k}": cpu[k] for k in cpu})
    assert describe_host().jetson.clocks_in_words == "CPU fixed at 1728 MHz, GPU 306 to 1020 MHz"
    assert surroundings.gpu_mhz() == 306


def test_a_baseline_with_other_clocks_is_refused(board, tmp_path, cli, watcher):
    write_clocks(board, lowest_mhz=306)
    governed = stored(tmp_path / "governed.json")
    assert cli("compare", governed, governed).status == 0
    write_clocks(board, lowest_mhz=1020)
    for candidate in (stored(tmp_path / "fixed.json"), watcher):
        cli("compare", governed, candidate).refused("different clocks", "fixed at 1020 MHz")


@pytest.mark.parametrize(
    ("lowest_mhz", "call_ms", "median"),
    [(306, 10, "pass"), (1020, 10, "inconclusive"), (1020, 14, "fail")],
)
def test_a_baseline_of_format_1_passes_only_what_it_can_show(
    board, tmp_path, lowest_mhz, call_ms, median
):
    old = stored(tmp_path / "old.json", as_format_1=True)
    write_clocks(board, lowest_mhz=lowest_mhz)
    new = stored(tmp_path / "new.json", calls=(call_ms,) * 500)
    found = outcomes(workflows.compare(old, new).gates)
    assert (found["median"], found["memory"]) == (median, "inconclusive")


def test_the_stored_sample_of_format_2_opens_whole():
    sample = ROOT / "tests/stored/format-2/bench.json"
    result = read_bench_result(sample)
    assert result.host.jetson.clocks_in_words == "GPU 306 to 1020 MHz"
    assert result.camera.raw.unseen_memory_mb == 1000
    found = {gate.name: gate.value for gate in workflows.compare(sample, sample).gates}
    assert found["median"] == found["memory"] == 0
