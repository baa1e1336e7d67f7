"""A real detector on real footage."""

import csv

import numpy as np
import pytest

from cabinbench import workflows
from tests.support import read_run


@pytest.mark.parametrize("name", ["model.yaml", "model-onnx.yaml"])
def test_clean_logits_are_the_expected_ones(shared, name):
    rows = list(csv.DictReader((shared / "reference/expected.csv").read_text().splitlines()))
    videos = [shared / "data/fights" / row["path"] for row in rows]
    logits = [p.logits for p in workflows.predict(shared / "reference" / name, videos)]
    expected = [[float(row["logit_noFight"]), float(row["logit_fight"])] for row in rows]
    assert len(rows) == 49
    assert np.array_equal(np.argmax(logits, 1), np.argmax(expected, 1))
    assert np.allclose(logits, expected, atol=0.02)


@pytest.mark.parametrize("name", ["model.yaml", "model-onnx.yaml"])
def test_pgd_fools_every_sampled_clip(shared, tmp_path, name):
    model, data = shared / "reference" / name, shared / "data/fights/clips.csv"
    workflows.evaluate(model, data, out=tmp_path, split="test", limit=8, attacks=["pgd:eps=8"])
    assert read_run(tmp_path)[1]["pgd:eps=8"]["fooling_rate"] == 1
