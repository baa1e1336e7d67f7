"""White-box attacks that find one pattern for many clips, each seen at a random alignment."""

import math
from abc import abstractmethod

import numpy as np
from pydantic import Field

from cabinbench.attacks.budget import GreyLevels
from cabinbench.attacks.stream.base import CraftingInput, StreamAttack
from cabinbench.attacks.stream.pattern import Pattern, cell_indices, steps_at
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.registry import register

_WINDOWS, _MOMENTUM = 8, 0.8


class PatternAttack(StreamAttack):
    """Signed gradient descent with momentum, on a cycle of offsets of at most `eps`."""

    access = "white-box"
    eps: GreyLevels = Field(default=8, ge=0, le=127, description="grey levels up to 127, such as 8")
    steps: int = Field(default=150, ge=1, le=100_000, description="a whole number of steps, from 1")
    period: int = Field(default=4, ge=1, le=32, description="frames in the cycle, from 1 to 32")

    @abstractmethod
    def grid(self, shape: ClipShape) -> tuple[int, int]:
        """How many rows and columns of cells the pattern has."""

    def random(self, shape: ClipShape, rng: np.random.Generator) -> Pattern:
        signs = rng.choice([-1, 1], (self.period, *self.grid(shape), 3))
        return Pattern.from_offsets((signs * int(self.eps)).astype(np.int8), shape)

    def craft(self, given: CraftingInput) -> Pattern:
        import torch

        from cabinbench.attacks.loss import check_gradient, gradient_of, smooth_margin

        model, rule, shape = given.gradients, given.rule, given.shape
        assert model is not None and rule.alarm is not None

        def tensor(values: object) -> torch.Tensor:
            return torch.tensor(values, device=model.device)

        eps, grid = int(self.eps), self.grid(shape)
        rows = tensor(cell_indices(shape.height, grid[0], 0, shape.height))
        columns = tensor(cell_indices(shape.width, grid[1], 0, shape.width))
        # Steps that are all alike would get alike gradients, and never come apart.
        dims = self.period, *grid, 1 if given.grey else 3
        offsets = tensor(given.rng.uniform(-eps / 2, eps / 2, dims)).float()
        velocity = torch.zeros_like(offsets)
        with model.running(), torch.enable_grad():
            for step in given.progress(range(self.steps), "Descending"):
                rounded, gradient = offsets.round().requires_grad_(), torch.zeros_like(offsets)
                # Singly, as a large model needs.
                for clip, times, filled in given.draw_windows(_WINDOWS):
                    shown = rounded[tensor(steps_at(times, shape, self.period))]
                    reach = offsets.new_zeros(shape.height, shape.width, 1)
                    reach[filled] = 1
                    attacked = (tensor(clip) + reach * shown[:, rows][:, :, columns]).clamp(0, 255)
                    margin = self.sign * smooth_margin(model(attacked[None])[0], rule.alarm, rule)
                    # Clips that are well past the line count for less.
                    own = check_gradient(gradient_of(margin, rounded))
                    gradient += margin.detach().sigmoid() * own
                velocity = _MOMENTUM * velocity + gradient / gradient.abs().mean().clamp(min=1e-30)
                size = eps / 4 * (1 - step / self.steps)
                offsets = (offsets - size * velocity.sign()).clamp(-eps, eps)
        found = offsets.round().expand(-1, -1, -1, 3).cpu().numpy()
        return Pattern.from_offsets(found.astype(np.int8), shape)


@register("stream attack", "universal")
class Universal(PatternAttack):
    """A universal perturbation. Its cells are larger than a pixel, to survive scaling and H.264."""

    grain: int = Field(default=2, ge=1, le=4096, description="a cell's side, in the model's pixels")

    def grid(self, shape: ClipShape) -> tuple[int, int]:
        return math.ceil(shape.height / self.grain), math.ceil(shape.width / self.grain)


@register("stream attack", "flicker")
class Flicker(PatternAttack):
    """One offset for the whole frame, as a lamp could make."""

    def grid(self, shape: ClipShape) -> tuple[int, int]:
        return 1, 1
