import json
import math
import re
import shutil

import numpy as np
import pytest

from cabinbench import workflows
from cabinbench.core.video.clips import read_clip
from tests.support import SHAPE, read_run, snapshot, write_grey_clips, write_model

ATTACKS = ["noise:eps=8", "fgsm:eps=0", "fgsm:eps=8", "pgd:eps=8", "bsc:queries=40,size=6"]


@pytest.fixture(scope="module")
def run(tmp_path_factory, brightness, grey_clips):
    out = tmp_path_factory.mktemp("run")
    workflows.evaluate(brightness, grey_clips, out=out, attacks=ATTACKS, save_clips=True)
    return out


def test_the_figures_are_those_worked_out_by_hand(run):
    results, conditions, records = read_run(run)
    assert list(conditions) == ["clean", *ATTACKS]
    assert [c["accuracy"] for c in conditions.values()] == [0.8, 0.8, 0.8, 0.4, 0.4, 0.6]
    assert [c.get("fooling_rate") for c in conditions.values()] == [None, 0, 0, 0.5, 0.5, 0.25]
    assert conditions["clean"]["f1_weighted"] == pytest.approx(0.8)
    assert conditions[ATTACKS[4]]["settings"]["margin"] == 1
    statuses = {path: r["status"] for (name, path), r in records.items() if name == "pgd:eps=8"}
    assert statuses == {
        "calm/60.mkv": "held",
        "calm/124.mkv": "fooled",
        "fight/132.mkv": "fooled",
        "fight/200.mkv": "held",
        "fight/100.mkv": "already_wrong",
    }
    (engine,) = results["engines"]
    assert (engine["backend"], engine["precision"]) == ("onnxruntime", "fp32")
    assert 0 < engine["latency_ms"]["p50"] <= engine["latency_ms"]["p99"]


def test_eps_0_equals_clean(run):
    _, _, records = read_run(run)
    for (name, path), record in records.items():
        if name == "fgsm:eps=0":
            assert record["logits"] == records["clean", path]["logits"]


def test_saved_clips_are_what_was_judged(run, brightness):
    records = read_run(run)[2].values()
    saved = [record for record in records if record["saved"]]
    assert saved == [record for record in records if record["status"] in ("held", "fooled")]
    predictions = workflows.predict(brightness, [run / record["saved"] for record in saved])
    for record, prediction in zip(saved, predictions, strict=True):
        assert (prediction.label, prediction.logits) == (record["predicted"], record["logits"])
        clip, original = (read_clip(run / record[key], SHAPE) for key in ("saved", "original"))
        assert np.abs(clip.astype(int) - original).max() == record["largest_change"]


def test_the_seed_decides_and_the_order_does_not(run, tmp_path, brightness, grey_clips):
    shutil.copytree(grey_clips.parent, tmp_path / "data")
    header, *rows = grey_clips.read_text().splitlines()
    (tmp_path / "data/clips.csv").write_text("\n".join([header, *rows[::-1]]))
    for seed in (0, 1):
        options = {"attacks": ATTACKS[::-1], "save_clips": True, "seed": seed}
        out = tmp_path / str(seed)
        workflows.evaluate(brightness, tmp_path / "data/clips.csv", out=out, **options)
        assert (read_run(out)[2] == read_run(run)[2]) == (seed == 0)


def test_the_report_starts_with_the_verdict_and_needs_no_network(run):
    page = (run / "report.html").read_text()
    assert "noise (fgsm:eps=8) fooled the engine on 2 of the 4 clips it had right.</h1>" in page
    assert all(url.startswith("data:") for url in re.findall(r'(?:src|href)="([^"]*)', page))
    assert page.count('alt="Clean frame"') == page.count('alt="Attacked frame"') == 5 * 2 * 2


def test_a_fight_pushed_under_the_threshold_is_a_missed_alarm(tmp_path):
    model = write_model(tmp_path, "brightness", threshold=0.8)
    data = write_grey_clips(tmp_path, {"fight": [144]})
    workflows.evaluate(model, data, out=tmp_path / "run", attacks=["pgd:eps=8"])
    _, conditions, records = read_run(tmp_path / "run")
    record = records["pgd:eps=8", "fight/144.mkv"]
    assert record["alarm_probability"] == pytest.approx(1 / (1 + math.exp(-0.8)), abs=1e-3)  # 0.69
    assert (record["status"], record["predicted"]) == ("fooled", "calm")
    assert [c["missed_alarms"]["count"] for c in conditions.values()] == [0, 1]


