"""Files whose timings start at the newest frame. The samples are never written again."""

import shutil

from cabinbench import workflows
from cabinbench.bench.timing.regression import Margins
from cabinbench.bench.timing.stored import gates_for_stored, read_bench_result
from cabinbench.runtime.live.statistics import check_summary_path
from tests.bench.timing.results import result_of, watched
from tests.support import ROOT

STORED = ROOT / "tests/stored"


def test_a_logs_alarm_is_timed_from_its_newest_frame(tmp_path):
    """It started at the window that ends at 4.5 s, whose newest frame is at 4.2 s."""
    (tmp_path / "events.csv").write_text("start,end\n2,5\n")
    log = STORED / "format-2/alarms.jsonl"
    (score,) = workflows.score(log, tmp_path / "events.csv", alarm="fight").scores
    assert round(score.median_seconds_to_alarm, 3) == 2.2


def test_a_summary_is_known_as_one(tmp_path):
    check_summary_path(shutil.copy(STORED / "format-2/summary.json", tmp_path / "summary.json"))


def test_a_bench_result_says_where_its_latencies_start():
    old, new = (STORED / name for name in ("format-1/bench.json", "format-3/camera-bench.json"))
    assert not read_bench_result(old).counts_from_newest_frame
    result = read_bench_result(new)
    assert result.counts_from_newest_frame
    assert [window.time for window in result.camera.raw.windows] == [2, 2.5, 3, 3.5, 4]


def test_late_windows_are_not_compared_across_the_change(board):
    def misses(baseline_format, latency):
        baseline = result_of(watched()).model_copy(update={"format": baseline_format})
        gates = gates_for_stored(baseline, result_of(watched(lambda time: latency)), Margins())
        return gates[-1].outcome

    assert (misses(3, 20), misses(3, 300)) == ("pass", "fail")
    assert (misses(2, 20), misses(2, 300)) == ("inconclusive", "inconclusive")
