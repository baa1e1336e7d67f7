"""The mending and `layers`, on a streaming graph and on one that takes a clip at a time."""

import numpy as np
import pytest
import torch

from cabinbench import workflows
from cabinbench.bench.layers import profile
from tests.export.test_mixing import LEVELS, Fragile, lead_of
from tests.support import grey, opened, write_grey_clips, write_model


class Remembering(Fragile):
    """It adds each frame to a tenth of the last one."""

    def forward(self, x, last=None):
        seen = self.body(x)
        lead = lead_of(seen if last is None else seen + (last - 0.5) / 10)
        return torch.stack([-lead / 2, lead / 2], 1), seen

    def initial_state(self, batch):
        return torch.zeros(batch, 3, 1, 32, 40)


class Counting(Remembering):
    """Its state passes 65,504 only at the third step."""

    def __init__(self):
        super().__init__(offset=0)

    def forward(self, x, total):
        total = total + 25_000 + self.body(x)
        lead = lead_of(x) + lead_of(total / 1e5)
        return torch.stack([-lead / 2, lead / 2], 1), total


class OneClipOnly(Fragile):
    def forward(self, x):
        lead = (self.body(x).reshape(1, -1).mean(1) - 0.5) * 10
        return torch.stack([-lead / 2, lead / 2], 1)


def model_of(folder, factory):
    keys = {} if factory == "OneClipOnly" else {"state": {"frames": 1}}
    return write_model(folder, source={"factory": f"{__file__}:{factory}"}, **keys)


@pytest.mark.parametrize("factory", ["Remembering", "OneClipOnly"])
@pytest.mark.parametrize("backend", ["onnxruntime", "tensorrt"])
def test_the_fragile_layer_is_kept_and_the_rest_are_traced(
    trt, tmp_path, monkeypatch, factory, backend
):
    monkeypatch.setattr(profile, "_CALLS_A_TURN", 1)
    data = write_grey_clips(tmp_path / "data", LEVELS)
    options = {"precision": "int8", "calibration": data, "data": data, "backend": backend}
    result = workflows.layers(model_of(tmp_path, factory), out=tmp_path / "l.json", **options)
    assert [layer.module for layer in result.rounding.mixture.kept] == ["body.1"]
    errors = {x.module: x.error > 0 for x in result.layers if x.kind == "convolution"}
    assert errors == {"body.0": True, "body.1": False, "body.2": True, "body.3": True}


def test_a_state_that_overflows_late_stays_in_float32(tmp_path):
    model, clips = model_of(tmp_path, "Counting"), np.stack([grey(60), grey(200)])
    (graph,) = workflows.export(model, out=tmp_path / "b", precision="fp16").graphs
    assert {layer.reason for layer in graph.mixture.kept} == {"range"}
    with opened(tmp_path / "b", "onnxruntime") as half, opened(model, "torch") as source:
        assert np.allclose(half.run(clips), source.run(clips), atol=0.05)
