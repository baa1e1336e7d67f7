"""Several alarms in `model.yaml`, and their rules."""

import numpy as np
import pytest

from cabinbench.attacks.criterion import Criterion
from cabinbench.core.errors import InputError
from cabinbench.core.model.decision import DecisionRule
from cabinbench.core.model.description import ModelCard, load_description
from tests.support import SHAPE, write_model

LABELS = ("calm", "Fight", "fall")


def described(folder, lines):
    model = write_model(folder, "brightness", labels=list(LABELS))
    model.write_text(model.read_text().replace("alarm: fight\n", "") + lines)
    return load_description(model)


@pytest.mark.parametrize(
    ("lines", "alarm", "threshold"),
    [
        ("alarm: {fall: 0.6, fight: 0.8}", {"Fight": 0.8, "fall": 0.6}, None),
        ("alarm:\n- fight: 0.8\n- fall", {"Fight": 0.8, "fall": None}, None),
        ("alarm: {fight: , fall: null}\nthreshold:", {"Fight": None, "fall": None}, None),
        ("alarm: [fight, fall]", {"Fight": None, "fall": None}, None),
        ("alarm: {fight: 0.8}", "Fight", 0.8),
        ("alarm: [fight]\nthreshold: 0.8", "Fight", 0.8),
    ],
)
def test_alarms_are_read_however_they_are_written(tmp_path, lines, alarm, threshold):
    card = described(tmp_path, lines).card_with("logits")
    assert (card.alarm, card.threshold) == (alarm, threshold)
    assert ModelCard.model_validate_json(card.model_dump_json()) == card


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("alarm: {fight: 0.8, fall: 0.6}\nthreshold: 0.5", "give them only there"),
        ("alarm: [fight, fall]\nthreshold: 0.5", "write 'alarm: {fight: 0.5, fall: 0.5}'"),
        ("alarm: {}", "alarm: it is empty"),
        ("alarm: []", "alarm: it is empty"),
        ("alarm: [fall, fall]", "'fall' stands twice"),
        ("alarm: [fight, FIGHT]", "'Fight' stands twice"),
        ("alarm: {fight: 80, fall: 0.6}", "the threshold of fight is wrong"),
        ("alarm: {fight: nan, fall: 0.6}", "the threshold of fight is wrong"),
        ("alarm: {fihgt: 0.8, fall: 0.6}", "did you mean 'Fight'"),
        ("alarm: fight\nwindows_in_a_row: {fall: 2}", "'fall' raises no alarm"),
        ("alarm: fight\nwindows_in_a_row: {fight: 0}", "windows_in_a_row has a wrong value"),
        ("alarm: fight\nwindows_in_a_row: fight", "windows_in_a_row has a wrong value"),
        ("windows_in_a_row: 2", "windows_in_a_row needs 'alarm'"),
        ("multi_label: true\noutput: softmax", "ends in a softmax"),
    ],
)
def test_a_mistake_gets_its_mend(tmp_path, lines, words):
    with pytest.raises(InputError, match=words):
        described(tmp_path, lines)


@pytest.mark.parametrize("output", ["logits", "sigmoid"])
@pytest.mark.parametrize("labels", [LABELS, LABELS[1:]])
def test_an_alarm_is_raised_exactly_when_its_probability_reaches_its_threshold(output, labels):
    rng, thresholds = np.random.default_rng(0), {"Fight": 0.3, "fall": 0.8}
    card = ModelCard(name="a", labels=labels, alarm=thresholds, output=output, clip=SHAPE)
    whole = DecisionRule.of(card)
    for logits in rng.normal(0, 2, (200, len(labels))).astype(np.float32):
        odds = np.exp(logits)
        chances = odds / (1 + odds if output == "sigmoid" else odds.sum())
        raised = tuple(a for a, least in thresholds.items() if chances[labels.index(a)] >= least)
        assert whole.raised(logits) == raised
        assert (whole.name_of(whole.verdict(logits)) in thresholds) == bool(raised)
        assert whole.margin(logits, whole.verdict(logits)) >= 0
        for alarm in thresholds:
            rule = DecisionRule.of(card, alarm)
            assert rule.name_of(rule.verdict(logits)) == (
                alarm if alarm in raised else f"no {alarm}"
            )
            assert rule.verdict(rule.verdict_alone(logits)) == rule.verdict(logits)
            for truth in ([alarm], []):
                criterion = Criterion(rule, rule.truth(truth))
                is_wrong = bool(truth) != (alarm in raised)
                assert criterion.met(logits) == is_wrong == (criterion.margin(logits) < 0)