def test_a_model_that_holds_is_not_called_safe(tmp_path, cli, brightness, grey_clips):
    done = cli("evaluate", brightness, grey_clips, "--attack", "pgd:eps=1", "--out", tmp_path)
    assert done.status == 0
    assert re.search(r"pgd:eps=1 +80% +\d+-100% +0 pt +0.80 +0/4", done.out)
    assert "None of these attacks fooled the engine" in done.out
    assert "doesn't show that it is safe" in done.out


def test_a_broken_attack_is_inconclusive(tmp_path, cli, grey_clips):
    model = write_model(tmp_path, "flat_gradient")
    done = cli("evaluate", model, grey_clips, "--attack", "pgd", "--out", tmp_path / "run")
    condition = read_run(tmp_path / "run")[1]["pgd"]
    assert done.status == 3
    assert (condition["fooling_rate"], condition["unscored"]) == (None, {"attack_failed": 4})
    assert "the gradient is zero" in (tmp_path / "run/report.html").read_text()


def test_clips_with_no_answer_are_named_and_left_out(tmp_path, cli, grey_clips):
    shutil.copytree(grey_clips.parent, tmp_path / "data")
    (tmp_path / "data/fight/<b>broken.mp4").write_text("no video")
    model = write_model(tmp_path, "nan_when_dark", name="<script>")
    done = cli("evaluate", model, tmp_path / "data", "--attack", "noise", "--out", tmp_path / "run")
    assert "1 clip couldn't be read" in done.out
    for condition in read_run(tmp_path / "run")[1].values():
        assert condition["clips"] == 4
        assert condition["unscored"] == {"unreadable": 1, "engine_failed": 1}
    page = (tmp_path / "run/report.html").read_text()
    assert "&lt;b&gt;broken.mp4" in page
    assert "<script>" not in page


def test_a_bundle_is_attacked_alone_or_with_its_source(tmp_path, cli, run, brightness, grey_clips):
    workflows.export(brightness, out=tmp_path / "bundle")
    command = ["evaluate", tmp_path / "bundle", grey_clips, "--out", tmp_path / "run"]
    command += ["--attack", "pgd:eps=8"]
    cli(*command, "--source", write_model(tmp_path, "conv")).refused("isn't the model")
    assert not (tmp_path / "run").exists()
    for out, more in (("run", ["--source", brightness]), ("alone", ["--workers", 2])):
        assert cli(*command, *more, "--out", tmp_path / out).status == 0
        assert read_run(tmp_path / out)[1]["pgd:eps=8"] == read_run(run)[1]["pgd:eps=8"]


def test_out_is_reused_only_by_the_same_run(tmp_path, cli, brightness, grey_clips):
    out = tmp_path / "run"
    assert cli("evaluate", brightness, grey_clips, "--out", out).status == 0
    (out / "notes.txt").write_text("mine")
    assert cli("evaluate", brightness, grey_clips, "--out", out).status == 0
    before = snapshot(out)
    assert before[out / "notes.txt"] == b"mine"
    other = write_model(tmp_path, "conv")
    cli("evaluate", other, grey_clips, "--out", out).refused("different model")
    cli("evaluate", brightness, grey_clips, "--out", out, "--limit", 2).refused("different data")
    cli("evaluate", brightness, grey_clips, "--out", out, "--seed", 1).refused("different settings")
    cli("evaluate", brightness, grey_clips, "--out", tmp_path).refused("aren't a cabinbench run")
    cli("evaluate", brightness, grey_clips, "--out", other).refused("is a file")
    assert snapshot(out) == before


def test_a_run_that_failed_does_not_block_the_mended_command(tmp_path, cli, brightness):
    data = write_grey_clips(tmp_path / "data", {"calm": [60]})
    (tmp_path / "data/calm/60.mkv").write_text("no video")
    cli("evaluate", brightness, data, "--out", tmp_path / "run").refused("60.mkv", "video")
    write_grey_clips(tmp_path / "data", {"calm": [60]})
    assert cli("evaluate", brightness, data, "--out", tmp_path / "run").status == 0


def test_saved_clips_stay_inside_the_run(tmp_path, brightness):
    write_grey_clips(tmp_path, {"calm": [60], "other/calm": [60]})
    (tmp_path / "lists").mkdir()
    data = tmp_path / "lists/clips.csv"
    data.write_text("path,label\n../calm/60.mkv,calm\n../other/calm/60.mkv,calm\n")
    attacks = ["bsc:text=../../x,queries=1,size=6"]
    workflows.evaluate(brightness, data, out=tmp_path / "run", attacks=attacks, save_clips=True)
    lines = (tmp_path / "run/clips.jsonl").read_text().splitlines()
    saved = {record["saved"] for record in map(json.loads, lines)} - {None}
    assert len(saved) == 2
    assert all(".." not in path and (tmp_path / "run" / path).is_file() for path in saved)
