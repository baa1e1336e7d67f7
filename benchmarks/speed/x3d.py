"""X3D, by default at its real size. The weights are random, which changes no time."""

from pathlib import Path

import torch
import yaml

from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.model.probes import make_probes
from cabinbench.models.architectures import build_architecture, classifier_of


def write_x3d(folder: Path, name: str, frames: int, side: int = 160) -> Path:
    shape = ClipShape(frames=frames, height=side, width=side)
    torch.manual_seed(0)
    module = build_architecture(name, 2).requires_grad_(False)
    for layer in module.modules():  # so that its logits spread as a trained model's do
        if isinstance(layer, torch.nn.BatchNorm3d):
            layer.momentum = 1.0
            layer.weight.fill_(0.2)
    probes = torch.tensor(make_probes(shape)[::4]).permute(0, 4, 1, 2, 3) / 255
    module.train()(probes)
    module.get_submodule(classifier_of(module)).weight.mul_(2 / module.eval()(probes).std(0).max())
    torch.save(module.state_dict(), folder / "weights.pt")
    description = {
        "name": name,
        "labels": ["noFight", "fight"],
        "clip": shape.model_dump(),
        "input": {"layout": "NCTHW"},
        "source": {"architecture": name, "weights": "weights.pt"},
    }
    (folder / "model.yaml").write_text(yaml.safe_dump(description))
    return folder / "model.yaml"
