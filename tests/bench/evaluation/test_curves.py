import numpy as np
import pytest
from sklearn.metrics import roc_auc_score, roc_curve

from cabinbench import workflows
from cabinbench.attacks.base import Sweep
from cabinbench.attacks.criterion import Criterion
from cabinbench.attacks.noise import Noise
from cabinbench.bench.evaluation.outcomes import Outcome
from cabinbench.bench.evaluation.sweeping import run_sweep
from cabinbench.bench.report.evaluated import engines_of
from cabinbench.bench.report.series import charts_of
from cabinbench.bench.runs.folder import open_run
from cabinbench.bench.runs.records import ClipRecord, Verdict
from cabinbench.bench.stats.thresholds import over_thresholds
from cabinbench.core.model.decision import DecisionRule
from tests.support import CARD, read_run, write_grey_clips, write_model

ATTACKS = [
    "pgd:eps=1..8",
    "fgsm:frame=each",
    "fgsm:eps=2",
    "fgsm:eps=6",
    "erase",
    "bsc:size=6,queries=9",
    "covered-lens",
]
NAMES = dict.fromkeys(("id", "path", "group", "split", "file_hash", "condition", "engine"), "")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("curves")
    data = write_grey_clips(folder, {"calm": [60, 124, 140], "fight": [129, 135]})
    workflows.evaluate(
        write_model(folder, "sees_one_spot"),
        data,
        out=folder / "run",
        attacks=ATTACKS,
        save_clips=True,
    )
    return folder / "run"


def lines_of(run, title):
    charts = charts_of(engines_of([("", open_run(run))]))
    return {
        line.name.rpartition("(")[2].removesuffix(")"): (list(line.x), list(line.y))
        for chart in charts
        if chart.title == title
        for line in chart.lines
    }


def test_the_tables_figures_are_marked_on_their_curves(run):
    (engine,) = engines_of([("", open_run(run))])
    charts = {chart.title: chart.lines for chart in charts_of([engine])}
    figures = {condition.name: condition for condition in engine.undefended}
    clean = charts["Recall against false alarms"][0]
    shipped = (engine.clean.false_alarms.rate, 1 - engine.clean.missed_alarms.rate)
    assert list(clean.marks) == [shipped]
    assert pytest.approx(shipped) in list(zip(clean.x, clean.y, strict=True))
    assert charts["Cabin conditions"][0].marks == [(6, figures["covered-lens"].accuracy)]
    assert set(charts["Weakness by frame"][0].dashed) == {figures[ATTACKS[1]].fooling_rate}


def test_each_clips_smallest_eps_and_the_curve_that_they_make(run):
    smallest = {
        path: r["smallest_eps"]
        for (name, path), r in read_run(run)[2].items()
        if name == ATTACKS[0]
    }
    # A tie at 128 goes to the first label, and float32 may put a flat clip on either side of it.
    assert smallest["calm/60.mkv"] is smallest["calm/140.mkv"] is None
    assert (
        smallest["calm/124.mkv"] in (4, 5)
        and smallest["fight/129.mkv"] in (1, 2)
        and smallest["fight/135.mkv"] in (7, 8)
    )
    lines = lines_of(run, "Accuracy against eps")
    levels, accuracy = lines[ATTACKS[0]]
    assert levels == list(range(1, 9))
    assert accuracy == [
        (4 - sum(bool(s and s <= eps) for s in smallest.values())) / 5 for eps in levels
    ]
    assert lines["fgsm:eps=2 to 6"] == ([2, 6], [0.6, 0.4])


def test_weakness_by_frame(run):
    assert lines_of(run, "Weakness by frame") == {ATTACKS[1]: ([0, 1, 2, 3], [0, 0, 0.75, 0])}
    _, conditions, records = read_run(run)
    assert conditions[ATTACKS[1]]["fooled"] == 3
    assert records[ATTACKS[1], "fight/135.mkv"]["chosen"] == 2


def test_thresholds_are_swept_only_for_attacks_that_take_every_step(run):
    conditions = read_run(run)[1]
    areas = {name: c["thresholds"]["area"] for name, c in conditions.items() if c.get("thresholds")}
    assert set(areas) == {
        "clean",
        "fgsm:eps=2",
        "fgsm:eps=6",
        "erase",
        "erase:part=frame,by=random",
    }
    assert (areas["clean"], areas["fgsm:eps=6"]) == pytest.approx((4 / 6, 2 / 6))


