"""`history` on stored results, as CI calls it."""

import json
import shutil
import subprocess

import numpy as np
import pytest

from cabinbench import workflows
from cabinbench.bench.timing import revision
from cabinbench.cli import run
from cabinbench.core.errors import InputError
from tests.bench.timing.results import result_of, watched
from tests.support import ROOT, write_grey_clips

STORED = ROOT / "tests/stored"


@pytest.fixture(scope="module")
def template():
    result = result_of(watched(seconds=100))
    result.camera.raw.windows = result.camera.raw.readings = []
    result.single.blocks = result.single.blocks[:1]
    return result.model_dump_json()


@pytest.fixture
def store(tmp_path, template):
    """Writes a result for each median. The files' names are in the opposite order to time."""

    def write(medians, folder="results", change=lambda result, number: None):
        (tmp_path / folder).mkdir(exist_ok=True)
        for number, median in enumerate(medians):
            result = json.loads(template)
            result["single"]["blocks"][0]["calls"]["total"] = [median] * 250
            result |= {"finished": f"2027-01-01T10:{number:02}:00+00:00", "label": f"v{number}"}
            result["commit"] = f"{number:02}" * 20
            change(result, number)
            (tmp_path / folder / f"{99 - number}.json").write_text(json.dumps(result))
        return tmp_path / folder

    return write


def gate(found, name="median"):
    (only,) = (gate for gate in found.gates if gate.name == name)
    return only


def test_a_step_is_named_and_fails_until_it_is_accepted(store, tmp_path, capsys):
    words = ["history", str(store([10] * 12 + [11] * 8)), "--out", str(tmp_path / "page.html")]
    assert run(words) == 1
    said = "It stepped from 10 ms to 11 ms (+10%), at"
    assert f"FAIL: median: {said} {words[1]}/87.json (v12, 12121212)." in capsys.readouterr().out
    page = (tmp_path / "page.html").read_text()
    assert said in page and page.count("<img") == 4
    assert run([*words, "--margin", "median=12%"]) == 0
    assert run([*words, "--since", "v12"]) == run([*words, "--since", "1212121"]) == 0
    assert run([*words, "--since", "v99"]) == 2


@pytest.mark.parametrize(
    ("medians", "outcome", "changes"),
    [
        ([10] * 8 + [12] * 6 + [10] * 6, "pass", ["v8", "v14"]),
        ([12] * 8 + [10] * 6 + [11] * 6, "fail", ["v8", "v14"]),
        ([10] * 8 + [10.4] * 8 + [10.8] * 8 + [10.8], "fail", None),
        (list(10 * 1.01 ** np.arange(30)), "fail", ["v1"]),
        ([10] * 10 + [14] + [10] * 9, "pass", []),
        ([10] * 10 + [14] + [10] * 8 + [14], "inconclusive", []),
        ([10] * 19 + [14], "fail", ["v19"]),
        ([*10 * 0.99 ** np.arange(26), *[11 * 0.99**25] * 4], "fail", ["v1", "v26"]),
        ([10] + [20] * 7, "inconclusive", []),
        ([10] + [20] * 8, "fail", ["v1"]),
        ([20] + [10] * 8, "pass", []),
        ([10], "inconclusive", []),
        ([10, 10.2], "pass", []),
        ([10, 10, 12], "inconclusive", []),
        ([10, 20, 13, 17, 11, 19, 15, 12, 18, 10], "inconclusive", []),
    ],
)
def test_the_latest_level_is_held_against_the_best(store, tmp_path, medians, outcome, changes):
    found = workflows.history(store(medians), out=tmp_path / "page.html")
    assert gate(found).outcome == found.outcome == outcome
    began = [change.began.label for change in found.series[0].figures[0].changes]
    assert changes is None or began == changes


def test_memory_and_power_are_followed_too(store, tmp_path):
    def grow(result, number):
        result["single"]["blocks"][0]["peak_memory_mb"] += 40 * (number >= 6)
        if number == 11:
            result["camera"] = None

    found = workflows.history(store([10] * 12, change=grow), out=tmp_path / "page.html")
    assert "from 400 MB to 440 MB" in gate(found, "memory").detail
    assert [g.outcome for g in found.gates] == ["pass", "pass", "fail", "inconclusive"]


