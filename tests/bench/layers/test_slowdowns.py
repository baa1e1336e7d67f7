"""A `compare` that fails on time names the layers that got slower."""

import pytest

from cabinbench import workflows
from cabinbench.bench.layers.slowdowns import name_slowdowns
from cabinbench.bench.timing import scenarios
from cabinbench.bench.timing.results import Gate
from cabinbench.workflows import comparing
from tests.bench.timing.results import result_of
from tests.support import write_model

BEFORE = {f"block.{index}": 1.0 for index in range(8)}
FAILED = [Gate(name="median", outcome="fail", detail="slower")]


def test_only_those_that_grew_are_named_the_worst_first():
    after = BEFORE | {"block.2": 1.6, "block.5": 3.0, "block.6": 1.05, "block.7": 0.5, "gate": 1.0}
    assert name_slowdowns(BEFORE, after) == [
        "block.5 got slower: 1 to 3 ms.",
        "gate is new: 1 ms.",
        "block.2 got slower: 1 to 1.6 ms.",
    ]


def test_no_layer_is_blamed_for_what_all_share():
    assert "50% slower or more" in name_slowdowns(BEFORE, dict.fromkeys(BEFORE, 1.5))[-1]
    assert name_slowdowns(BEFORE, BEFORE)[0].startswith("No layer")
    assert name_slowdowns(None, BEFORE)[0].startswith("The baseline has no times")


def test_compare_names_them_between_stored_results(tmp_path, cli):
    files = tmp_path / "old.json", tmp_path / "new.json"
    for file, ms in zip(files, (1, 11), strict=True):
        result = result_of(calls=(7 + ms,) * 500)
        result.layer_ms = BEFORE | {"block.3": ms}
        file.write_text(result.model_dump_json())
    done = cli("compare", *files, "--markdown", tmp_path / "a.md", "--junit", tmp_path / "a.xml")
    assert done.status == 1
    for text in (done.out, (tmp_path / "a.md").read_text(), (tmp_path / "a.xml").read_text()):
        assert "block.3 got slower: 1 to 11 ms." in text
    assert "block" not in cli("compare", *files[::-1]).out


@pytest.mark.large
def test_bench_stores_the_layers_for_a_later_model(tmp_path, cli, bundle, monkeypatch):
    monkeypatch.setattr(scenarios, "PROCESSES", 1)
    stored = tmp_path / "bench.json"
    result = workflows.bench(bundle, scenarios="single", seconds=0.5, out=stored)
    assert {"0", "5", "reformatting"} <= result.layer_ms.keys()
    result.layer_ms = dict.fromkeys(result.layer_ms, 1e3) | {"0": -1e3}
    stored.write_text(result.model_dump_json())
    monkeypatch.setattr(comparing.stored, "gates_for_stored", lambda *_: FAILED)
    assert "  0 got slower" in cli("compare", stored, bundle, "--seconds", 0.5).out


def test_compare_names_them_between_two_models(tmp_path, cli, trt, monkeypatch):
    """The stand-in GPU shares its time among the layers, so a second convolution is new."""
    monkeypatch.setattr(comparing, "compare_targets", lambda *_: (FAILED, ""))
    models = (write_model(tmp_path / name, name) for name in ("conv", "padded_conv"))
    done = cli("compare", *models, "--backend", "tensorrt")
    assert done.out.splitlines()[1].startswith("  2 is new: ")
