import json

import numpy as np
import pytest

from cabinbench import workflows
from cabinbench.attacks.defences.base import Defence
from cabinbench.attacks.square import Square
from cabinbench.plugins import register
from tests.support import read_records, write_grey_clips


class Dimming(Defence):
    def describe(self):
        return "Takes 6 grey levels off."

    def __call__(self, clip):
        return np.maximum(clip, 6) - 6


@pytest.fixture(autouse=True)
def _dimming(monkeypatch):
    register("defence", "dim")(Dimming)


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    return write_grey_clips(
        tmp_path_factory.mktemp("dimmed"), {"calm": [60, 124, 127], "fight": [130, 200]}
    )


def test_the_cost_and_both_kinds_of_attacker(tmp_path, brightness, clips):
    attacks = ["pgd:eps=8", "bsc:size=6,queries=60,margin=0,comments=2,text=####"]
    results = workflows.evaluate(
        brightness, clips, out=tmp_path, attacks=attacks, defences=["dim"], save_clips=True
    )
    figures = {(c.name[:3], c.defence): c for c in results.conditions}
    assert (figures["cle", None].accuracy, figures["cle", "dim"].accuracy) == (1, 0.8)
    assert (
        figures["pgd", None].fooled,
        figures["pgd", "dim"].fooled,
        figures["pgd", "dim"].attacked,
    ) == (3, 1, 4)
    assert figures["bsc", "dim"].replayed.of == 4
    (cost,) = results.engines[0].defences
    assert (cost.name, list(cost.latency_ms.stages)) == ("dim", ["defence"])
    assert "Clean accuracy goes from 100% to 80%" in (tmp_path / "report.html").read_text()
    saved = [
        r
        for r in read_records(tmp_path)
        if (r["defence"], r["condition"], r["status"]) == ("dim", "pgd:eps=8", "fooled")
    ]
    (before_defence,) = workflows.predict(brightness, [tmp_path / saved[0]["saved"]])
    assert np.diff(before_defence.logits) == pytest.approx(
        np.diff(saved[0]["logits"]) + 0.6, abs=1e-3
    )


def test_queries_go_through_the_defence(tmp_path, brightness):
    data = write_grey_clips(tmp_path, {"calm": [126]})
    results = workflows.evaluate(
        brightness, data, out=tmp_path / "run", attacks=["square:eps=16,margin=0"], defences=["dim"]
    )
    bare, defended = results.attacks
    assert (bare.fooled, defended.replayed.count, defended.fooled) == (1, 0, 1)


def test_a_replayed_clip_that_gets_through_counts_where_the_search_failed(
    tmp_path, brightness, monkeypatch
):
    monkeypatch.setattr(
        Square,
        "perturb",
        lambda self, sample: sample.clip + np.uint8(0 if sample.defence else 16),
    )
    data = write_grey_clips(tmp_path, {"calm": [126]})
    results = workflows.evaluate(
        brightness, data, out=tmp_path / "run", attacks=["square:eps=16"], defences=["dim"]
    )
    assert (results.attacks[1].fooled, results.attacks[1].mean_queries) == (1, 2000)


def test_requirements_are_on_the_defended_engine(tmp_path, brightness, clips):
    (tmp_path / "s.yaml").write_text("defences: dim\nrequirements: accuracy is at least 0.01")
    results = workflows.evaluate(brightness, clips, out=tmp_path / "run", suite=tmp_path / "s.yaml")
    assert [(r.defence, r.value) for r in results.requirements] == [("dim", 0.8)]


def test_replayed_clips_are_not_passed_off_as_an_attack_on_the_defence(
    tmp_path, cli, brightness, clips
):
    workflows.evaluate(brightness, clips, out=tmp_path / "a", attacks=["fgsm"], save_clips=True)
    (tmp_path / "s.yaml").write_text("requirements: accuracy under fgsm is at least 0.01")
    done = cli(
        "evaluate",
        brightness,
        "--from-run",
        tmp_path / "a",
        "--suite",
        tmp_path / "s.yaml",
        "--defence",
        "dim",
        "--out",
        tmp_path / "b",
    )
    assert "who knows that it is there may do far better" in done.out
    assert (done.status, "Self-check" in done.out) == (3, False)


def test_run_puts_it_before_the_engine(cli, watcher, drive):
    def events(*more):
        return [
            json.loads(line)
            for line in cli("run", watcher, drive, "--fast", *more).out.splitlines()
        ]

    plain, dimmed = events(), events("--defence", "dim")
    assert (plain[0]["engine"]["defence"], dimmed[0]["engine"]["defence"]) == (None, "dim")
    leads = [[np.diff(e["logits"])[0] for e in log if e.get("logits")] for log in (plain, dimmed)]
    assert len(leads[0]) > 20
    assert np.subtract(*leads) == pytest.approx(0.6, abs=1e-3)
    cli("run", watcher, drive, "--defence", "dimm").refused("did you mean 'dim'")
