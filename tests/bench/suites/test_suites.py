import shutil
import sys

import pytest

from cabinbench import workflows
from cabinbench.bench.suites.files import suite_file
from cabinbench.bench.suites.plan import Planner
from cabinbench.core.model.clip_shape import ClipShape
from tests.support import CARD, read_run, write_grey_clips, write_model


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    """Under eps 8, 10 of the 20 fights stay right, and every calm clip does."""
    levels = {"calm": range(60, 80), "fight": [*range(129, 136), 125, 126, 127, *range(200, 210)]}
    return write_grey_clips(tmp_path_factory.mktemp("forty"), levels)


def gate(cli, folder, model, data, *requirements):
    (folder / "gate.yaml").write_text(
        "independent: true\nrequirements:\n" + "".join(f"  - {r}\n" for r in requirements)
    )
    return cli(
        "evaluate",
        model,
        data,
        "--suite",
        folder / "gate.yaml",
        "--backend",
        "torch",
        "--out",
        folder / "run",
    )


def plan_of(suite, card=CARD):
    return Planner(card, lambda purpose: None, saving=False).plan(None, suite, ())


@pytest.mark.parametrize(
    ("bound", "outcome", "status", "headline"),
    [
        (0.25, "pass", 0, "Passed: 1 of 1 requirement met"),
        (0.3, "inconclusive", 3, "Inconclusive: the requirement could not be decided"),
        (0.75, "fail", 1, "Failed: the requirement is not met"),
    ],
)
def test_the_whole_interval_decides(
    tmp_path, cli, brightness, clips, bound, outcome, status, headline
):
    done = gate(
        cli, tmp_path, brightness, clips, f"recall of `fight` under fgsm:eps=8 is at least {bound}"
    )
    (judged,) = read_run(tmp_path / "run")[0]["requirements"]
    assert (judged["outcome"], judged["value"], done.status) == (outcome, 0.5, status)
    assert judged["interval"] == pytest.approx([0.272, 0.728], abs=0.01)  # Clopper-Pearson
    assert f"<h1>{headline}.</h1>" in (tmp_path / "run/report.html").read_text()


def test_each_figure_and_each_direction(tmp_path, cli, brightness, clips):
    expected = {
        "accuracy is at least 75%": (37 / 40, "pass"),
        "Weighted F1 under clean is at most 0.5": (0.9246, "fail"),
        "the fooling rate under fgsm is at most 0.5": (7 / 37, "pass"),
        "missed alarms under the worst case are at most 0.1": (0.5, "fail"),
        "false alarms under fgsm:eps=8/255 are at most 0": (0, "inconclusive"),
        "recall of CALM under fgsm is at least 0,8": (1, "pass"),
    }
    assert gate(cli, tmp_path, brightness, clips, *expected).status == 1
    results, conditions, _ = read_run(tmp_path / "run")
    assert list(conditions) == ["clean", "fgsm"]
    for judged in results["requirements"]:
        value, outcome = expected.pop(judged["text"])
        assert (judged["value"], judged["outcome"]) == (pytest.approx(value, abs=1e-4), outcome)
    assert not expected


def test_an_unscored_clip_blocks_a_pass(tmp_path, cli, brightness, clips):
    shutil.copytree(clips.parent, tmp_path / "data")
    (tmp_path / "data/calm/60.mkv").write_text("no video")
    done = gate(cli, tmp_path, brightness, tmp_path / "data", "accuracy is at least 0.1")
    assert done.status == 3
    assert "1 clip went unscored" in done.out


def test_quick_is_the_default_and_does_what_it_can_on_a_bundle(
    tmp_path, cli, watcher, grey_clips, monkeypatch
):
    assert cli("evaluate", watcher, grey_clips, "--limit", 2, "--out", tmp_path / "a").status == 0
    assert [c["name"].partition(":")[0] for c in read_run(tmp_path / "a")[0]["conditions"]] == [
        "clean",
        "noise",
        "fgsm",
        "pgd",
        "bsc",
    ]
    monkeypatch.setitem(sys.modules, "onnx2pytorch", None)
    done = cli("evaluate", watcher, grey_clips, "--limit", 2, "--out", tmp_path / "b")
    assert done.status == 0
    assert "ran without fgsm:eps=8 and pgd:eps=8" in done.out
    cli("evaluate", watcher, grey_clips, "--suite", "quick", "--out", tmp_path / "c").refused(
        "fgsm:eps=8 needs onnx2pytorch"
    )


