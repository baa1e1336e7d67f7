"""What leads a report, and what it warns of."""

import json

import pytest

from cabinbench import workflows
from cabinbench.bench.report.findings import cautions_of, conclusion_of
from cabinbench.bench.runs.results import JudgedRequirement, Results
from tests.support import write_grey_clips, write_model


@pytest.fixture
def evaluate(tmp_path, brightness):
    def run(levels, *attacks, model=brightness):
        data = write_grey_clips(tmp_path / "data", levels)
        return workflows.evaluate(
            model, data, out=tmp_path / "run", attacks=attacks, backend="torch"
        )

    return run


def test_a_wrong_answer_leads_even_if_the_attack_missed_its_target(evaluate, tmp_path):
    model = write_model(tmp_path, "nearest_class_is_harmless", labels=["calm", "fight", "asleep"])
    results = evaluate({"fight": [136, 200]}, "noise:eps=0", "pgd:eps=4,target=asleep", model=model)
    assert (results.attacks[1].fooled, results.attacks[1].accuracy) == (0, 0.5)
    headline, details, tone = conclusion_of(results)
    assert "noise (pgd:eps=4,target=asleep) made the engine wrong on 1 of the 2 clips" in headline
    assert details[0] == "It reached its target on 0 of them."
    assert "Missed alarms go from 0 of 2 to 1 of 2." in details
    page = (tmp_path / "run/report.html").read_text()
    assert tone == "bad" and f"<h1>{headline}</h1>" in page
    assert "the share that became that label" in page


@pytest.mark.parametrize(
    ("others", "headline"),
    [
        (["fgsm:eps=1"], "no attack fooled the engine, but fgsm:target=fight had no clip to try."),
        ([], "No attack had a clip to try."),
    ],
)
def test_an_attack_with_no_clip_to_try_left_none_unscored(evaluate, others, headline):
    results = evaluate({"fight": [200]}, "fgsm:target=fight", *others)
    assert headline in conclusion_of(results).headline


def test_clips_that_did_go_unscored_are_still_named(evaluate):
    results = evaluate({"fight": [200]}, "fgsm:eps=1")
    results.attacks[0].unscored = {"attack_failed": 1}
    assert "some clips went unscored" in conclusion_of(results).headline


@pytest.mark.parametrize(
    ("other", "headline"),
    [
        ("pass", "Failed: 1 of 2 requirements met; 1 failed."),
        ("fail", "Failed: 0 of 2 requirements met; 2 failed."),
        ("inconclusive", "Failed: 0 of 2 requirements met; 1 failed and 1 could not be decided."),
    ],
)
def test_a_failure_accounts_for_every_requirement_that_did_not_pass(evaluate, other, headline):
    results = evaluate({"fight": [200]})
    blank = dict.fromkeys(("defence", "value", "interval")) | {"text": "", "reason": ""}
    results.requirements = [
        JudgedRequirement(outcome=outcome, engine="", **blank) for outcome in ("fail", other)
    ]
    assert conclusion_of(results).headline == headline


def test_a_weak_attack_is_a_caution_with_or_without_the_stored_reason(evaluate):
    stored = json.loads(evaluate({"fight": [200]}, "pgd:norm=l2,eps=1").model_dump_json())
    attack = stored["conditions"][1]

    def cautions():
        return [c for c in cautions_of(Results.model_validate(stored)) if "pgd" in c]

    attack["too_weak"] = "It may change almost nothing."
    assert cautions() == ["pgd:norm=l2,eps=1: It may change almost nothing."]
    attack["too_weak"] = None
    assert cautions() == []
    del attack["too_weak"]  # as in a run from an earlier release
    assert ["this is tiny" in caution for caution in cautions()] == [True]
