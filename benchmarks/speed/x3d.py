"""X3D at its real size. The weights are random, which changes no time."""

from pathlib import Path

import torch
import yaml

from cabinbench.core.description import ClipShape
from cabinbench.core.probes import make_probes
from cabinbench.models.architectures import build_architecture


def write_x3d(folder: Path, name: str, frames: int) -> Path:
    shape = ClipShape(frames=frames, height=160, width=160)
    torch.manual_seed(0)
    module = build_architecture(name, 2).requires_grad_(False)
    for layer in module.modules():  # statistics that keep its logits in a usual range
        if isinstance(layer, torch.nn.BatchNorm3d):
            layer.momentum = 1.0
            layer.weight.fill_(0.2)
    module.train()(torch.tensor(make_probes(shape)[::2]).permute(0, 4, 1, 2, 3) / 255)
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
