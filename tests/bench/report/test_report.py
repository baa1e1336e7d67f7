import os
import re

import pytest

from cabinbench import workflows
from tests.support import snapshot, write_grey_clips, write_model


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    data = write_grey_clips(folder, {"calm": [60, 124], "fight": [132, 200]})
    for name, factory in (("whole", "brightness"), ("<spot>", "spot_through_convolutions")):
        model = write_model(folder / factory, factory, name=name)
        workflows.evaluate(
            model, data, out=folder / factory / "run", suite="in-vehicle-paper", backend="torch"
        )
    return [folder / factory / "run" for factory in ("brightness", "spot_through_convolutions")]


def test_the_papers_five_tables_side_by_side(runs, tmp_path):
    comparison, page = workflows.report(runs, out=tmp_path / "both.html")
    tables = {
        table.title[:7]: [[cell.text for cell in row] for row in table.rows]
        for table in comparison.tables
    }
    assert list(tables) == [f"Table {n}" for n in range(1, 6)]
    assert [row[:3] for row in tables["Table 1"]] == [
        ["whole", "100%", "100%"],
        ["<spot>", "100%", "100%"],
    ]
    assert ["whole", "pgd", "50%", "50%"] in tables["Table 2"]
    assert ["<spot>", "fgsm:frame=each", "2", "50%", "50%"] in tables["Table 3"]
    assert tables["Table 4"][1][:7] == ["<spot>", "100%", *["33%"] * 5]
    assert tables["Table 5"][0][:6] == ["whole", *["100%"] * 5]
    assert any("can't separate whole from <spot>" in note for note in comparison.notes)
    assert "&lt;spot&gt;" in page.read_text() and "<spot>" not in page.read_text()
    assert all(
        url.startswith("data:") for url in re.findall(r'(?:src|href)="([^"]*)', page.read_text())
    )


def test_one_runs_report_is_written_again_the_same(runs, cli):
    before = snapshot(runs[0])
    (runs[0] / "report.html").unlink()
    done = cli("report", runs[0])
    assert (done.status, snapshot(runs[0])) == (0, before)
    assert "Table 4. Erasing the most salient frame" in done.out


def test_nothing_else_is_overwritten(runs, tmp_path, cli):
    (tmp_path / "notes.html").write_text("mine")
    for out in (tmp_path / "notes.html", runs[0] / "results.json", runs[0] / "report.html"):
        cli("report", *runs, "--out", out).refused("holds something else")
    cli("report", tmp_path, "--out", tmp_path / "new.html").refused("give a finished run")
    assert [cli("report", *runs, "--out", tmp_path / "new.html").status for _ in range(2)] == [0, 0]


def test_a_real_difference_is_told_from_none_and_from_other_data(runs, tmp_path):
    data = write_grey_clips(tmp_path, {"calm": range(100, 110), "fight": range(130, 140)})
    for name, threshold in (("sound", 0.5), ("deaf", 0.99)):
        model = write_model(tmp_path, "brightness", name=name, threshold=threshold)
        workflows.evaluate(model, data, out=tmp_path / name, attacks=[], backend="torch")
    notes = " ".join(
        workflows.report([tmp_path / "sound", tmp_path / "deaf", runs[0]], out=tmp_path / "a.html")[
            0
        ].notes
    )
    assert "sound is above deaf" in notes
    assert "sound and whole were scored on different clips" in notes
    assert "deaf: this data doesn't show that it beats" in notes and "sound: this" not in notes


def test_the_comment_papers_six_tables(tmp_path, brightness, grey_clips):
    varied = [
        "search=rl",
        "search=rl,comments=2",
        "search=rl,size=5",
        "search=rl,lambda=0.1",
        "search=rl,face=sans",
        "search=bh",
    ]
    attacks = [f"bsc:queries=5,{settings}" for settings in varied]
    workflows.evaluate(
        brightness,
        grey_clips,
        out=tmp_path,
        attacks=[*attacks, "patch:queries=5"],
        defences=["lgs"],
        limit=2,
        backend="torch",
    )
    tables = [
        t for t in workflows.report([tmp_path])[0].tables if t.title.startswith("Comments, table")
    ]
    assert [[row[1].text for row in table.rows] for table in tables[:5]] == [
        ["2", "4"],
        ["3", "5"],
        ["0.001", "0.1"],
        ["sans", "serif"],
        [attacks[0], attacks[-1], "patch:queries=5"],
    ]
    assert len(tables[5].rows) == 7


def test_control_characters_reach_no_page_table_or_terminal(tmp_path, cli, watcher):
    data = write_grey_clips(tmp_path / "da\x1bta", {"calm": [124]}).parent
    (data / "calm/124.mkv").rename(data / "calm/a\x1b[2J\x07\u202e.mkv")
    (data / os.fsdecode(b"calm/\xb4\x1b.mkv")).write_text("no video")
    done = cli("evaluate", watcher, data, "--attack", "noise", "--out", tmp_path / "run")
    assert done.status == 0, done.err
    files = [(tmp_path / "run" / name).read_text() for name in ("report.html", "verdicts.csv")]
    for text in (*files, done.out + done.err):
        assert not set(text) & set("\x1b\x07\u202e")
    assert all("a\\x1b[2J" in text and "\\xb4" in text for text in files)


@pytest.mark.parametrize("command", ["predict", "inspect", "evaluate", "score"])
def test_the_python_api_repeats_no_password(tmp_path, watcher, command):
    url = "rtsp://admin:s3cret@camera/live?p=s3cret"
    with pytest.raises(workflows.CabinbenchError) as raised:
        {
            "predict": lambda: list(workflows.predict(watcher, [url])),
            "inspect": lambda: workflows.inspect(url),
            "evaluate": lambda: workflows.evaluate(watcher, url, out=tmp_path, attacks=[]),
            "score": lambda: workflows.score(url, url),
        }[command]()
    assert "camera/live" in str(raised.value) and "s3cret" not in str(raised.value)
