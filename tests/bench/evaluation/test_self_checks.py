import itertools

import pytest

from cabinbench import workflows
from cabinbench.attacks.specs import prepare_attack
from cabinbench.attacks.white_box import descent
from cabinbench.bench.evaluation import judge
from cabinbench.bench.evaluation.self_checks.from_records import evidence_in
from cabinbench.bench.runs.records import ClipRecord
from tests.support import CARD, SHAPE, write_grey_clips, write_model


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    levels = {"calm": [60, 110, 124], "fight": [132, 150, 200]}
    return write_grey_clips(tmp_path_factory.mktemp("levels"), levels)


def outcomes(model, clips, out, *attacks, **more):
    results = workflows.evaluate(model, clips, out=out, attacks=attacks, **more)
    return {check.name: check.outcome for check in results.self_checks}


def test_a_sound_model_passes_every_check(tmp_path, brightness, clips):
    found = outcomes(
        brightness, clips, tmp_path, "pgd", "fgsm", "cw:steps=10", "apgd:steps=10", "pgd:norm=l2"
    )
    assert set(found.values()) == {"passed"}
    assert len(found) == 9


@pytest.mark.parametrize("attack", ["pgd:eps=1", "pgd:eps=2,frame=1", "cw:eps=20,steps=10"])
def test_a_sound_network_that_holds_fires_none(tmp_path, bundle, scenes, attack):
    results = workflows.evaluate(
        bundle.parent / "model.yaml", scenes, out=tmp_path, attacks=[attack], backend="torch"
    )
    assert results.attacks[0].fooled < results.attacks[0].attacked
    assert not results.fired_checks


@pytest.mark.parametrize(
    ("factory", "attack", "expected"),
    [
        ("shattered_gradient", "pgd", {"black_box"}),
        ("shattered_gradient", "fgsm", {"noise"}),
        ("reversed_gradient", "pgd", {"noise", "budget", "one_frame", "black_box"}),
        ("flat_gradient", "pgd", {"gradients"}),
        ("mostly_detached", "pgd:eps=1", {"gradients"}),
    ],
)
def test_a_masked_gradient_sets_them_off(tmp_path, clips, factory, attack, expected):
    found = outcomes(
        write_model(tmp_path, factory), clips, tmp_path / "run", attack, backend="torch"
    )
    assert expected <= {name for name, outcome in found.items() if outcome == "fired"}


def test_one_that_fires_heads_the_report_and_blocks_a_pass_in_later_runs_too(tmp_path, cli, clips):
    model, suite = write_model(tmp_path, "reversed_gradient"), tmp_path / "gate.yaml"
    suite.write_text("requirements:\n- accuracy under pgd is at least 0.1\n")
    first = cli("evaluate", model, clips, "--suite", suite, "--save-clips", "--out", tmp_path / "a")
    later = cli(
        "evaluate", model, "--from-run", tmp_path / "a", "--suite", suite, "--out", tmp_path / "b"
    )
    for done, name in ((first, "a"), (later, "b")):
        assert done.status == 3
        assert "INCONCLUSIVE: accuracy under pgd is at least 0.1: 100%" in done.out
        header = (tmp_path / name / "report.html").read_text().partition("</header>")[0]
        assert "<h1>Inconclusive: a self-check fired" in header
        assert "FGSM is stronger than noise" in header


def test_an_attack_that_is_still_descending_is_noticed(tmp_path, brightness, clips, monkeypatch):
    def creep(self, state, ball):
        change = min(self.steps / 10, ball.eps) * ball.direction(state.clean_gradient())
        state.try_change(ball.round(change), for_gradient=False)

    monkeypatch.setattr(descent.Pgd, "descend", creep)
    found = outcomes(brightness, clips, tmp_path, "pgd:steps=20")
    assert (found["settled"], found["one_step"], found["repeats"]) == ("fired", "fired", "passed")


def test_an_engine_that_wavers_is_noticed(tmp_path, brightness, clips, monkeypatch):
    clean, calls = judge.judge_clean, itertools.count()
    monkeypatch.setattr(
        judge,
        "judge_clean",
        lambda engine, clip, *rest: clean(engine, clip + next(calls) // 6, *rest),
    )
    assert outcomes(brightness, clips, tmp_path)["repeats"] == "fired"


def against(fooled_by, **more):
    """Each attack fools the first few of 30 clips."""
    names = dict.fromkeys(
        ("id", "path", "group", "split", "file_hash", "condition", "engine", "label", "predicted"),
        "",
    )
    records = {
        spec: [
            ClipRecord(
                **names | {"predicted": "x"}, status="fooled" if n < count else "held", **more
            )
            for n in range(30)
        ]
        for spec, count in fooled_by.items()
    }
    attacks = {spec: prepare_attack(spec, CARD, for_reuse=False) for spec in fooled_by}
    return {item.check for item in evidence_in(attacks, records, SHAPE) if item.against}


@pytest.mark.parametrize(
    ("strong", "weak", "check"),
    [
        ("pgd:eps=8", "pgd:eps=4", "budget"),
        ("fgsm:eps=8", "fgsm:eps=4", "budget"),
        ("pgd", "fgsm", "one_step"),
        ("fgsm", "noise", "noise"),
        ("pgd", "pgd:frame=each", "one_frame"),
        ("apgd", "square", "black_box"),
    ],
)
def test_a_runs_own_conditions_are_held_against_each_other(strong, weak, check):
    assert against({strong: 10, weak: 20}) == {check}
    assert against({strong: 20, weak: 10}) == against({strong: 19, weak: 20}) == set()


@pytest.mark.parametrize("other", ["fgsm:eps=16", "noise:norm=l2,eps=4", "bsc", "fgsm:target=calm"])
def test_another_budget_or_goal_is_no_evidence(other):
    assert against({"pgd": 0, other: 30}) == set()


def test_clips_that_fool_only_pytorch_are_noticed():
    assert against({"pgd": 26}, fools_source=True) == {"transfer"}
    assert against({"pgd": 28}, fools_source=True) == set()
