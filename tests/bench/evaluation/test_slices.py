"""Figures by slice, requirements on a slice, the worst clips, and flipped verdicts."""

import json
import shutil
from dataclasses import replace

import pytest

from cabinbench import workflows
from cabinbench.bench.evaluation.flips import precision_flips
from cabinbench.bench.evaluation.setups import Setup
from cabinbench.bench.report.flips import flips_in_words, flips_table
from cabinbench.bench.runs.records import ClipRecord
from cabinbench.bench.suites.requirements import parse_sentence
from cabinbench.engines.engine import Engine
from tests.colours import flat, write_colour_clips, write_colour_model
from tests.support import CARD, FunctionEngine, read_records

FGSM = "fgsm:eps=1..8"
# By day it catches all 12 fights, 3 of them narrowly. At night it misses 7 of 8.
ROWS = [(130 + 2 * n, 0, "fight", "day") for n in range(3)]
ROWS += [(180 + n, 0, "fight", "Day") for n in range(9)]
ROWS += [(100 + n, 0, "fight", "night") for n in range(7)] + [(200, 0, "fight", "night")]
ROWS += [(20, 0, "calm", "night"), (21, 0, "calm", "=1+1<b>"), (22, 0, "calm", "")]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_colour_model(tmp_path_factory.mktemp("model"), sigmoids=False, alarm="fight")


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    return write_colour_clips(tmp_path_factory.mktemp("clips"), ROWS, "path,label,Light")


@pytest.fixture(scope="module")
def run(tmp_path_factory, model, clips):
    out = tmp_path_factory.mktemp("run")
    workflows.evaluate(model, clips, out=out, attacks=[FGSM], by="light")
    return out


def gate(folder, *requirements):
    (folder / "gate.yaml").write_text(
        json.dumps({"independent": True, "requirements": requirements})
    )
    return folder / "gate.yaml"


def test_each_slice_has_the_figures_of_its_own_clips(run):
    stored = json.loads((run / "results.json").read_text())
    clean, attacked = ({s["value"]: s for s in c["slices"]} for c in stored["conditions"])
    assert list(clean) == ["=1+1<b>", "day", "night", ""]
    assert (clean["night"]["column"], clean["night"]["clips"], clean["night"]["correct"]) == (
        "light",
        9,
        2,
    )
    assert clean["night"]["missed_alarms"]["interval"] == pytest.approx([0.473, 0.997], abs=0.02)
    assert (attacked["day"]["fooled"], attacked["day"]["attacked"]) == (3, 12)
    assert read_records(run)[0]["columns"] == {"Light": "day"}
    assert stored["format"] == 2
    page = (run / "report.html").read_text()
    assert "The weakest slice is light=night: missed alarms on 7 of its 8 clips" in page
    assert "=1+1&lt;b&gt;" in page and "=1+1<b>" not in page


def test_a_requirement_on_a_slice_goes_by_that_slice_alone(cli, model, clips, run, tmp_path):
    out = shutil.copytree(run, tmp_path / "run")
    suite = gate(
        tmp_path,
        "recall of fight where light=night is at least 0.7",
        "recall of fight where LIGHT = 'day' is at least 0.7",
        f"missed alarms under {FGSM} where light=day and label=fight are at most 0.3",
        "false alarms where light=day are at most 0.5",
    )
    done = cli("evaluate", model, clips, "--suite", suite, "--out", out)
    results = workflows.open_run(out).results
    assert [(r.outcome, r.value) for r in results.requirements] == [
        ("fail", 1 / 8),
        ("pass", 1),
        ("inconclusive", 3 / 12),
        ("inconclusive", None),
    ]
    assert (done.status, results.format, results.by) == (1, 3, ["light"])
    assert "By light" in done.out and "night (weak)" in done.out


@pytest.mark.parametrize(
    ("sentence", "label", "under", "where"),
    [
        (
            "recall of a b where c d=e and f under pgd:eps=2 is at least 0.5",
            "a b",
            "pgd:eps=2",
            (("c d", "e and f"),),
        ),
        (
            "accuracy under pgd:eps=2 where a=b and c=d is at least 0.5",
            None,
            "pgd:eps=2",
            (("a", "b"), ("c", "d")),
        ),
        (
            "accuracy under bsc:text=look where you go,size=9 is at least 0.5",
            None,
            "bsc:text=look where you go,size=9",
            (),
        ),
    ],
)
def test_where_may_stand_before_or_after_under(sentence, label, under, where):
    found = parse_sentence(sentence)
    assert (found.label, found.under, found.where) == (label, under, where)


