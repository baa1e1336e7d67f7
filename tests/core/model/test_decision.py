import numpy as np
import pytest
import torch
from scipy.special import expit, logit, softmax

from cabinbench.attacks.criterion import Criterion
from cabinbench.attacks.loss import smooth_margin
from cabinbench.core.model.decision import DecisionRule

LABELS = ("calm", "fight", "asleep")


def logits_of(*probabilities):
    return np.log(probabilities).astype(np.float32)


@pytest.mark.parametrize(
    ("threshold", "probabilities", "verdict"),
    [
        (None, (0.3, 0.4, 0.3), 1),
        (0.8, (0.1, 0.7, 0.2), 2),
        (0.8, (0.1, 0.81, 0.09), 1),
        (0.2, (0.7, 0.25, 0.05), 1),
        (0.5, (0.5, 0.5), 1),
    ],
)
def test_the_threshold_decides_the_alarm(threshold, probabilities, verdict):
    assert DecisionRule(LABELS, 1, threshold).verdict(logits_of(*probabilities)) == verdict


@pytest.mark.parametrize("independent", [False, True])
def test_verdict_margin_and_probability_agree(independent):
    rng = np.random.default_rng(0)
    for _ in range(300):
        logits, threshold = rng.normal(0, 3, 3).astype(np.float32), rng.uniform(0.05, 0.95)
        rule = DecisionRule(LABELS, 1, threshold, independent)
        probability = expit(logits[1]) if independent else softmax(logits)[1]
        assert rule.alarm_probability(logits) == pytest.approx(probability, abs=1e-6)
        assert (rule.verdict(logits) == 1) == (probability >= threshold)
        for label in range(3):
            assert (rule.margin(logits, label) > 0) == (rule.verdict(logits) == label)


@pytest.mark.parametrize(
    ("alarm", "threshold", "probabilities", "name"),
    [
        (1, 0.6, (0.006, 0.1, 0.001), "none"),
        (1, None, (0.006, 0.4, 0.001), "none"),
        (None, None, (0.3, 0.4, 0.1), "none"),
        (None, None, (0.5, 0.4, 0.1), "calm"),
        (None, None, (0.6, 0.7, 0.9), "asleep"),
        (1, None, (0.99, 0.5, 0.1), "fight"),
        (1, 0.2, (0.99, 0.21, 0.1), "fight"),
        (1, 0.9, (0.55, 0.85, 0.1), "calm"),
        (1, 0.9, (0.45, 0.85, 0.1), "none"),
    ],
)
def test_a_sigmoid_must_reach_its_own_threshold(alarm, threshold, probabilities, name):
    rule = DecisionRule(LABELS, alarm, threshold, independent=True)
    assert rule.name_of(rule.verdict(logit(probabilities).astype(np.float32))) == name


def test_no_label_has_a_name_of_its_own():
    assert DecisionRule(("none", "fight"), independent=True).names == ("none", "fight", "(none)")
    assert DecisionRule(LABELS).names == LABELS


def test_silencing_the_calm_sigmoid_is_not_yet_a_false_alarm():
    goal = Criterion(DecisionRule(("calm", "fight"), 1, independent=True), 0)
    assert goal.met(np.float32([-1, -1]))
    assert goal.false_alarm == 1


def test_every_form_of_the_sigmoid_rule_agrees():
    rng = np.random.default_rng(0)
    for _ in range(400):
        count = int(rng.integers(2, 5))
        logits = rng.normal(-1, 3, count).astype(np.float32)
        alarm = int(rng.integers(count)) if rng.random() < 0.7 else None
        threshold = rng.uniform(0.05, 0.95) if alarm is not None and rng.random() < 0.5 else None
        rule = DecisionRule(tuple("abcd"[:count]), alarm, threshold, independent=True)
        chances = expit(logits)
        needed = [threshold if threshold and i == alarm else 0.5 for i in range(count)]
        held = np.flatnonzero(chances >= needed).tolist()
        verdict = alarm if alarm in held else max(held, key=chances.__getitem__, default=count)
        assert rule.verdict(logits) == verdict
        for label in range(count + 1):
            margin, log_odds = rule.margin(logits, label), rule.log_odds(logits, label)
            assert (margin > 0) == (label == verdict)
            assert margin - np.log(count) - 1e-9 <= log_odds <= margin + 1e-9
            twin = smooth_margin(torch.tensor(logits), label, rule)
            assert float(twin) == pytest.approx(log_odds, abs=1e-4)
