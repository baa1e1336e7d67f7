"""What was tried, what it takes, what broke, and the steps that follow."""

import shlex
from pathlib import Path

import pytest
from typer.main import get_command

from cabinbench import workflows
from cabinbench.bench.report.findings import conclusion_of
from cabinbench.bench.report.next_steps import next_steps
from cabinbench.bench.report.overview import threats_of
from cabinbench.bench.report.plain_words import plain_name
from cabinbench.bench.report.publishing import read_streams
from cabinbench.bench.runs.results import SelfCheck
from cabinbench.cli.options import app
from cabinbench.core.model.bundle import Agreement
from cabinbench.core.registry import all_names, look_up
from tests.support import ROOT, write_grey_clips


@pytest.fixture(scope="module")
def evaluated(tmp_path_factory, brightness):
    folder = tmp_path_factory.mktemp("first screen")
    data = write_grey_clips(folder, {"calm": [60, 125], "fight": [131, 200]})
    attacks = ["noise:eps=1", "fgsm:eps=8", "low-light:strength=5"]
    return workflows.evaluate(brightness, data, attacks=attacks, backend="torch")


@pytest.fixture
def results(evaluated):
    return evaluated.model_copy(deep=True)


def steps_of(results):
    """Each step's reason and words. The command line must accept them."""
    for reason, command in next_steps(results):
        _, name, *words = shlex.split(command)
        get_command(app).commands[name].make_context(name, list(words))
        yield reason, [name, *words]


def test_attacks_are_grouped_by_what_they_need(results):
    assert [threat[:3] for threat in threats_of(results)] == [
        ("Nothing", "The dark", "Fooled on 2 of 4 clips by the dark"),
        ("A way into the video feed", "Random noise", "No clip was fooled"),
        ("The feed, and only the model's answers", "None on clips", "Unknown"),
        (
            "The feed, and the model's weights",
            "One-step crafted noise",
            "Fooled on 2 of 4 clips by one-step crafted noise",
        ),
    ]
    results.attacks[0].unscored = {"attack_failed": 1}
    assert threats_of(results)[1].outcome.endswith("but see the notes")


def test_harm_behind_a_defence_counts_and_replayed_searches_settle_nothing(results):
    noise, crafted, _ = results.attacks
    results.conditions.append(crafted.model_copy(update={"defence": "h264"}))
    crafted.fooled = crafted.accuracy_drop = 0
    assert threats_of(results)[3].outcome.endswith("crafted noise behind h264")
    noise.access, noise.crafted_earlier = "black-box", True
    del results.conditions[2:]
    assert threats_of(results)[1].outcome.endswith("but see the notes")
    assert conclusion_of(results).headline.startswith("Incomplete")
    assert "bsc:queries=1000" in list(steps_of(results))[1][1]


def test_a_drives_failed_requirement_leads_the_page(results):
    (stream,) = read_streams(ROOT / "tests/stored/format-2/round-trip")
    stream.requirements = [stream.requirements[0].model_copy(update={"outcome": "fail"})]
    headline, _, tone = conclusion_of(results, [stream])
    assert (headline, tone) == ("Failed: the requirement is not met.", "bad")


def test_the_easiest_harm_comes_first_and_then_what_was_not_tried(results, brightness):
    dark, crafted, untried = steps_of(results)
    assert dark[0].startswith("The dark fooled it on 2 of 4 clips.")
    training = ["train", results.data.path, "--from", str(brightness), "--adversarial"]
    assert (dark[1][:6], crafted[1][:6]) == ([*training, "low-light"], [*training, "pgd"])
    assert untried[1][3:7] == ["--backend", "torch", "--attack", "bsc:queries=1000"]


def test_with_no_code_to_train_it_suggests_drives_and_a_defence(results):
    results.engines[0].backend, results.model_path = "onnxruntime", "my bundle"
    dark, crafted, _ = (words for _, words in steps_of(results))
    assert dark[:2] == ["round-trip", "my bundle"] and "low-light" in dark
    assert crafted[3:7] == ["--attack", "fgsm:eps=8", "--defence", "h264"]


@pytest.mark.parametrize(("check", "mend"), [("preprocessing", "init"), ("noise", "evaluate")])
def test_doubts_errors_and_precision_come_before_attacks(results, check, mend):
    engine = results.engines[0]
    fired = {"claim": "", "detail": "", "defence": None, "outcome": "fired"}
    results.self_checks = [SelfCheck(name=check, engine=engine.name, **fired)]
    results.setups[0].missed_alarms.rate = 0.5
    engine.precision = "int8"
    engine.against_source = Agreement(clips=4, same_verdict=3, largest_logit_error=1)
    assert [words[0] for _, words in steps_of(results)] == [mend, "round-trip", "layers"]


def test_a_clean_run_leads_to_the_cabin_the_comments_and_the_board(results):
    del results.conditions[1:]
    cabin, comments, board = (words for _, words in steps_of(results))
    assert ("cabin" in cabin, "bsc:queries=1000" in comments, board[0]) == (True, True, "bench")


def test_each_of_our_attacks_has_a_plain_name_and_a_users_is_called_by_its_function(results):
    def name_of(spec):
        return plain_name(results.attacks[0].model_copy(update={"name": spec}))

    names = [*all_names("attack"), *all_names("condition")]  # other tests register their own
    ours = [n for n in names if look_up(n, "attack", "condition").__module__.startswith("cabinb")]
    assert len(ours) >= 19 and not [name for name in ours if "your" in name_of(name)]
    assert name_of(f"{Path('a/b.py')}:fog:depth=2") == "your attack 'fog'"
