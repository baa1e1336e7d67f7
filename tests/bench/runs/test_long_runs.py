"""A run that is stopped, added to or shared out ends with the verdicts of an unbroken one."""

import csv
import errno
import itertools
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from cabinbench import workflows
from cabinbench.bench.evaluation import judge
from cabinbench.bench.runs import writer as run_writer
from cabinbench.core.errors import InputError
from cabinbench.core.writing import only_writer
from tests.support import read_records, read_run, snapshot, write_grey_clips

ATTACKS = ["noise:eps=8", "bsc:queries=30,size=6"]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, watcher, grey_clips):
    out = tmp_path_factory.mktemp("unbroken")
    workflows.evaluate(watcher, grey_clips, out=out, attacks=ATTACKS, save_clips=True)
    return out


@pytest.fixture
def evaluate(tmp_path, watcher, grey_clips):
    def run(attacks=ATTACKS, **more):
        options = {"out": tmp_path / "run", "attacks": attacks, "save_clips": True} | more
        return workflows.evaluate(watcher, grey_clips, **options)

    return run


@pytest.fixture
def attacked(monkeypatch):
    """The SPEC of each attacked clip that is judged from now on."""
    specs, judge_proposal = [], judge.judge_proposal

    def noting(engine, clean, label, attack, *rest):
        specs.append(ATTACKS[attack.access == "black-box"])
        return judge_proposal(engine, clean, label, attack, *rest)

    monkeypatch.setattr(judge, "judge_proposal", noting)
    return specs


def assert_same(folder, other):
    assert read_records(folder) == read_records(other)
    assert read_run(folder)[1] == read_run(other)[1]
    assert (folder / "examples.json").read_bytes() == (other / "examples.json").read_bytes()
    first, second = ({path.relative_to(run) for path in run.rglob("*")} for run in (folder, other))
    assert first == second


def test_a_full_disk_at_any_write_loses_nothing(evaluate, unbroken, tmp_path, monkeypatch):
    """Each try gets a little further, and the journal is left with half a line."""
    sync, journal, tries = os.fsync, tmp_path / "run" / run_writer.JOURNAL, 0
    for allowed in itertools.count():
        calls = itertools.count()

        def failing(descriptor, calls=calls, allowed=allowed):
            if next(calls) == allowed:
                if journal.exists() and os.fstat(descriptor).st_ino == journal.stat().st_ino:
                    os.truncate(descriptor, journal.stat().st_size - 40)
                raise OSError(errno.ENOSPC, "No space left on device")
            sync(descriptor)

        monkeypatch.setattr(os, "fsync", failing)
        try:
            evaluate()
            break
        except OSError:
            tries += 1
    assert tries > 6
    assert_same(tmp_path / "run", unbroken)


def test_after_ctrl_c_only_the_rest_is_judged(evaluate, unbroken, tmp_path, attacked):
    def interrupted(items, title):
        yield from items[:3] if title == "Judging clips" else items
        if title == "Judging clips":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        evaluate(progress=interrupted)
    assert not (tmp_path / "run/report.html").exists()
    with pytest.raises(InputError, match="different settings"):
        evaluate(seed=1)
    attacked.clear()
    evaluate()
    assert attacked == ATTACKS
    assert_same(tmp_path / "run", unbroken)


@pytest.mark.parametrize("named", [ATTACKS, ATTACKS[1:]])
def test_an_attack_is_added_to_a_finished_run(evaluate, unbroken, tmp_path, attacked, named):
    evaluate(ATTACKS[:1])
    attacked.clear()
    evaluate(named)
    assert set(attacked) == {ATTACKS[1]}
    assert_same(tmp_path / "run", unbroken)


def test_adding_an_attack_keeps_a_failed_requirement(evaluate, tmp_path):
    (tmp_path / "gate.yaml").write_text("requirements: [accuracy under noise is at most 1%]")
    assert evaluate(None, suite=tmp_path / "gate.yaml").failed
    assert evaluate(ATTACKS[1:]).failed


def test_a_changed_text_file_is_noticed(evaluate, tmp_path):
    (tmp_path / "text.txt").write_text("one")
    evaluate([spec := f"bsc:queries=2,size=6,text_file={tmp_path / 'text.txt'}"])
    before = snapshot(tmp_path / "run")
    (tmp_path / "text.txt").write_text("two")
    with pytest.raises(InputError, match="different settings or files for bsc"):
        evaluate([spec])
    assert snapshot(tmp_path / "run") == before


