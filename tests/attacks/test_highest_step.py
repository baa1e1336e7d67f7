"""White-box attacks on a model whose score is that of its highest step."""

import numpy as np
import onnx
import pytest
import torch

from cabinbench import workflows
from cabinbench.models.highest_step import HighestStep
from tests.support import write_model

CLIP = {"frames": 16, "height": 4, "width": 4}
# Each frame is another level above 128, by 7 at most. At 127 or less, none alarms.
LEVELS = 128 + np.arange(16, dtype=np.uint8) % 7
FIGHT = np.broadcast_to(LEVELS[:, None, None, None], (16, 4, 4, 3))


class Bright(torch.nn.Module):
    def forward(self, frames):
        return 25.5 * frames.mean((1, 2, 3))[:, None] - 12.75


class BrightSteps(Bright):
    def forward(self, frames, state=None):
        scores = super().forward(frames)
        return scores, scores if state is None else scores + state


def as_graph(folder, **keys):
    text = """<ir_version: 8, opset_import: ["": 17]>
        bright (float[N, 3, 4, 4] x) => (float[N] y) <float gain = {25.5}, float line = {12.75}> {
            mean = ReduceMean<axes = [1, 2, 3], keepdims = 0>(x)
            scaled = Mul(mean, gain)
            y = Sub(scaled, line)
        }"""
    onnx.save(onnx.parser.parse_model(text), folder / "model.onnx")
    return write_model(folder, source={"onnx": "model.onnx"}, **keys)


def in_memory(_, **keys):
    return workflows.Model(Bright(), labels=["calm", "fight"], alarm="fight", **keys)


def streaming(_, **keys):
    keys |= {"labels": ["calm", "fight"], "alarm": "fight", "state": {"frames": 1}}
    return workflows.Model(BrightSteps(), **keys)


@pytest.mark.parametrize("make", [as_graph, in_memory, streaming])
def test_one_step_of_an_attack_lowers_every_frame(tmp_path, make):
    model = make(tmp_path, clip=CLIP, input={"layout": "(NT)CHW"}, over_time="max")
    results = workflows.evaluate(model, [(FIGHT, "fight")], attacks=["fgsm:eps=8", "fgsm:eps=5"])
    assert [attack.missed_alarms.count for attack in results.attacks] == [1, 0]


def test_it_is_the_maximum_and_raises_only_the_highest_step():
    scores = torch.tensor([[1.0, 3.0, 2.0]], requires_grad=True)
    highest = HighestStep(1)(scores)
    assert highest.tolist() == [3]
    assert torch.autograd.grad(-highest.sum(), scores)[0].tolist() == [[0, -1, 0]]
