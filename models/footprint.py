"""How much memory a gradient takes."""

import torch
from torch import Tensor

from cabinbench.core.model.probes import moving_scene
from cabinbench.models.network import Network

_FOR_THE_WAY_BACK = 1.5
_ATTACK_COPIES = 12  # of the clip, in floats: bounds, positions and gradients


def bytes_for_a_gradient(network: Network) -> int:
    """For one clip. It adds up what the forward pass would keep, and so is the same each time."""
    clip = torch.tensor(moving_scene(network.card.clip, 0)[None], device=network.device).float()
    sizes: list[int] = []

    def note(kept: Tensor) -> None:
        sizes.append(kept.requires_grad * kept.numel() * kept.element_size())

    noting = torch.autograd.graph.saved_tensors_hooks(note, lambda _: clip)
    with network.running(), torch.enable_grad(), noting:
        network(clip.requires_grad_())
    return int(_FOR_THE_WAY_BACK * sum(sizes) + _ATTACK_COPIES * 4 * clip.numel())
