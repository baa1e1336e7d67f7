"""`--no-frames` belongs to the run: no footage is left in its folder, then or later."""

import json
import shutil

import pytest

from cabinbench import workflows
from tests.support import ROOT, read_records


def footage_in(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return sorted(f.name for f in files if f.suffix == ".mkv" or b"image/png" in f.read_bytes())


@pytest.fixture
def evaluate(tmp_path, watcher, grey_clips):
    def run(*attacks, **options):
        workflows.evaluate(watcher, grey_clips, out=tmp_path, attacks=attacks, limit=2, **options)

    return run


def test_report_removes_what_is_stored_and_nothing_brings_it_back(evaluate, tmp_path):
    evaluate("noise", save_clips=True)
    workflows.report([tmp_path], out=tmp_path / "copy.html")
    (tmp_path / "clips/notes.txt").write_text("mine")
    verdicts = [record["status"] for record in read_records(tmp_path)]
    assert {"copy.html", "examples.json", "report.html"} < set(footage_in(tmp_path))

    workflows.report([tmp_path], frames=False)
    assert footage_in(tmp_path) == []
    assert [(r["status"], r["original"]) for r in read_records(tmp_path)] == [
        (status, None) for status in verdicts
    ]
    workflows.report([tmp_path])
    evaluate("noise:eps=4", save_clips=True)
    assert footage_in(tmp_path) == []
    assert (tmp_path / "clips/notes.txt").read_text() == "mine"


@pytest.mark.parametrize("frames", [(False, True), (True, False)])
def test_it_holds_for_the_attacks_before_and_after(evaluate, tmp_path, frames):
    evaluate("noise", frames=frames[0])
    evaluate("noise:eps=4", frames=frames[1])
    assert footage_in(tmp_path) == []
    assert "noise:eps=4" in (tmp_path / "report.html").read_text()


def test_it_removes_the_saved_clips_of_the_run_that_it_carries_on(evaluate, tmp_path):
    evaluate("square:queries=2", save_clips=True)
    evaluate("square:queries=2", frames=False)
    evaluate("noise")
    assert footage_in(tmp_path) == []


def test_a_page_elsewhere_leaves_the_run_as_it_is(evaluate, tmp_path, tmp_path_factory):
    evaluate("noise")
    elsewhere = tmp_path_factory.mktemp("shared")
    workflows.report([tmp_path], out=elsewhere / "bare.html", frames=False)
    assert (footage_in(elsewhere), footage_in(tmp_path)) == ([], ["examples.json", "report.html"])


def test_it_cannot_go_with_saving_clips(evaluate):
    with pytest.raises(workflows.CabinbenchError, match="--save-clips keeps footage"):
        evaluate("noise", save_clips=True, frames=False)


def test_a_format_1_run_remembers_that_it_had_no_frames(tmp_path):
    from cabinbench.bench.runs.folder import keeps_frames

    run = shutil.copytree(ROOT / "tests/stored/format-1/run", tmp_path / "run")
    assert keeps_frames(run)
    (run / "examples.json").write_text(json.dumps({"format": 1, "examples": {}}))
    assert not keeps_frames(run)
