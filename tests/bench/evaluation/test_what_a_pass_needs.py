"""A pass needs the right figure, known sources, unseen clips and a real attempt."""

import shutil
import sys

import pytest

from cabinbench import workflows
from cabinbench.bench.stats.intervals import rate_interval, sources_needed
from tests import footage
from tests.support import read_run, write_grey_clips, write_model

FIGHTS = range(131, 136)
"""The line is at 128, so eps 8 hides each of them."""


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    return write_grey_clips(folder, {"calm": range(20, 80), "fight": FIGHTS}).parent


@pytest.fixture(scope="module")
def deaf(tmp_path_factory):
    return footage.write_onnx_model(tmp_path_factory.mktemp("deaf"), threshold=0.99)


@pytest.fixture
def judged(tmp_path, clips):
    def judge(model, header, rows, *requirements, attacks=(), independent=False, **options):
        lines = [header, *(",".join(map(str, (f"{clips}/{path}", *rest))) for path, *rest in rows)]
        (tmp_path / "clips.csv").write_text("\n".join(lines))
        (tmp_path / "gate.yaml").write_text(
            f"independent: {independent}\nattacks: {[*attacks]}\nrequirements: {[*requirements]}"
        )
        options = {"suite": tmp_path / "gate.yaml", "out": tmp_path / "run"} | options
        return workflows.evaluate(model, tmp_path / "clips.csv", **options).requirements[0]

    return judge


def rows(label, levels, *more):
    return [(f"{label}/{level}.mkv", label, *more) for level in levels]


def test_with_no_groups_it_can_fail_but_passes_only_if_said_to_be_independent(judged, watcher):
    calm = ("path,label", rows("calm", range(20, 30)))
    unknown = judged(watcher, *calm, "accuracy is at least 0.5")
    assert (unknown.outcome, "independent: true" in unknown.reason) == ("inconclusive", True)
    assert judged(watcher, *calm, "accuracy is at most 0.5").outcome == "fail"
    assert judged(watcher, *calm, "accuracy is at least 0.5", independent=True).outcome == "pass"
    grouped = [(*row, number) for number, row in enumerate(calm[1])]
    assert (
        judged(watcher, "path,label,group", grouped, "accuracy is at least 0.5").outcome == "pass"
    )


def test_copies_are_one_source_whatever_the_list_says(judged, watcher, clips, tmp_path):
    for number in range(12):
        shutil.copy(clips / f"calm/{20 + number % 2}.mkv", clips / f"copy{number}.mkv")
    copies = [(f"copy{number}.mkv", "calm", number) for number in range(12)]
    found = judged(
        watcher, "path,label,group", copies, "accuracy is at least 0.5", independent=True
    )
    assert (found.outcome, read_run(tmp_path / "run")[0]["data"]["groups"]) == ("inconclusive", 2)
    assert "About 3 more" in found.reason  # 0.025 ** (1 / 5.3) is 0.5


@pytest.mark.parametrize(("hits", "of", "bound"), [(7, 7, 0.95), (8, 10, 0.7), (2, 20, 0.2)])
def test_the_sources_that_it_asks_for_would_just_settle_it(hits, of, bound):
    def interval(times):
        count, right = round(of * times), round(hits * times)
        return rate_interval([n < right for n in range(count)], list(map(str, range(count))))

    times = 1 + sources_needed(hits / of, interval(1), bound, of) / of
    (low, high), (early_low, early_high) = interval(1.3 * times), interval(0.7 * times)
    assert not low < bound < high
    assert early_low < bound < early_high
    assert sources_needed(1, interval(1), 1, of) is None


def test_the_train_split_cannot_pass(judged, watcher, tmp_path):
    listed = rows("calm", range(20, 30), "trainval") + rows("calm", range(30, 40), "test")
    given = (watcher, "path,label,split", listed, "accuracy is at least 0.5")
    assert "10 clips of the train split" in judged(*given, independent=True).reason
    assert judged(*given, independent=True, split="test", out=tmp_path / "b").outcome == "pass"


def test_accuracy_does_not_pass_a_model_that_never_alarms(judged, watcher, deaf, tmp_path):
    given = ("path,label", rows("calm", range(20, 80)) + rows("fight", FIGHTS[:2]))
    found = judged(deaf, *given, "accuracy is at least 0.8", independent=True)
    assert (found.outcome, "missed alarms on 2 of 2" in found.reason) == ("inconclusive", True)
    good = judged(watcher, *given, "accuracy is at least 0.8", independent=True, out=tmp_path / "b")
    assert good.outcome == "pass"

    def outcomes(*runs):
        return {gate.name: gate.outcome for gate in workflows.compare(*runs).gates}

    worse = outcomes(tmp_path / "b", tmp_path / "run")
    assert (worse["clean: missed alarms"], worse["clean: false alarms"]) == ("fail", "pass")
    assert set(outcomes(tmp_path / "run", tmp_path / "b").values()) == {"pass"}


