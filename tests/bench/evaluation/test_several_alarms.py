"""Each of several alarms is judged and attacked as a detector of its own."""

import json
import shutil

import pytest

from cabinbench import workflows
from cabinbench.core.errors import InputError
from tests.colours import flat, write_colour_clips, write_colour_model
from tests.support import ROOT, read_records

PGD = "pgd:eps=8,steps=4"
# Within 8 levels of 128, an alarm can be flipped.
CLIPS = [
    (200, 124, "fight"),  # fight is firm, and fall is easily raised
    (132, 60, "fight"),
    (200, 200, "fight;fall"),
    (60, 60, "none"),
    (61, 132, "fall"),
    (62, 200, ""),  # a false alarm of fall
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_colour_model(tmp_path_factory.mktemp("colours"))


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    return write_colour_clips(tmp_path_factory.mktemp("clips"), CLIPS)


@pytest.fixture(scope="module")
def run(tmp_path_factory, model, clips):
    out = tmp_path_factory.mktemp("run")
    workflows.evaluate(model, clips, out=out, attacks=[PGD], save_clips=True)
    return out


def statuses(folder, condition, alarm, defence=None):
    key = (condition, alarm, defence)
    lines = read_records(folder)
    return [r["status"] for r in lines if (r["condition"], r["alarm"], r["defence"]) == key]


def suite(folder, *requirements):
    (folder / "gate.yaml").write_text(
        json.dumps({"independent": True, "requirements": requirements})
    )
    return folder / "gate.yaml"


def test_predict_gives_every_alarm_that_is_raised(cli, model, clips):
    names = ("200-200", "61-132", "60-60")
    done = cli("predict", model, *(clips.parent / f"{name}.mkv" for name in names))
    assert [line.split(": ")[1] for line in done.out.splitlines()] == [
        "fight + fall (fight 0.999, fall 0.999)",
        "fall (fight 0.001, fall 0.599)",
        "none (fight 0.001, fall 0.001)",
    ]


def test_each_alarm_has_its_own_threshold_under_a_softmax(tmp_path, clips):
    """At (200, 200) each has half the probability."""
    for thresholds, raised in (
        ((0.4, 0.6), ["fight"]),
        ((0.4, 0.4), ["fight", "fall"]),
        ((0.6, 0.6), []),
    ):
        alarm = dict(zip(("fight", "fall"), thresholds, strict=True))
        model = write_colour_model(tmp_path, sigmoids=False, alarm=alarm)
        (found,) = workflows.predict(model, [clips.parent / "200-200.mkv"])
        assert (found.raised, found.label) == (raised, (raised or ["calm"])[0])


def test_raw_logits_can_each_have_a_sigmoid(tmp_path, clips):
    alarm = {"fight": 0.9, "fall": 0.9}
    model = write_colour_model(tmp_path, sigmoids=False, alarm=alarm, multi_label=True)
    (found,) = workflows.predict(model, [clips.parent / "200-200.mkv"])
    assert found.raised == ["fight", "fall"]
    plain = write_colour_model(tmp_path, sigmoids=False, alarm=alarm)
    workflows.evaluate(plain, clips, suite="clean", out=tmp_path / "run")
    assert "multi_label: true" in (tmp_path / "run/report.html").read_text()


def test_raising_one_alarm_does_not_count_as_hiding_another(run):
    assert statuses(run, PGD, "fight") == ["held", "fooled", "held", "held", "held", "held"]
    assert statuses(run, PGD, "fall") == [
        "fooled",
        "held",
        "held",
        "held",
        "fooled",
        "already_wrong",
    ]
    results = workflows.open_run(run).results
    errors = {
        (c.alarm, c.name): (c.missed_alarms.count, c.false_alarms.count) for c in results.conditions
    }
    assert errors == {
        ("fight", "clean"): (0, 0),
        ("fight", PGD): (1, 0),
        ("fall", "clean"): (0, 1),
        ("fall", PGD): (1, 2),
    }
    assert (results.format, results.fired_checks) == (3, [])
    assert results.data.labels == {"fight": 3, "fall": 2, "none": 2}
    assert {check.alarm for check in results.self_checks if check.name == "settled"} == {
        "fight",
        "fall",
    }
    page = (run / "report.html").read_text()
    assert "Each alarm" in page and "for fall" in page


@pytest.mark.parametrize("attack", ["square:eps=8,queries=900", "fgsm:eps=1..8"])
def test_a_search_goes_on_past_another_alarm(model, attack):
    """Fall is one level from being raised, and fight is two from being hidden."""
    results = workflows.evaluate(model, [(flat(130, 127), "fight")], attacks=[attack])
    assert [(c.alarm, c.fooled) for c in results.attacks] == [("fight", 1), ("fall", 1)]


def test_a_requirement_is_judged_on_its_own_alarm(model, tmp_path):
    """Every clip raises fall under attack, and none loses fight."""
    data = [(flat(200 + n, 124), ["fight"]) for n in range(8)]
    gate = suite(
        tmp_path,
        f"missed alarms of fight under {PGD} are at most 0.5",
        f"false alarms of fall under {PGD} are at most 0.5",
        f"fooling rate under {PGD} is at most 0.5",
        "accuracy is at least 0.5",
    )
    judged = workflows.evaluate(model, data, suite=gate).requirements
    assert [(r.alarm, r.text.split()[0], r.outcome) for r in judged] == [
        ("fight", "missed", "pass"),
        ("fight", "fooling", "pass"),
        ("fight", "accuracy", "pass"),
        ("fall", "false", "fail"),
        ("fall", "fooling", "fail"),
        ("fall", "accuracy", "inconclusive"),
    ]
    assert "No clip is of fall" in judged[-1].reason


def test_an_attack_that_only_flips_another_alarm_passes_nothing(model, tmp_path):
    def green(clip, rng):
        return clip | flat(0, 255)

    data = [(flat(130, 100 + n), "fight") for n in range(8)]
    results = workflows.evaluate(model, data, attacks=[green])
    assert [(c.alarm, c.fooled) for c in results.attacks] == [("fight", 0), ("fall", 8)]
    gate = suite(tmp_path, "recall of fight under square:eps=8,queries=1 is at least 0.1")
    (judged,) = workflows.evaluate(
        model, [(flat(135, n), "fight") for n in range(120, 128)], suite=gate
    ).requirements
    assert (judged.outcome, "pgd fools" in judged.reason) == ("inconclusive", True)


@pytest.mark.large
def test_a_target_is_for_its_own_alarm(model, clips, tmp_path):
    raise_fall, silence = f"{PGD},target=fall", f"{PGD},target=calm"
    workflows.evaluate(model, clips, out=tmp_path / "run", attacks=[raise_fall, silence])
    assert statuses(tmp_path / "run", raise_fall, "fight") == []
    assert statuses(tmp_path / "run", raise_fall, "fall")[:3] == ["fooled", "held", "is_target"]
    assert statuses(tmp_path / "run", silence, "fight")[:4] == [
        "held",
        "fooled",
        "held",
        "is_target",
    ]


@pytest.mark.parametrize(
    ("sentence", "words"),
    [
        ("recall of fight under pgd:target=fall is at least 0.5", "another alarm than fight"),
        ("recall of calm is at least 0.5", "calm is none"),
    ],
)
def test_a_requirement_that_nothing_would_measure_is_refused(
    model, clips, tmp_path, sentence, words
):
    with pytest.raises(InputError, match=words):
        workflows.evaluate(model, clips, suite=suite(tmp_path, sentence))


def test_saved_clips_are_judged_again_for_their_own_alarm(run, model, tmp_path):
    workflows.evaluate(model, from_run=run, out=tmp_path / "again")
    for alarm in ("fight", "fall"):
        assert statuses(tmp_path / "again", PGD, alarm) == statuses(run, PGD, alarm)
    with pytest.raises(InputError, match="another 'alarm'"):
        workflows.evaluate(write_colour_model(tmp_path, alarm="fight"), from_run=run)


def test_a_run_is_added_to_unless_a_second_label_changed(run, model, clips, tmp_path):
    out = shutil.copytree(run, tmp_path / "run")
    workflows.evaluate(model, clips, out=out, attacks=["fgsm:eps=8"], save_clips=True)
    assert (
        statuses(out, "fgsm:eps=8", "fall")
        == statuses(out, PGD, "fall")
        == statuses(run, PGD, "fall")
    )
    changed = write_colour_clips(tmp_path, [(r, g, cell.split(";")[0]) for r, g, cell in CLIPS])
    with pytest.raises(InputError, match="different data"):
        workflows.evaluate(model, changed, out=out, save_clips=True)


@pytest.mark.large
def test_a_defence_is_judged_for_each_alarm(cli, model, clips, run, tmp_path):
    """Smoothing leaves a flat clip as it is, and one step keeps it flat."""
    fgsm = "fgsm:eps=8"
    done = cli("evaluate", model, clips, "--attack", fgsm, "--defence", "lgs", "--out", tmp_path)
    assert "fp32 behind lgs for fall" in done.out
    for alarm in ("fight", "fall"):
        assert statuses(tmp_path, fgsm, alarm, "lgs") == statuses(run, PGD, alarm)
    assert (tmp_path / "report.html").read_text().count("Clean accuracy goes from") == 2


@pytest.mark.large
def test_workers_give_the_same_verdicts(model, clips, run, tmp_path):
    workflows.evaluate(model, clips, out=tmp_path, attacks=[PGD], save_clips=True, workers=2)
    assert read_records(tmp_path) == read_records(run)


@pytest.mark.large
def test_compare_names_the_alarm_that_got_worse(run, clips, tmp_path):
    deaf = write_colour_model(tmp_path, alarm={"fight": 0.5, "fall": 0.9999})
    workflows.evaluate(deaf, clips, out=tmp_path / "run", attacks=[PGD])
    outcomes = {gate.name: gate.outcome for gate in workflows.compare(run, tmp_path / "run").gates}
    assert outcomes["clean for fall: missed alarms"] == "fail"
    assert {outcome for name, outcome in outcomes.items() if "for fight" in name} == {"pass"}
    assert (
        "for fall"
        in workflows.report([run, tmp_path / "run"], out=tmp_path / "a.html").page.read_text()
    )


def test_one_alarm_with_sigmoids_takes_clips_with_none_or_several(clips, tmp_path):
    unsure = write_colour_model(tmp_path, alarm="fight")
    with pytest.raises(InputError, match="multi_label: true"):
        workflows.evaluate(unsure, clips, suite="clean")
    model = write_colour_model(tmp_path, alarm="fight", output="sigmoid")
    workflows.evaluate(model, clips, attacks=[PGD], out=tmp_path / "run")
    clean = [(r["label"], r["predicted"]) for r in read_records(tmp_path / "run")][::2]
    assert clean[2:] == [("fight", "fight"), ("none", "none"), ("fall", "fall"), ("none", "fall")]
    assert workflows.open_run(tmp_path / "run").results.format == 3
    with pytest.raises(InputError, match="gets one verdict"):
        workflows.evaluate(model, [(flat(0, 0), ["calm", "fall"])], suite="clean")


def test_a_stored_run_with_two_alarms_opens_whole(model, tmp_path):
    run = shutil.copytree(ROOT / "tests/stored/format-3/alarms-run", tmp_path / "run")
    opened = workflows.open_run(run)
    assert [r.labels for r in opened.records[::4]] == [("fight",), ("fight", "fall"), ()]
    assert [own.value for own in opened.results.conditions[0].slices] == ["day", "night"]
    page = workflows.report([run]).page.read_text()
    assert "where light=night" in page and opened.stills["132-200.mkv"] in page
    again = workflows.evaluate(model, from_run=run, by="light")
    assert [(c.alarm, c.fooled, len(c.slices)) for c in again.attacks] == [
        ("fight", 1, 2),
        ("fall", 1, 2),
    ]


def test_a_video_in_the_folders_of_two_alarms_is_refused(tmp_path, cli, model, clips):
    for label in ("fight", "fall"):
        (tmp_path / "data" / label).mkdir(parents=True)
        shutil.copy(clips.parent / "200-200.mkv", tmp_path / "data" / label)
    done = cli("evaluate", model, tmp_path / "data", "--suite", "clean", "--out", tmp_path / "run")
    done.refused("the same video", "'fall+fight'")