def test_two_commands_cannot_write_one_run(tmp_path, cli, watcher, grey_clips):
    with only_writer(tmp_path):
        cli("evaluate", watcher, grey_clips, "--out", tmp_path).refused(
            "another command is writing"
        )


def test_the_table_of_verdicts_holds_no_formula(tmp_path, watcher):
    data = write_grey_clips(tmp_path, {"calm": [60]})
    data.write_text('path,label,group\ncalm/60.mkv,calm,"=SUM(1,2) é"\n')
    workflows.evaluate(watcher, data, out=tmp_path / "run", attacks=["noise"])
    rows = csv.DictReader((tmp_path / "run/verdicts.csv").read_text("utf-8-sig").splitlines())
    assert [(row["group"], row["status"]) for row in rows] == [
        ("'=SUM(1,2) é", status) for status in ("correct", "held")
    ]


def children_of(process):
    listed = Path(f"/proc/{process}/task").glob("*/children")
    return [int(child) for file in listed for child in file.read_text().split()]


def test_workers_give_the_same_verdicts_even_if_they_are_killed(evaluate, unbroken, tmp_path):
    others, killed = set(children_of(os.getpid())), []

    def killing(items, title):
        for number, item in enumerate(items):
            if (title, number) == ("Judging clips", 1):
                killed.extend(set(children_of(os.getpid())) - others)
                for worker in killed:
                    os.kill(worker, signal.SIGKILL)
            yield item

    evaluate(workers=2, progress=killing)
    assert killed
    assert set(children_of(os.getpid())) == others
    assert_same(tmp_path / "run", unbroken)


def test_workers_craft_the_same_white_box_clips(tmp_path, bundle, scenes):
    options = {"source": bundle.parent / "model.yaml", "attacks": ["pgd:steps=3"], "limit": 4}
    for workers in (1, 2):
        workflows.evaluate(bundle, scenes, out=tmp_path / f"{workers}", workers=workers, **options)
    assert_same(tmp_path / "1", tmp_path / "2")


def test_after_kill_9_the_same_command_carries_on(tmp_path, cli, watcher, grey_clips):
    command = ["evaluate", watcher, grey_clips, "--attack", "square:eps=1,queries=1500", "--out"]
    process = subprocess.Popen([sys.executable, "-m", "cabinbench", *command, tmp_path / "run"])
    while process.poll() is None and not (tmp_path / "run" / run_writer.JOURNAL).exists():
        time.sleep(0.005)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    assert cli(*command, tmp_path / "run").status == cli(*command, tmp_path / "whole").status == 0
    assert_same(tmp_path / "run", tmp_path / "whole")


@pytest.mark.parametrize("mend", ["file", "row", "drop"])
def test_mending_an_unreadable_clip_keeps_the_other_verdicts(tmp_path, watcher, attacked, mend):
    data = write_grey_clips(tmp_path, {"calm": [60, 61, 62]})
    file, listed = tmp_path / "calm/62.mkv", data.read_text()
    file.rename(tmp_path / "whole.mkv")
    file.write_text("cut off")
    workflows.evaluate(watcher, data, out=tmp_path / "run", attacks=["noise"])
    attacked.clear()
    if mend == "file":
        (tmp_path / "whole.mkv").replace(file)
    else:
        data.write_text(listed.replace("calm/62.mkv,calm", "whole.mkv,calm" * (mend == "row")))
    results = workflows.evaluate(watcher, data, out=tmp_path / "run", attacks=["noise"])
    assert len(attacked) == (mend != "drop")
    assert (results.conditions[1].clips, results.conditions[1].unscored) == (2 + len(attacked), {})
    assert not (tmp_path / "run" / run_writer.JOURNAL).exists()
    (tmp_path / "calm/60.mkv").write_bytes((tmp_path / "calm/61.mkv").read_bytes())
    with pytest.raises(InputError, match="different data"):
        workflows.evaluate(watcher, data, out=tmp_path / "run", attacks=["noise"])


def test_missing_videos_are_counted_and_left_out_on_request(tmp_path, cli, watcher):
    data = write_grey_clips(tmp_path, {"calm": [60, 61, 62]})
    (tmp_path / "calm/61.mkv").unlink()
    command = ["evaluate", watcher, data, "--suite", "clean", "--out", tmp_path / "run"]
    cli(*command).refused("1 of 3", "--skip-missing")
    assert "Left out as missing: 1 listed video" in cli(*command, "--skip-missing").out
    assert [read_run(tmp_path / "run")[0]["data"][key] for key in ("clips", "missing")] == [2, 1]