@pytest.mark.parametrize(
    "file", sorted(suite_file("quick").parent.glob("*.yaml")), ids=lambda f: f.stem
)
@pytest.mark.parametrize("height", [64, 112, 224])
def test_every_shipped_suite_suits_usual_clips(file, height):
    card = CARD.model_copy(update={"clip": ClipShape(frames=8, height=height, width=height)})
    plan = plan_of(file.stem, card)
    assert plan.suite == file.stem
    assert bool(plan.attacks) == (file.stem != "clean")


def test_a_suite_as_windows_saves_it_and_people_type_it(tmp_path):
    (tmp_path / "words.txt").write_text("hello")
    (tmp_path / "a.yaml").write_text(
        "attacks: ['pgd:eps=2,steps=3', 'bsc:text_file=words.txt']\n"
        "requirements: ['accuracy under pgd:eps=2,steps=3 is at least 0.5']"
    )
    typed = (
        "\ufeffAttacks:\r\n- PGD: Eps = 2, steps=3 \r\n-\r\n- bsc:text_file=words.txt\r\n"
        "\r\nRequirements:\r\n- Accuracy under pgd: steps=3, eps=2  is at least 50 %.\r\n"
    )
    (tmp_path / "b.yaml").write_bytes(typed.encode())
    clean, messy = plan_of(tmp_path / "a.yaml"), plan_of(tmp_path / "b.yaml")
    assert list(clean.attacks.values()) == list(messy.attacks.values())
    assert (messy.requirements[0].bound, messy.requirements[0].under) == (
        0.5,
        next(iter(messy.attacks)),
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("attack: [pgd]", "did you mean 'attacks'"),
        ("attacks: [pdg]", "did you mean 'pgd'"),
        ("attacks: [{attack: pgd, defence: lgs}]", "did you mean 'defences'"),
        ("defences: [lgz]", "did you mean 'lgs'"),
        ("requirements: [accuracy > 0.5]", "write it like"),
        ("requirements: [acuracy is at least 0.5]", "did you mean 'accuracy'"),
        ("requirements: [accuracy is at least 50]", "from 0 to 1"),
        ("requirements: [recall is at least 0.5]", "'of' a label"),
        ("requirements: [recall of figth is at least 0.5]", "did you mean 'fight'"),
        ("requirements: [fooling rate is at most 0.5]", "needs an attack"),
        ("requirements: [accuracy under worst case is at least 0.5]", "no attack"),
        ("requirements: [false alarms are at most 1]", "not a count"),
        ("", "expected keys"),
    ],
)
def test_a_bad_suite_is_refused_before_any_work(tmp_path, cli, brightness, text, words):
    (tmp_path / "s.yaml").write_text(text)
    cli(
        "evaluate",
        brightness,
        "unread.csv",
        "--suite",
        tmp_path / "s.yaml",
        "--out",
        tmp_path / "run",
    ).refused(words)
    assert not (tmp_path / "run").exists()


def test_other_requirements_are_judged_on_the_same_verdicts(tmp_path, cli, brightness, grey_clips):
    assert gate(cli, tmp_path, brightness, grey_clips, "accuracy is at least 0.1").status == 0
    again = gate(cli, tmp_path, brightness, grey_clips, "accuracy is at most 0.1")
    assert (again.status, "has 5 of the 5 clips already" in again.err) == (1, True)
    assert "at least" not in again.out


def test_an_attack_that_may_have_stopped_short_cannot_pass(tmp_path, clips):
    model = write_model(tmp_path, "nearest_class_is_harmless", labels=["calm", "fight", "asleep"])
    suite, options = tmp_path / "s.yaml", {"backend": "torch", "limit": 10, "save_clips": True}
    suite.write_text(
        "independent: true\nrequirements:\n- accuracy under square:queries=2 is at least 0.01\n"
        "- false alarms under the worst case are at most 0.9"
    )
    fresh = workflows.evaluate(model, clips, suite=suite, out=tmp_path / "a", **options)
    again = workflows.evaluate(
        model, from_run=tmp_path / "a", suite=suite, out=tmp_path / "b", **options
    )
    assert [judged.outcome for judged in fresh.requirements] == ["inconclusive"] * 2
    assert "is too weak" in fresh.requirements[0].reason
    assert "target=fight" in fresh.requirements[1].reason
    assert "earlier run's" in again.requirements[0].reason


def test_a_blank_name_is_not_taken_for_no_suite(tmp_path, cli, brightness):
    cli("evaluate", brightness, "unread.csv", "--suite", "", "--out", tmp_path).refused("no suite")


def test_an_unknown_name_suggests_one(tmp_path, brightness):
    with pytest.raises(workflows.CabinbenchError, match="did you mean 'standard'"):
        workflows.evaluate(brightness, "unread.csv", out=tmp_path, suite="standart")
