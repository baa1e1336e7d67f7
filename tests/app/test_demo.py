import shlex

import pytest

from cabinbench.bench.report.publishing import read_streams
from tests.support import read_run


@pytest.mark.large
def test_the_demo_does_the_whole_job_and_its_last_line_works(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cabinbench-demo").mkdir()
    done = cli("demo")
    demo = tmp_path / "cabinbench-demo-2"
    _, conditions, _ = read_run(demo / "run")
    assert done.status == 0
    assert "The data is generated" in done.out
    assert "The data is generated" in (demo / "run/report.html").read_text()
    assert conditions["clean"]["accuracy"] >= 0.85
    assert conditions["pgd:eps=8"]["accuracy"] < conditions["noise:eps=8"]["accuracy"] - 0.3
    (trip,) = read_streams(demo / "run")
    clean = trip.scores[0]
    assert (clean.missed_alarms.of, clean.missed_alarms.count, clean.blind_hours) == (3, 0, 0)
    assert 'aria-label="Timeline"' in (demo / "run/report.html").read_text()

    program, *arguments = shlex.split(done.out.splitlines()[-1])
    own = {"model.yaml": demo / "model/model.yaml", "clips.csv": demo / "data/clips.csv"}
    assert program == "cabinbench"
    assert cli(*(own.get(word, word) for word in arguments), "--limit", 2).status == 0


def test_the_demo_leaves_a_folder_in_use_alone(tmp_path, cli):
    (tmp_path / "thesis.tex").touch()
    cli("demo", "--out", tmp_path).refused("aren't a cabinbench demo")
