from cabinbench.attacks.specs import parse_attack
from cabinbench.bench.runs.records import ClipRecord
from cabinbench.bench.stats.metrics import attack_condition, worst_case
from tests.support import CARD

OTHER = {"calm": "fight", "fight": "calm"}


def record(name, label, status, **more):
    predicted = {"held": label, "fooled": OTHER[label], "already_wrong": OTHER[label]}.get(status)
    names = dict.fromkeys(
        ("id", "path", "group", "split", "file_hash", "condition", "engine"), name
    )
    return ClipRecord(**names, label=label, status=status, predicted=predicted, **more)


def test_every_figure_of_a_black_box_attack():
    records = [
        record("a", "fight", "fooled", queries=10, occluded_area=0.25),
        record("b", "fight", "held", queries=100, occluded_area=0.9),
        record("c", "fight", "already_wrong"),
        record("d", "calm", "fooled", queries=40, occluded_area=0.75),
        record("e", "calm", "attack_failed"),
        record("f", "calm", "unreadable"),
    ]
    found = attack_condition("bsc", parse_attack("bsc:queries=100"), records, CARD)
    assert (found.clips, found.accuracy, found.accuracy_drop) == (4, 1 / 4, 2 / 4)
    assert (found.attacked, found.fooled, found.fooling_rate) == (3, 2, 2 / 3)
    assert found.unscored == {"attack_failed": 1, "unreadable": 1}
    assert (found.missed_alarms.count, found.missed_alarms.of) == (2, 3)
    assert (found.false_alarms.count, found.false_alarms.of) == (1, 1)
    assert (found.mean_queries, found.median_queries) == (50, 40)
    assert (found.mean_queries_when_fooled, found.occluded_area) == (25, 0.5)


def test_an_attack_that_always_broke_has_no_figure():
    records = [record("a", "fight", "attack_failed"), record("b", "fight", "already_wrong")]
    found = attack_condition("pgd", parse_attack("pgd"), records, CARD)
    assert (found.accuracy, found.fooling_rate, found.missed_alarms) == (None, None, None)


def test_the_worst_case_is_taken_clip_by_clip():
    outcomes = {
        "a": ("fooled", "held"),
        "b": ("attack_failed", "fooled"),
        "c": ("held", "held"),
        "d": ("held", "attack_failed"),
    }
    records = [record(clip, "fight", status) for clip, both in outcomes.items() for status in both]
    found = worst_case(records, CARD)
    assert (found.fooled, found.attacked, found.unscored) == (2, 3, {"attack_failed": 1})