@pytest.mark.parametrize(
    ("slow_machine", "medians", "outcome"),
    [
        (range(6, 10), [10] * 6 + [17] * 4 + [10] * 6, "pass"),
        (range(12, 16), [10] * 12 + [17] * 4, "inconclusive"),
        (range(14, 16), [10] * 8 + [11] * 6 + [19] * 2, "fail"),
    ],
)
def test_times_from_when_the_machine_was_slow_are_left_out(
    store, tmp_path, slow_machine, medians, outcome
):
    def pace(result, number):
        result["engine"]["device"] = "CPU"
        result["single"]["pace_ms"] = [0.45, 0.54 if number in slow_machine else 0.45]

    found = workflows.history(store(medians, change=pace), out=tmp_path / "page.html")
    median, _, memory, _ = found.series[0].figures
    assert (median.gate.outcome, len(memory.values)) == (outcome, len(medians))
    assert median.values == pytest.approx(np.delete(medians, slow_machine))


def test_a_faster_clock_hides_no_step(store, tmp_path):
    def pace(result, number):
        result["engine"]["device"] = "CPU"
        result["single"]["pace_ms"] = [0.45 / 1.08 ** (number >= 6)] * 2

    found = workflows.history(store([10] * 6 + [11 / 1.08] * 6, change=pace), out=tmp_path / "a")
    assert gate(found).outcome == "fail" and "(+10%)" in gate(found).detail


def test_each_device_and_power_mode_is_a_series_of_its_own(store, tmp_path):
    def on_a_board(result, number):
        result["host"] = json.loads((STORED / "format-2/bench.json").read_text())["host"]
        result["host"]["jetson"]["power_mode"] = "7W" if number >= 6 else "15W"

    folders = store([10] * 6), store([20] * 6 + [40] * 6, "board", on_a_board)
    found = workflows.history(folders, out=tmp_path / "page.html")
    assert [len(series.origins) for series in found.series] == [6, 6, 6]
    assert found.outcome == "pass"


def test_accuracy_under_attack_is_followed_over_runs(tmp_path, brightness):
    data = write_grey_clips(tmp_path / "data", {"calm": [100, 110], "fight": [150, 160]})
    workflows.evaluate(brightness, data, out=tmp_path / "run", attacks="fgsm", backend="torch")
    for number in range(10):
        copy = shutil.copytree(tmp_path / "run", tmp_path / f"runs/{number}")
        results = json.loads((copy / "results.json").read_text())
        results["conditions"][1]["accuracy"] -= 0.25 * (number >= 7)
        results["conditions"][0]["unscored"] = {"unreadable": 1} if number == 9 else {}
        (copy / "results.json").write_text(json.dumps(results))
    found = workflows.history(tmp_path / "runs", out=tmp_path / "page.html")
    assert gate(found, "accuracy under fgsm").detail == (
        f"It stepped from 100% to 75%, at {tmp_path}/runs/7."
    )
    assert gate(found, "missed alarms under fgsm").outcome == "pass"
    assert gate(found, "accuracy").outcome == "inconclusive"


def test_every_stored_format_has_a_history(tmp_path):
    stored = [*STORED.glob("*/bench.json"), *STORED.glob("*/run")]
    found = workflows.history(stored, out=tmp_path / "page.html")
    assert {o.path for s in found.series for o in s.origins} == set(map(str, stored))


def test_only_an_earlier_history_is_replaced_and_labels_stay_text(store, tmp_path):
    results = store([10, 10], change=lambda result, _: result.update(label="<b>x</b>"))
    for _ in range(2):
        workflows.history(results, out=tmp_path / "page.html")
    assert "<b>x" not in (tmp_path / "page.html").read_text()
    with pytest.raises(InputError, match="holds something else"):
        workflows.history(results, out=results / "99.json")


def test_the_commit_comes_from_ci_or_else_from_git(tmp_path, monkeypatch):
    for name in (*revision._COMMIT, *revision._BRANCH_OR_TAG):
        monkeypatch.delenv(name, raising=False)
    assert revision.commit_of(tmp_path) is None
    git = ["git", "-C", tmp_path, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init", "-qb", "night"], ["commit", "-qm", "first", "--allow-empty"]):
        subprocess.run([*git, *words], check=True)
    head = (tmp_path / ".git/refs/heads/night").read_text().strip()
    assert (revision.commit_of(tmp_path), revision.branch_of(tmp_path)) == (head, "night")
    monkeypatch.setenv("CI_COMMIT_SHA", "abc")
    assert revision.commit_of(tmp_path) == "abc"
