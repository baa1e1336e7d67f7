import numpy as np
import pytest

from cabinbench import workflows
from cabinbench.bench.timing import latency
from cabinbench.core.model.description import load_description
from cabinbench.core.model.probes import moving_scene
from cabinbench.core.video.clips import read_clip
from cabinbench.core.video.encoding import write_lossless
from tests.support import ROOT, read_run

MODEL = ROOT / "examples/xclip/model.yaml"


@pytest.mark.large
def test_it_exports_gives_the_librarys_logits_and_takes_gradients(tmp_path, monkeypatch):
    import torch
    from transformers import AutoProcessor, XCLIPModel

    from examples.xclip.zero_shot import HUB_NAME, PROMPTS

    monkeypatch.setattr(latency, "CALLS", 1)
    shape = load_description(MODEL).clip
    write_lossless(tmp_path / "a.mkv", moving_scene(shape, 0), shape)
    processor, frames = (
        AutoProcessor.from_pretrained(HUB_NAME),
        list(read_clip(tmp_path / "a.mkv", shape)),
    )
    inputs = {
        **processor.tokenizer(PROMPTS, padding=True, return_tensors="pt"),
        **processor.image_processor(frames, return_tensors="pt"),
    }
    with torch.no_grad():
        expected = XCLIPModel.from_pretrained(HUB_NAME)(**inputs).logits_per_video[0].numpy()
    (tmp_path / "clips.csv").write_text(
        f"path,label\na.mkv,{['noFight', 'fight'][expected.argmax()]}\n"
    )
    workflows.evaluate(
        MODEL, tmp_path / "clips.csv", out=tmp_path / "run", attacks=["pgd:stop=fooled"]
    )
    records = read_run(tmp_path / "run")[2]
    assert np.allclose(records["clean", "a.mkv"]["logits"], expected, atol=0.01)
    assert records["pgd:stop=fooled", "a.mkv"]["status"] == "fooled"
