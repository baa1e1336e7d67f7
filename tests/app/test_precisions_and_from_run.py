import json
import shutil

import pytest

from cabinbench import workflows
from cabinbench.core.video.clips import read_clip
from cabinbench.core.video.encoding import write_lossless
from tests.support import SHAPE, grey, read_records, read_run, write_model

ATTACKS = ["pgd:eps=8", "bsc:queries=40,size=6"]


@pytest.fixture(scope="module")
def crafted(tmp_path_factory, brightness, grey_clips):
    out = tmp_path_factory.mktemp("crafted")
    workflows.evaluate(brightness, grey_clips, out=out, attacks=ATTACKS, save_clips=True)
    return out


@pytest.fixture
def copied(crafted, tmp_path):
    return shutil.copytree(crafted, tmp_path / "copied")


def test_each_precision_is_judged_and_compared_with_pytorch(bundle, scenes, tmp_path):
    options = {"precision": "int8,fp32,fp16", "split": "test", "attacks": ATTACKS}
    results = workflows.evaluate(bundle.parent / "model.yaml", scenes, out=tmp_path, **options)
    assert [engine.precision for engine in results.engines] == ["fp32", "fp16", "int8"]
    errors = [engine.against_source.largest_logit_error for engine in results.engines]
    assert errors == sorted(set(errors))
    assert [engine.calibration_clips_evaluated for engine in results.engines] == [0, 0, 0]
    for engine in results.engines:
        records = [record for record in read_records(tmp_path) if record["engine"] == engine.name]
        pgd, bsc = (c for c in results.attacks if c.engine == engine.name)
        adversarial = [record["status"] for record in records if record["fools_source"]]
        assert pgd.transfer.of == len(adversarial) > 0
        assert pgd.transfer.count == adversarial.count("fooled")
        assert bsc.mean_queries > 0
    assert "ONNX Runtime only simulates int8" in (tmp_path / "report.html").read_text()


def test_clips_that_fool_pytorch_and_not_the_engine_are_told_apart(
    trt, brightness, grey_clips, tmp_path
):
    trt.on_input = lambda clips: clips - 8 * (clips == 132).all().astype("u1")  # undoes the attack
    (tmp_path / "one.csv").write_text(f"path,label\n{grey_clips.parent}/calm/124.mkv,calm\n")
    options = {"attacks": ["pgd:eps=8"], "backend": "tensorrt"}
    results = workflows.evaluate(brightness, tmp_path / "one.csv", out=tmp_path / "run", **options)
    assert (results.attacks[0].transfer.count, results.attacks[0].transfer.of) == (0, 1)


def test_calibration_clips_that_are_also_judged_are_flagged(cli, bundle, scenes, tmp_path):
    done = cli("evaluate", bundle, scenes, "--precision", "fp32,int8", "--out", tmp_path)
    assert [e["calibration_clips_evaluated"] for e in read_run(tmp_path)[0]["engines"]] == [0, 12]
    for text in (done.out, (tmp_path / "report.html").read_text()):
        assert "onnxruntime-int8: it was calibrated on 12 of these clips" in text


def test_int8_is_never_calibrated_on_the_judged_clips_by_default(cli, bundle, grey_clips, tmp_path):
    model = bundle.parent / "model.yaml"
    done = cli("evaluate", model, grey_clips, "--precision", "int8", "--out", tmp_path)
    done.refused("train split", "--calibration")


def test_saved_clips_give_the_same_verdicts_on_tensorrt(trt, cli, crafted, brightness, tmp_path):
    workflows.export(brightness, out=tmp_path / "bundle")
    options = ["--from-run", crafted, "--backend", "tensorrt", "--out", tmp_path / "run"]
    done = cli("evaluate", tmp_path / "bundle", *options)
    assert "A fresh search on this engine may fool it more often" in done.out
    (_, before, old), (_, after, new) = read_run(crafted), read_run(tmp_path / "run")
    assert {key: r["status"] for key, r in new.items()} == {k: r["status"] for k, r in old.items()}
    assert after["pgd:eps=8"]["transfer"] == before["pgd:eps=8"]["transfer"]
    assert after["pgd:eps=8"]["fooled"] == 2


def test_a_saved_clip_outside_its_budget_is_rejected(copied, brightness, tmp_path):
    records = read_run(copied)[2]
    write_lossless(copied / records[ATTACKS[0], "calm/60.mkv"]["saved"], grey(200), SHAPE)
    saved = copied / records[ATTACKS[1], "calm/60.mkv"]["saved"]
    write_lossless(saved, read_clip(saved, SHAPE) // 2, SHAPE)
    workflows.evaluate(brightness, from_run=copied, out=tmp_path / "run")
    again = read_run(tmp_path / "run")[2]
    assert [again[spec, "calm/60.mkv"]["status"] for spec in ATTACKS] == ["rejected"] * 2


def test_a_clip_that_was_never_attacked_is_not_counted_as_holding(crafted, tmp_path):
    model = write_model(tmp_path, "brightness", threshold=0.05)  # now right about fight/100
    workflows.evaluate(model, from_run=crafted, out=tmp_path / "run")
    _, conditions, records = read_run(tmp_path / "run")
    assert records[ATTACKS[0], "fight/100.mkv"]["status"] == "not_crafted"
    assert conditions[ATTACKS[0]]["unscored"] == {"not_crafted": 1}


def test_a_run_that_cannot_be_used_gets_one_line(cli, copied, brightness, grey_clips, tmp_path):
    def refused(run, *words, model=brightness):
        cli("evaluate", model, "--from-run", run, "--out", tmp_path / "run").refused(*words)

    refused(tmp_path, "no results.json")
    workflows.evaluate(brightness, grey_clips, out=tmp_path / "plain")
    refused(tmp_path / "plain", "--save-clips")
    other = write_model(tmp_path, "brightness", labels=["fight", "calm"])
    refused(copied, "another 'labels'", model=other)
    refused(copied, "crafted for other weights", model=write_model(tmp_path, "conv"))
    records = read_records(copied)
    (copied / records[1]["saved"]).unlink()
    refused(copied, "lacks 1 saved clips")
    records[1]["saved"] = str(grey_clips.parent / "calm/60.mkv")
    (copied / "clips.jsonl").write_text("\n".join(map(json.dumps, records)))
    refused(copied, "outside the run")
    (copied / "clips.jsonl").write_text("\n".join(map(json.dumps, records[:6])))
    refused(copied, "has 6 of its 15 lines")