@pytest.mark.parametrize(
    ("under", "attacks", "reason"),
    [
        ("pgd:eps=8,target=fight", (), "didn't try 5 clips"),
        ("the worst case", ("noise", "fgsm:target=fight"), "didn't try 5 clips"),
        ("the worst case", ("fgsm:eps=1", "fgsm:target=fight"), "didn't try 5 clips"),
        ("the worst case", ("fgsm:eps=1", "fgsm:eps=0"), "may change nothing"),
        ("the worst case", ("noise:eps=8", "noise:eps=4"), "controls alone"),
        ("the worst case", ("erase:part=region,size=4,by=random",), "controls alone"),
        ("fgsm:eps=0", (), "may change nothing"),
        ("cw:eps=8,steps=2,searches=1", (), "may change almost nothing"),
        ("patch:text=.,size=2,comments=1,queries=1", (), "changed almost nothing"),
        ("square:eps=8,queries=1", (), "pgd fools"),
    ],
)
def test_an_empty_attack_cannot_pass(judged, brightness, under, attacks, reason):
    requirement = f"recall of fight under {under} is at least 0.2"
    options = {"attacks": attacks, "independent": True, "backend": "torch"}
    found = judged(brightness, "path,label", rows("fight", FIGHTS), requirement, **options)
    assert (found.value, found.outcome) == (1, "inconclusive")
    assert reason in found.reason


@pytest.mark.parametrize(
    "spec", ["square:eps=8,queries=1", "bsc:size=10,comments=2,queries=1,text=two people"]
)
def test_with_no_gradients_a_longer_search_is_the_rival(watcher, tmp_path, spec, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx2pytorch", None)
    near = write_grey_clips(
        tmp_path / "near", {"calm": range(104, 116, 3) if "bsc" in spec else [122, 123, 124]}
    )
    (tmp_path / "gate.yaml").write_text(
        f"independent: true\nrequirements: ['accuracy under {spec} is at least 0.01']"
    )
    results = workflows.evaluate(watcher, near, suite=tmp_path / "gate.yaml", out=tmp_path / "run")
    assert "2000 queries fools" in results.requirements[0].reason


@pytest.mark.parametrize(
    "sentence",
    [
        "recall of fight under fgsm:eps=2 is at least 0.2",
        "recall of fight under noise is at least 0.2",
        "missed alarms under pgd:eps=2,target=calm are at most 0.8",
    ],
)
def test_a_real_attempt_passes(judged, brightness, sentence):
    options = {"independent": True, "backend": "torch"}
    found = judged(brightness, "path,label", rows("fight", FIGHTS), sentence, **options)
    assert found.outcome == "pass"


@pytest.mark.parametrize(("fights", "told"), [([100, 101, 200, 201], False), (range(90, 98), True)])
def test_only_clear_evidence_asks_to_check_the_labels(cli, watcher, tmp_path, fights, told):
    calm = range(140, 148) if told else [60, 61, 140, 141]
    data = write_grey_clips(tmp_path, {"calm": calm, "fight": fights})
    done = cli("evaluate", watcher, data, "--suite", "clean", "--out", tmp_path / "run")
    assert ("check 'labels'" in done.out) == told


def test_the_same_attack_at_each_target_tries_every_clip(judged, brightness):
    listed = rows("calm", range(20, 24)) + rows("fight", FIGHTS)
    attacks = ("fgsm:eps=2,target=fight", "fgsm:eps=2,target=calm")
    requirement = "accuracy under the worst case is at least 0.5"
    options = {"attacks": attacks, "independent": True, "backend": "torch"}
    assert judged(brightness, "path,label", listed, requirement, **options).outcome == "pass"


def test_quiet_clips_that_were_wrong_and_so_not_attacked_cannot_pass(judged, clips, tmp_path):
    """The model says calm of clips that are labelled asleep, which raises no alarm."""
    model = write_model(tmp_path, "nearest_class_is_harmless", labels=["calm", "fight", "asleep"])
    options = {"independent": True, "backend": "torch"}
    requirement = "false alarms under pgd:eps=1,steps=20 are at most 0.5"
    (said,) = workflows.predict(model, [clips / "calm/20.mkv"], backend="torch")
    wrong = ({"calm", "asleep"} - {said.label}).pop()
    listed = [(path, wrong) for path, _ in rows("calm", range(20, 30))]
    found = judged(model, "path,label", listed, requirement, **options)
    assert (found.value, found.outcome) == (0, "inconclusive")
    assert "10 clips that the model gets wrong without an alarm" in found.reason
