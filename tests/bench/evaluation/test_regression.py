"""Comparing two runs: an attack that tried nothing can't pass."""

import pytest

from cabinbench import workflows
from cabinbench.bench.evaluation.regression import gates_for_runs
from cabinbench.bench.runs.folder import open_run
from tests.support import write_grey_clips, write_model

AIMED = "fgsm:eps=4,target=fight"
FIGHTS, BOTH = {"fight": [150, 151]}, {"calm": [120, 121], "fight": [150, 151]}


@pytest.fixture
def evaluate(tmp_path):
    def run(levels, attack, name="run", **changes):
        data = write_grey_clips(tmp_path / "data", levels)
        model = write_model(tmp_path, "brightness", **changes)
        workflows.evaluate(model, data, out=tmp_path / name, attacks=[attack], backend="torch")
        return open_run(tmp_path / name)

    return run


def attack_gates(baseline, candidate):
    """By name, without the attack's own."""
    attack = baseline.results.attacks[0].name
    gates = gates_for_runs(baseline, candidate, margin=0.05)
    return {gate.name.removeprefix(attack): gate for gate in gates if attack in gate.name}


def outcomes(baseline, candidate):
    return {name: gate.outcome for name, gate in attack_gates(baseline, candidate).items()}


def test_an_attack_that_skipped_every_clip_is_inconclusive(evaluate):
    run = evaluate(FIGHTS, AIMED)
    assert outcomes(run, run) == {"": "inconclusive", ": missed alarms": "inconclusive"}
    assert "skipped 2 clips" in attack_gates(run, run)[""].detail


def test_clips_that_were_wrong_anyway_do_not_judge_it(evaluate):
    run = evaluate(FIGHTS | {"calm": [140]}, AIMED)
    assert outcomes(run, run)[": missed alarms"] == "inconclusive"


def test_a_targeted_attack_is_judged_by_the_clips_that_it_tried(evaluate):
    sound, jumpy = evaluate(BOTH, AIMED), evaluate(BOTH, AIMED, "jumpy", threshold=0.4)
    assert outcomes(sound, sound) == {": false alarms": "pass"}
    assert outcomes(sound, jumpy)[": false alarms"] == "fail"


def test_with_no_alarm_the_other_classes_judge_it(evaluate):
    run = evaluate(BOTH, AIMED, alarm=None)
    assert outcomes(run, run) == {": recall of calm": "pass"}


def test_a_gate_that_counts_skipped_clips_can_still_fail(evaluate):
    sound, deaf = evaluate(BOTH, AIMED), evaluate(BOTH, AIMED, "deaf", threshold=0.99)
    assert outcomes(sound, deaf)[": missed alarms"] == "fail"


def test_an_attack_that_is_too_weak_can_fail_but_not_pass(evaluate):
    sound, deaf = evaluate(BOTH, "fgsm:eps=4"), evaluate(BOTH, "fgsm:eps=4", "deaf", threshold=0.99)
    assert set(outcomes(sound, sound).values()) == {"pass"}
    for run in (sound, deaf):
        run.results.attacks[0].too_weak = "It may change nothing."
    assert set(outcomes(sound, sound).values()) == {"inconclusive"}
    assert attack_gates(sound, sound)[""].detail.endswith("It may change nothing.")
    assert outcomes(sound, deaf)[": missed alarms"] == "fail"
