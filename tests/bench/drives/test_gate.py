"""Requirements on drives, and comparing two runs of them."""

import math

import pytest

from cabinbench.bench.drives.regression import DriveMargins, gates_for_drives
from cabinbench.bench.streams.results import StreamResults
from cabinbench.core.errors import InputError
from tests.bench.drives.made_up import HOUR, alarms, fleet_of, scored


def judged(suite, sentence, said, fleet=None, more=""):
    (found,) = scored(fleet or fleet_of(30), said, suite=suite(sentence, more=more)).requirements
    return found


@pytest.mark.parametrize(
    ("sentence", "outcome"),
    [
        ("false alarms an hour are at most 10", "pass"),
        ("False alarms per hour is at most 2.5", "inconclusive"),
        ("false alarms of fight an hour are at most 0.5", "fail"),
        ("missed alarms are at most 30%", "pass"),
        ("missed alarms are at most 0.15", "inconclusive"),
        ("missed alarms are at most 1%", "fail"),
        ("seconds to alarm is at most 4", "pass"),
        ("seconds to alarm is at most 2.1", "inconclusive"),
        ("seconds to alarm is at most 1", "fail"),
    ],
)
def test_the_whole_interval_decides(suite, sentence, outcome):
    """2 false alarms an hour, 10% missed, and delays from 0.5 to 3.4 s."""

    def said(number, _):
        return alarms(2, None if number % 10 == 9 else 0.5 + number / 10)

    assert judged(suite, sentence, said).outcome == outcome


@pytest.mark.parametrize(
    ("sentence", "false"),
    [("false alarms an hour are at most 2", 1), ("missed alarms are at most 10%", 0)],
)
def test_the_hours_that_it_asks_for_do_settle_it(suite, sentence, false):
    first = judged(suite, sentence, lambda *_: alarms(false), fleet_of(10))
    assert first.outcome == "inconclusive"
    assert f"About {first.hours_needed:,.0f} more hours" in first.reason
    for share, outcome in ((1.05, "pass"), (0.8, "inconclusive")):
        more = fleet_of(10 + math.ceil(share * first.hours_needed))
        assert judged(suite, sentence, lambda *_: alarms(false), more).outcome == outcome


def test_false_alarms_that_cluster_widen_the_interval(suite):
    sentence = "false alarms an hour are at most 8"
    even = judged(suite, sentence, lambda *_: alarms(2))
    clustered = judged(suite, sentence, lambda number, _: alarms(0 if number else 60))
    assert even.value == pytest.approx(clustered.value)
    assert (even.outcome, clustered.outcome) == ("pass", "inconclusive")


@pytest.mark.parametrize(
    ("sentence", "said", "fleet", "words"),
    [
        ("false alarms an hour are at most 50", lambda *_: [(5, HOUR)], None, "alarm was on for"),
        ("missed alarms are at most 50%", lambda *_: [(5, HOUR)], None, "alarm was on for"),
        (
            "seconds to alarm is at most 5",
            lambda number, _: alarms(0, None if number % 3 else 1),
            None,
            "hides 20 missed incidents",
        ),
        (
            "false alarms an hour are at most 50",
            lambda number, _: alarms() if number else "it died.",
            None,
            "no result: 0.mp4: it died.",
        ),
        (
            "missed alarms are at most 50%",
            lambda *_: alarms(),
            fleet_of(30, grouped=False),
            "independent",
        ),
        (
            "missed alarms are at most 50%",
            lambda *_: alarms(),
            fleet_of(30, split="train"),
            "train split",
        ),
    ],
)
def test_what_a_pass_needs(suite, sentence, said, fleet, words):
    found = judged(suite, sentence, said, fleet)
    assert (found.outcome, words in found.reason) == ("inconclusive", True), found.reason


def test_the_worst_case_and_five_strengths_take_the_worst_for_each_incident(suite):
    def said(number, condition):
        missed_under = f"glare:strength={number + 1}" if number < 5 else "jamming:strength=1"
        return alarms(0, None if condition == missed_under and number < 8 else 1)

    under = "the worst case", "glare", "glare:strength=2", "clean"
    gate = suite(
        *(f"missed alarms under {each} are at most 50%" for each in under),
        more="attacks: [glare:strength=2, jamming:strength=1]",
    )
    results = scored(fleet_of(10), said, suite=gate)
    assert [each.value for each in results.requirements] == [0.8, 0.5, 0.1, 0]
    assert len(results.scores) == 7
    assert StreamResults.model_validate_json(results.model_dump_json()) == results


@pytest.mark.parametrize(
    ("sentence", "words"),
    [
        ("accuracy is at least 80%", "drives have no 'accuracy'"),
        ("false alarms are at most 0.1", "did you mean 'false alarms an hour'"),
        ("missed alarms are at most 3", "a share from 0 to 1"),
        ("false alarms an hour are at most 3%", "not a percentage"),
        ("missed alarms of fall are at most 3%", "no alarm 'fall'"),
        ("missed alarms under the worst case are at most 3%", "there is no attack"),
    ],
)
def test_a_requirement_that_drives_cannot_meet_is_refused(suite, sentence, words):
    with pytest.raises(InputError, match=words):
        judged(suite, sentence, None)


@pytest.mark.parametrize(
    ("candidate", "outcomes"),
    [
        (lambda *_: alarms(2), "pass pass pass"),
        (lambda *_: alarms(1, 1.3), "pass pass pass"),
        (lambda *_: alarms(8), "pass pass fail"),
        (lambda number, _: alarms(2 + (number == 0)), "pass pass inconclusive"),
        (lambda *_: alarms(2, 3), "pass fail pass"),
        (lambda number, _: alarms(0, None if number % 2 else 1), "fail pass pass"),
        (lambda number, _: alarms(2, 1 if number else None), "inconclusive pass pass"),
        (lambda *_: [(5, HOUR)], "pass pass fail"),
        (lambda number, _: alarms(2) if number else "it died.", "inconclusive"),
    ],
)
def test_compare(candidate, outcomes):
    old, new = (scored(fleet_of(20), said) for said in (lambda *_: alarms(2), candidate))
    gates = gates_for_drives(old, new, DriveMargins(0.05, 0.2, 0.5))
    assert " ".join(gate.outcome for gate in gates) == outcomes


def test_runs_on_other_drives_do_not_compare():
    old, new = (scored(fleet_of(count), lambda *_: alarms()) for count in (3, 4))
    with pytest.raises(InputError, match="different drives"):
        gates_for_drives(old, new, DriveMargins(0.05, 0.2, 0.5))
