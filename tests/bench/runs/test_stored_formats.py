"""What earlier releases wrote still opens. The samples are never written again."""

import json
import shutil

import pytest

from cabinbench import workflows
from cabinbench.core.video.clips import read_clip
from tests import footage
from tests.support import ROOT, SHAPE, read_records, read_run


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(ROOT / "tests/stored/format-1", tmp_path / "stored")


def test_a_bundle_judges_a_runs_saved_clips_as_it_did(stored, tmp_path):
    workflows.evaluate(stored / "bundle", from_run=stored / "run", out=tmp_path / "again")
    before, after = (
        [(r["id"], r["condition"], r["status"]) for r in read_records(folder)]
        for folder in (stored / "run", tmp_path / "again")
    )
    assert after == before
    assert [status for *_, status in after] == ["correct", "fooled", "correct", "held"]


def test_a_runs_report_is_written_again_whole(stored):
    page = workflows.report([stored / "run"]).page.read_text()
    (stream,) = (json.loads(file.read_text()) for file in (stored / "run/streams").iterdir())
    assert "fooled the engine on 1 of the 2 clips" in page
    assert "Attacked frame" in page
    assert stream["title"] in page
    gated = workflows.report([stored / "gated-run"]).page.read_text()
    assert read_run(stored / "gated-run")[0]["requirements"][0]["text"] in gated
    assert "behind lgs" in gated


def test_a_format_2_run_of_a_long_video_is_judged_again_as_it_was(stored, tmp_path):
    run = shutil.copytree(ROOT / "tests/stored/format-2/run", tmp_path / "run")
    workflows.evaluate(stored / "bundle", from_run=run, out=tmp_path / "again")
    for folder in (run, tmp_path / "again"):
        clean, attacked = read_records(folder)
        assert [window["start"] for window in clean["windows"]] == [0, 0.5, 1]
        assert (clean["status"], attacked["status"], attacked["start"]) == ("correct", "fooled", 1)
    assert "from 1 s" in workflows.report([run]).page.read_text()


def test_an_attack_file_is_replayed(stored, cli, tmp_path):
    drive = footage.write_drive(tmp_path / "drive.mkv", "c")
    for name, options in (("clean", []), ("attacked", ["--attack", stored / "attack.json"])):
        assert cli("replay", drive, *options, "--to", tmp_path / f"{name}.mkv").status == 0
    clean, attacked = (read_clip(tmp_path / f"{n}.mkv", SHAPE) for n in ("clean", "attacked"))
    assert attacked.mean() > clean.mean() + 1


def test_a_bench_result_is_compared(stored):
    median, *_ = workflows.compare(stored / "bench.json", stored / "bench.json").gates
    assert (median.name, median.value) == ("median", 0)


@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("bundle/manifest.json", "predict bundle a.mp4"),
        ("run/results.json", "report run"),
        ("run/results.json", "evaluate bundle clips.csv --out run"),
        ("attack.json", "replay a.mkv --attack attack.json --to b.mp4"),
        ("bench.json", "compare bench.json bench.json"),
    ],
)
def test_a_newer_format_is_refused(stored, cli, monkeypatch, file, command):
    monkeypatch.chdir(stored)
    footage.write_drive(stored / "a.mkv", "c")
    (stored / file).write_text(json.dumps(json.loads((stored / file).read_text()) | {"format": 99}))
    cli(*command.split()).refused("format 99", "upgrade cabinbench")
