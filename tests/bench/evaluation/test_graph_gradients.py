"""Evaluating an ONNX file or a bundle with no PyTorch model."""

import numpy as np
import onnx
import pytest

from cabinbench import workflows
from cabinbench.attacks.specs import prepare_attack
from cabinbench.bench.evaluation.evaluator import Evaluator
from cabinbench.bench.evaluation.outcomes import CleanClip
from tests import footage
from tests.support import (
    CARD,
    grey,
    judged_by,
    network_of,
    read_records,
    write_grey_clips,
)


def with_a_loop(folder):
    """The brightness model, with an operator that can't be converted and reads an outer weight."""
    model = footage.write_onnx_model(folder)
    text = """<ir_version: 8, opset_import: ["": 17]>
        brightness (float[N, 3, 4, 32, 40] x) => (float[N] logits)
        <float line = {12.8}, float scale = {25.5}, int64 once = {1}, bool yes = {1}> {
            mean = ReduceMean<axes = [1, 2, 3, 4], keepdims = 0>(x)
            scaled = Loop(once, yes, mean) <
                body = b (int64 i, bool go, float[N] m) => (bool on, float[N] s) {
                    on = Identity(go)
                    s = Mul(m, scale)
                }>
            logits = Sub(scaled, line)
        }"""
    onnx.save(onnx.parser.parse_model(text), folder / "model.onnx")
    return model


def test_the_default_suite_says_which_operator_stops_it(tmp_path, cli, grey_clips):
    done = cli("evaluate", with_a_loop(tmp_path), grey_clips, "--limit", 2, "--out", tmp_path / "a")
    assert done.status == 0
    for words in ("ran without fgsm:eps=8 and pgd:eps=8", "operator Loop", "add --source"):
        assert words in done.out


@pytest.mark.parametrize(
    ("write", "rival"),
    [(footage.write_onnx_model, "pgd fools"), (with_a_loop, "square at 2000 queries fools")],
)
def test_the_stock_attack_is_pgd_if_the_graph_converts(tmp_path, write, rival):
    near, suite = write_grey_clips(tmp_path / "near", {"calm": [122, 123]}), tmp_path / "gate.yaml"
    requirement = "accuracy under square:eps=8,queries=1 is at least 0.01"
    suite.write_text(f"independent: true\nrequirements: ['{requirement}']")
    assert rival in workflows.evaluate(write(tmp_path), near, suite=suite).requirements[0].reason


@pytest.mark.parametrize(("level", "status"), [(124, "fooled"), (100, "held")])
@pytest.mark.parametrize("order", [1, -1])
def test_the_stronger_of_two_gradients_counts(tmp_path, watcher, level, status, order):
    first, second = (network_of(tmp_path, n) for n in ("linear", "brightness")[::order])
    attack = prepare_attack("fgsm:eps=8", CARD, for_reuse=False)
    with judged_by(watcher, "onnxruntime") as engine:
        evaluator = Evaluator(
            [engine], load_network=lambda: first, load_lowered=lambda: {"fp32": second}
        )
        outcome = evaluator.attempt(engine, CleanClip("a", 0, grey(level)), attack)
    assert outcome.verdict.status == status
    assert np.array_equal(outcome.proposal.clip, grey(level + 8))


def test_workers_attack_lowered_graphs_as_the_command_does(bundle, scenes, tmp_path):
    options = {"attacks": ["pgd:eps=1,frame=0,steps=2"], "precision": "fp16,int8", "split": "test"}
    for workers in (1, 2):
        workflows.evaluate(bundle, scenes, out=tmp_path / str(workers), workers=workers, **options)
    records = read_records(tmp_path / "1")
    assert records == read_records(tmp_path / "2")
    assert "held" in {record["status"] for record in records}


def test_the_gallery_has_grad_cam_from_the_graph_alone(bundle, scenes, tmp_path):
    workflows.evaluate(bundle, scenes, attacks=["bsc:size=6,queries=2"], limit=4, out=tmp_path)
    assert "Grad-CAM for" in (tmp_path / "report.html").read_text()
