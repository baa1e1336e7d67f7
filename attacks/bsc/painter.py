"""Drawing comments on a batch of clips that stay on the GPU. It matches `Comments.draw`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cabinbench.attacks.bsc.canvas import Sketch
from cabinbench.attacks.bsc.comments import Comments, Placement

_UNSEEN = Placement(0, 0, 0)


class Painter:
    def __init__(self, device: str) -> None:
        self._device = torch.device(device)
        # With the array itself, so that its id isn't given to another.
        self._resident: dict[int, tuple[NDArray[Any], Tensor]] = {}

    def paint(self, sketches: Sequence[Sketch], size: int) -> Tensor:
        """uint8 clips, and blank ones up to `size`. They are finished when this returns."""
        clips = [self._on_device(sketch.canvas.clip) for sketch in sketches]
        batch = torch.stack(clips + [torch.zeros_like(clips[0])] * (size - len(clips)))
        for comments in dict.fromkeys(sketch.canvas.comments for sketch in sketches):
            own = {
                n: one.layout for n, one in enumerate(sketches) if one.canvas.comments is comments
            }
            count = max(map(len, own.values()))
            layouts = [[*layout, *[_UNSEEN] * (count - len(layout))] for layout in own.values()]
            which, placements = (
                torch.tensor(values, device=self._device) for values in (list(own), layouts)
            )
            for number in range(count):
                self._draw(batch, which, comments, placements[:, number])
        if batch.is_cuda:  # the engine reads it on a stream of its own
            torch.cuda.current_stream().synchronize()
        return batch

    def _draw(self, batch: Tensor, which: Tensor, comments: Comments, placements: Tensor) -> None:
        """One comment on each of the clips `which`, as a band of rows across the frame."""
        x, y, opacity = placements.T[..., None, None, None]
        frames, rows, columns = (
            torch.arange(size, device=self._device)
            for size in (comments.shape.frames, comments.height, comments.shape.width)
        )
        shifts, colour = (
            batch.new_tensor(v, dtype=torch.long) for v in (comments.shifts, comments.colour)
        )
        within = columns + shifts[:, None, None] - x
        inside = (within >= 0) & (within < comments.width)
        coverage = self._on_device(comments.coverage)[rows[:, None], within * inside, 0]
        alpha = (coverage * inside * opacity)[..., None]
        band = (which[:, None, None], frames[:, None], y[..., 0] + rows)
        full = alpha.new_full([1], 255)  # CUDA divides by a plain number as a product, inexactly
        batch[band] = ((alpha * colour + batch[band] * (full - alpha)) / full).round().byte()

    def _on_device(self, values: NDArray[np.uint8] | NDArray[np.float32]) -> Tensor:
        if id(values) not in self._resident:
            self._resident[id(values)] = values, torch.tensor(values, device=self._device)
        return self._resident[id(values)][1]
