import math
from fractions import Fraction
from functools import partial

import pytest

from cabinbench.bench.report.page import render_bench
from cabinbench.bench.timing.camera import windows_in
from cabinbench.device_profiles import surroundings
from tests.bench.timing.results import result_of, watched
from tests.stand_ins.children import write_files

ALL_PASS = {"latency": "pass", "memory": "pass", "power": "pass"}


def outcomes(result):
    return {gate.name: gate.outcome for gate in result.budgets}


def test_a_steady_board_within_its_budgets_passes(board):
    result = result_of(watched())
    assert (result.outcome, outcomes(result)) == ("pass", ALL_PASS)
    assert result.camera.joules_per_verdict == 2
    page = render_bench(result)
    assert "<h1>Passed" in page and page.count("image/svg+xml") == 4


@pytest.mark.parametrize(
    ("change", "gate"),
    [
        ({"latency": lambda time: 300 if time % 4 == 0 else 20}, "latency"),
        ({"latency": lambda time: None if time % 4 == 0 else 20}, "latency"),
        ({"memory": 3000}, "memory"),
        ({"watts": 16}, "power"),
    ],
)
def test_each_budget_can_fail_and_a_dropped_window_is_a_miss(board, change, gate):
    assert outcomes(result_of(watched(**change))) == ALL_PASS | {gate: "fail"}


def test_a_cool_start_hides_no_late_windows_and_a_late_start_is_no_pass(board):
    def celsius(time):
        return 80 - 40 * math.exp(-time / 40)

    result = result_of(watched(lambda time: 20 if time < 100 else 250, celsius))
    assert 150 < result.camera.steady_from < 200  # where it warms by half a degree a minute
    assert result.camera.deadline_misses == result.camera.windows
    late_start = result_of(watched(lambda time: 250 if time < 140 else 20, celsius))
    assert outcomes(late_start)["latency"] != "pass"


@pytest.mark.parametrize(
    ("seen", "reason"),
    [
        (watched(celsius=lambda time: 40 + time / 30), "hadn't been steady"),
        (watched(celsius=lambda time: None), "told no temperature"),
        (None, "Only the camera scenario"),
    ],
)
def test_no_pass_without_a_steady_real_loop(board, seen, reason):
    result = result_of(seen)
    assert set(outcomes(result).values()) == {"inconclusive"}
    assert reason in result.budgets[0].detail


def test_too_few_windows_prove_no_p99():
    assert [
        result_of(watched(celsius=lambda t: None, seconds=s), "cpu").outcome for s in (90, 95)
    ] == ["inconclusive", "pass"]


@pytest.mark.parametrize("profile", ["orin-nano-8gb", "jetson", "thor-t5000"])
def test_another_machine_never_passes_for_a_jetson(profile):
    result = result_of(watched(), profile)
    assert set(outcomes(result).values()) == {"inconclusive"}
    assert "can't pass or fail for that" in result.budgets[0].detail


def test_nor_one_module_for_another_or_for_a_profile_that_extends_it(board, tmp_path):
    (tmp_path / "car.yaml").write_text("extends: orin-nx-16gb\nbudgets: {latency_ms: 80}")
    for profile in ("orin-nx-16gb", tmp_path / "car.yaml", "workstation-gpu"):
        assert result_of(watched(), profile).outcome == "inconclusive"
    assert result_of(watched(), "jetson").outcome == "pass"


def test_windows_that_got_no_verdict_are_listed_up_to_the_end():
    events = [{"event": "verdict", "window": number, "latency_ms": 7} for number in (0, 2)]
    found = windows_in(events, 5, Fraction(1), Fraction(1, 5))
    assert [(w.time, w.latency) for w in found] == [
        (1, 7),
        (1.2, None),
        (1.4, 7),
        (1.6, None),
        (1.8, None),
    ]


def test_throttling_and_other_programs_are_read_from_the_board(board):
    write = partial(write_files, board)

    def stat(ticks):
        return f"7 (a (b) c) S {'0 ' * 10}{ticks} {ticks} 0"

    cooling = "sys/class/thermal/cooling_device"
    assert surroundings.is_throttled() is surroundings.overcurrent_events() is None
    write(
        {
            f"{cooling}0/type": "pwm-fan",
            f"{cooling}0/cur_state": 3,
            f"{cooling}1/type": "cpufreq-cpu0",
            f"{cooling}1/cur_state": 0,
        }
    )
    write({"sys/class/hwmon/hwmon3/oc1_event_cnt": 2, "sys/class/hwmon/hwmon3/oc3_event_cnt": 5})
    write({"proc/7/stat": stat(100)})
    before = surroundings.processor_seconds()
    assert (surroundings.is_throttled(), surroundings.overcurrent_events()) == (False, 7)
    write({f"{cooling}1/cur_state": 2, "proc/7/stat": stat(350)})
    assert surroundings.is_throttled()
    assert surroundings.others_since(before, 10) == {"a (b) c": 0.5}