def test_a_slice_that_the_clips_lack_is_refused_before_any_work(cli, model, clips, tmp_path):
    out = ("--out", tmp_path / "run")
    cli("evaluate", model, clips, "--by", "lihgt", *out).refused("--by", "did you mean 'Light'")
    for where, words in (
        ("light=nihgt", "did you mean 'night'"),
        ("light!=day", "where light=night"),
    ):
        suite = gate(tmp_path, f"accuracy where {where} is at least 0.5")
        cli("evaluate", model, clips, "--suite", suite, *out).refused(words)
    assert not (tmp_path / "run/run.json").exists()


def test_clips_in_memory_have_columns_too(model):
    data = [(flat(red, 0), "fight", {"group": red, "seat": red > 128}) for red in (100, 150, 200)]
    (clean,) = workflows.evaluate(model, data, suite="clean", by=["seat"]).conditions
    assert [(own.value, own.correct) for own in clean.slices] == [("False", 0), ("True", 2)]


def test_the_worst_clips_come_worst_first_and_leave_with_the_frames(run, tmp_path):
    opened = workflows.open_run(run)
    worst = opened.results.worst_clips
    assert [clip.id for clip in worst.wrong] == [f"{red}-0.mkv" for red in range(100, 106)]
    assert worst.wrong[0].margin == pytest.approx(2.8, abs=0.01)
    assert [clip.id for clip in worst.fooled] == ["130-0.mkv", "132-0.mkv", "134-0.mkv"]
    assert worst.fooled[0].smallest_eps < worst.fooled[2].smallest_eps
    assert (
        len(opened.stills) == 9 and opened.stills["100-0.mkv"] in (run / "report.html").read_text()
    )
    copy = shutil.copytree(run, tmp_path / "run")
    page = workflows.report([copy], out=tmp_path / "a.html", frames=False).page
    workflows.report([copy], frames=False)
    assert not [file for file in (page, *copy.iterdir()) if b"image/png" in file.read_bytes()]


def test_each_flip_has_its_direction(run):
    def setup(precision, verdicts, source_leads=(None,) * 4):
        backend = FunctionEngine(None)
        backend.info = replace(backend.info, precision=precision)
        names = {"path": "", "group": "", "split": "", "file_hash": "", "condition": "clean"}
        labels = ("fight", "fight", "calm", "calm")
        records = [
            ClipRecord(
                **names,
                id=str(n),
                label=labels[n],
                engine=precision,
                status="correct",
                predicted=verdict,
                source_logits=source_leads[n] and [0, source_leads[n]],
            )
            for n, verdict in enumerate(verdicts.split())
        ]
        return Setup(Engine(backend, CARD), {}), {"clean": records}

    flips = precision_flips(
        [
            setup("fp32", "fight fight calm fight", (1, 1, -1, -1)),
            setup("int8", "calm fight fight calm"),
        ]
    )
    assert [(f.id, f.engine, f.reference, f.before, f.after, f.effect) for f in flips] == [
        ("3", "fp32", "the PyTorch model", "calm", "fight", "false alarm"),
        ("0", "int8", "fp32", "fight", "calm", "missed alarm"),
        ("2", "int8", "fp32", "calm", "fight", "false alarm"),
        ("3", "int8", "fp32", "fight", "calm", "now right"),
    ]
    results = workflows.open_run(run).results.model_copy(update={"flips": flips})
    assert flips_in_words(results)[1].endswith("2 from fight to calm, 1 from calm to fight.")
    assert len(flips_table(results).rows) == 4


@pytest.mark.large
def test_a_threshold_between_two_precisions_flips_that_clip(cli, bundle, scenes, tmp_path):
    options = ("--split", "test", "--suite", "clean", "--precision", "fp32,int8", "--out")
    cli("evaluate", bundle, scenes, *options, tmp_path / "first")
    records = read_records(tmp_path / "first")
    exact, rounded = max(
        zip(records[::2], records[1::2], strict=True),
        key=lambda pair: abs(pair[0]["alarm_probability"] - pair[1]["alarm_probability"]),
    )
    chances = exact["alarm_probability"], rounded["alarm_probability"]
    manifest = shutil.copytree(bundle, tmp_path / "bundle") / "manifest.json"
    stored = json.loads(manifest.read_text())
    stored["model"]["threshold"] = sum(chances) / 2
    manifest.write_text(json.dumps(stored))
    done = cli("evaluate", manifest.parent, scenes, *options, tmp_path / "run")
    flips = {flip.id: flip for flip in workflows.open_run(tmp_path / "run").results.flips}
    assert flips[exact["id"]].after == ("calm" if chances[1] < chances[0] else "fight")
    assert "int8 differs from onnxruntime-fp32" in done.out
    assert "Verdicts that differ between precisions" in (tmp_path / "run/report.html").read_text()