def test_the_report_has_the_plots_the_heat_maps_and_the_random_control(run):
    page = (run / "report.html").read_text()
    assert page.count('src="data:image/svg+xml') == 5
    for words in (
        "Heat map",
        "Attacked, in motion",
        "with a square as large",
        "Table 3.",
        "<th>random</th>",
    ):
        assert words in page
    assert lines_of(run, "Cabin conditions")["covered-lens"][0] == [0, 1, 2, 3, 4, 5]
    queries, fooled = lines_of(run, "Fooling rate against queries")[ATTACKS[5]]
    assert (queries[-1], fooled[-1]) == (9, read_run(run)[1][ATTACKS[5]]["fooling_rate"])


def test_every_kind_of_saved_clip_is_judged_the_same_again(run, tmp_path):
    workflows.evaluate(run.parent / "model.yaml", from_run=run, out=tmp_path)
    first, again = (
        {key: r["status"] for key, r in read_run(folder)[2].items()} for folder in (run, tmp_path)
    )
    assert first == again


def test_the_search_for_the_smallest_value_is_exact_and_short():
    for first in range(1, 42):
        tried = []

        def attempt(attack, first=first, tried=tried):
            tried.append(attack.eps)
            return Outcome(
                Verdict(predicted="", status="fooled" if attack.eps >= first else "held")
            )

        sweep = Sweep("eps", tuple(range(1, 41)), nested=True)
        record = run_sweep(sweep, Criterion(DecisionRule.of(CARD), 0), Noise(), attempt).verdict
        assert record.smallest_eps == (first if first <= 40 else None)
        assert len(tried) == len(set(tried)) <= 11


def test_recall_against_false_alarms_is_scikit_learns():
    rng = np.random.default_rng(0)
    truth, chances = rng.integers(2, size=60), rng.random(60).round(1)
    records = [
        ClipRecord(**NAMES, label=CARD.labels[t], status="held", alarm_probability=p)
        for t, p in zip(truth, chances, strict=True)
    ]
    found, (false_alarms, recall, _) = (
        over_thresholds(records, CARD),
        roc_curve(truth, chances, drop_intermediate=False),
    )
    assert found.recall == pytest.approx(recall[1:]) and found.false_alarms == pytest.approx(
        false_alarms[1:]
    )
    assert found.area == pytest.approx(roc_auc_score(truth, chances))


def test_a_targeted_attack_counts_only_its_target(tmp_path):
    model = write_model(tmp_path, "nearest_class_is_harmless", labels=["calm", "fight", "asleep"])
    data = write_grey_clips(tmp_path, {"calm": [128], "fight": [136, 200], "asleep": [100]})
    results = workflows.evaluate(
        model, data, out=tmp_path / "run", attacks=["pgd:eps=4,target=asleep", "noise:eps=0"]
    )
    statuses = [
        r["status"] for (name, _), r in read_run(tmp_path / "run")[2].items() if "target" in name
    ]
    assert statuses == ["fooled", "held", "held", "is_target"]
    targeted, worst = results.attacks[0], results.worst_case[0]
    assert (targeted.fooled, targeted.attacked, targeted.accuracy, targeted.accuracy_drop) == (
        1,
        3,
        0.5,
        0.5,
    )
    assert (worst.fooled, worst.attacked) == (2, 4)


def test_a_sweep_that_first_meets_a_harmless_class_still_finds_the_false_alarm(tmp_path):
    model = write_model(tmp_path, "nearest_class_is_harmless", labels=["calm", "fight", "asleep"])
    data = write_grey_clips(tmp_path, {"calm": [128]})
    workflows.evaluate(model, data, out=tmp_path / "run", attacks=["pgd:eps=1..8"], backend="torch")
    record = read_run(tmp_path / "run")[2]["pgd:eps=1..8", "calm/128.mkv"]
    assert (record["smallest_eps"], record["chosen"], record["predicted"]) == (1, 8, "fight")
