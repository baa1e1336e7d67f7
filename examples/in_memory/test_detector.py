"""A model and clips in memory, judged inside a pytest. The same lines work in a notebook."""

import numpy as np
import torch

from cabinbench import workflows


class RedMeansFight(torch.nn.Module):
    def forward(self, clips: torch.Tensor) -> torch.Tensor:
        red, _, blue = clips.mean((2, 3, 4)).unbind(1)
        return 20 * torch.stack([blue - red, red - blue], 1)


def tinted(red: int, blue: int) -> np.ndarray:
    return np.full((4, 32, 32, 3), (red, 100, blue), np.uint8)


def test_small_changes_hide_no_fight() -> None:
    model = workflows.Model(
        RedMeansFight(),
        labels=["calm", "fight"],
        alarm="fight",
        clip={"frames": 4, "height": 32, "width": 32},
        input={"layout": "NCTHW"},
    )
    clips = [(tinted(110, 100), "fight"), (tinted(130, 100), "fight"), (tinted(90, 120), "calm")]

    results = workflows.evaluate(model, clips, attacks=["pgd:eps=2", "pgd:eps=8"])

    clean, small, large = results.conditions
    assert not results.fired_checks
    assert (clean.accuracy, small.missed_alarms.count, large.missed_alarms.count) == (1, 0, 1)
