"""Public architectures reach a report from a `model.yaml` alone, and give their own logits."""

import runpy

import numpy as np
import pytest
import torch
import yaml

from cabinbench import workflows
from cabinbench.attacks.criterion import Criterion
from cabinbench.attacks.saliency.maps import heat_map
from cabinbench.core.model.decision import DecisionRule
from cabinbench.core.model.description import load_description
from cabinbench.core.model.probes import moving_scene
from cabinbench.core.video.encoding import write_lossless
from cabinbench.engines.model_source import ModelSource
from tests.support import ROOT, read_run

pytestmark = pytest.mark.large

FOLDER = ROOT / "examples/architectures"
NAMES = sorted(file.stem for file in FOLDER.glob("*.yaml"))
ATTACKS = ["pgd:eps=8,steps=2", "bsc:size=6,queries=20"]


def own_logits(name, clip):
    """The library's model on one clip, fed as its own tutorials feed it."""
    form = yaml.safe_load((FOLDER / f"{name}.yaml").read_text())["input"]
    model = runpy.run_path(str(FOLDER / "public.py"))[name]().eval().requires_grad_(False)
    pixels = clip @ [[0.299], [0.587], [0.114]] if name == "timm_grey" else clip
    frames = torch.tensor((pixels / 255 - form["mean"]) / form["std"]).float().permute(0, 3, 1, 2)
    video = frames.transpose(0, 1)[None]
    if name in ("timm_grey", "tsm"):
        return model(frames).mean(0)
    if name in ("videomae", "timesformer"):
        return model(pixel_values=frames[None]).logits[0]
    if name == "slowfast":
        return model([video.index_select(2, torch.linspace(0, 7, 2).long()), video])[0]
    return model(video)[0]


@pytest.mark.parametrize("name", NAMES)
def test_it_reaches_a_report_with_its_own_logits(name, tmp_path):
    model = FOLDER / f"{name}.yaml"
    card = load_description(model)
    clip = moving_scene(card.clip, 3)
    expected = own_logits(name, clip).numpy()
    write_lossless(tmp_path / "data" / card.labels[expected.argmax()] / "a.mkv", clip, card.clip)
    workflows.evaluate(model, tmp_path / "data", attacks=ATTACKS, out=tmp_path / "run")
    clean, pgd, bsc = read_run(tmp_path / "run")[2].values()
    np.testing.assert_allclose(clean["logits"], expected, rtol=1e-3, atol=1e-5)
    assert {pgd["status"], bsc["status"]} <= {"held", "fooled"}
    assert (pgd["largest_change"], bsc["queries_spent"] > 0) == (8, True)
    lead = np.diff(pgd["logits"])[0] * np.sign(np.diff(expected)[0])
    assert lead < abs(np.diff(expected)[0])
    assert ATTACKS[0] in (tmp_path / "run/report.html").read_text()


@pytest.mark.parametrize("name", ["mvit", "timesformer", "slowfast"])
def test_its_bundle_suits_tensorrt_and_gives_gradients_alone(name, tmp_path):
    workflows.export(FOLDER / f"{name}.yaml", out=tmp_path / "bundle", profile="jetson")
    bundle = ModelSource(tmp_path / "bundle")
    criterion, clip = Criterion(DecisionRule.of(bundle.card), 0), moving_scene(bundle.card.clip, 3)
    assert not bundle.bundle.manifest.takes_one_clip
    assert heat_map(bundle.crafting_network(), clip, criterion, "grad-cam").any()


def test_the_manual_lists_each_with_its_input_line():
    page = (ROOT / "docs/model-shapes.md").read_text()
    for name in NAMES:
        lines = (FOLDER / f"{name}.yaml").read_text().splitlines()
        assert next(line for line in lines if line.startswith("input:")) in page
