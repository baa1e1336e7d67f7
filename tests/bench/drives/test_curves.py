"""The figures at every threshold, against scoring at each one by the loop's own alarm rule."""

from collections import defaultdict

import numpy as np
import pytest

from cabinbench.bench.drives.curves import THRESHOLDS, Sweep
from cabinbench.bench.drives.operating_point import choose_rule
from cabinbench.bench.streams.alarm_logs import AlarmLog
from cabinbench.bench.streams.matching import AlarmMatcher, MatchTotals, Verdicts
from cabinbench.bench.streams.truth import SourceTruth

STEP = 0.2


def matcher(probability, truth, threshold=0.5, faulty=None, hold=0, in_a_row=1):
    time, no = (2 + STEP * np.arange(len(probability))).round(6), np.zeros(len(probability), bool)
    faulty = no if faulty is None else faulty
    verdicts = Verdicts(
        time, probability >= threshold, faulty, 0 * time, time * np.nan, no, probability
    )
    return AlarmMatcher("a", verdicts, AlarmLog({}, STEP, 2, 8, hold, in_a_row), truth)


@pytest.mark.parametrize("seed", range(12))
def test_one_sweep_gives_the_scores_of_every_threshold(seed):
    rng = np.random.default_rng(seed)
    smooth = np.convolve(rng.normal(0, 1, 600), np.ones(rng.integers(1, 8)), "same")
    probability = (1 / (1 + np.exp(-smooth))).round(2)  # some are exactly at a threshold
    truth = SourceTruth([(10, 14), (39, 41), (90, 90)], parts=[(0, 40.5), (40.5, 45), (45, 122)])
    rule = {"hold": rng.choice([0, 0.2, 0.5, 3]), "in_a_row": int(rng.integers(1, 5))}
    rule["faulty"] = np.repeat(rng.random(200) < 0.15, 3)
    sweep = Sweep(rule["in_a_row"])
    sweep.add(matcher(probability, truth, **rule))
    for threshold in (0.001, 0.1, 0.33, 0.5, 0.72, 0.9, 0.99, 0.9999):
        totals, at = defaultdict(MatchTotals), THRESHOLDS.tolist().index(threshold)
        matcher(probability, truth, threshold, **rule).add_to(totals)
        own = totals[False]
        assert sweep.missed[at] == sum(outcome.delay is None for outcome in own.outcomes)
        assert sweep.false_alarms[at] == len(own.false_alarms)
        assert sweep.per_hour[at] == pytest.approx(3600 * len(own.false_alarms) / own.quiet_seconds)
        assert sweep.time_in_alarm[at] == pytest.approx(own.alarm_seconds / own.quiet_seconds)


def drive_with(incident, spikes, spike_windows):
    """An hour at 0.05, with one incident and 20 spikes."""
    probability = np.full(18_000, 0.05)
    probability[500:530] = incident
    for first in range(1000, 11_000, 500):
        probability[first : first + spike_windows] = spikes
    return matcher(probability, SourceTruth([(101, 107)], parts=[(0, 3602)]))


def test_the_threshold_lies_midway_between_the_spikes_and_the_incidents():
    assert choose_rule([drive_with(0.9, 0.1, 30)], 1, 1) == (pytest.approx(0.5, abs=0.005), 1)


def test_short_spikes_are_met_with_windows_in_a_row():
    threshold, in_a_row = choose_rule([drive_with(0.8, 0.99, 2)], 1, 1)
    assert (0.05 < threshold <= 0.8, in_a_row) == (True, 3)


def test_neither_an_alarm_that_is_always_on_nor_one_that_never_sounds_is_chosen():
    """Below 0.05 it starts once in the hour and misses nothing."""
    assert choose_rule([drive_with(0.6, 0.9, 30)], 2, 1).threshold is None
