"""Drawing comments on clips that stay on the GPU, with the same pixels as `Comments.draw`."""

import weakref
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from cabinbench.attacks.bsc.canvas import CommentedClip
from cabinbench.attacks.bsc.comments import Comments, Placement

_TRANSPARENT = Placement(0, 0, 0)


class Painter:
    """Draws batches of layouts with PyTorch. Each clean clip is copied to the device once."""

    def __init__(self, device: str) -> None:
        self._device = torch.device(device)
        self._resident: dict[int, Tensor] = {}
        """By the array's id, for as long as the array lives."""

    def paint(self, commented: Sequence[CommentedClip]) -> Tensor:
        """Draw the clips as one uint8 batch. The GPU has finished drawing when this returns."""
        batch = torch.stack([self._on_device(sketch.canvas.clip) for sketch in commented])
        for comments in dict.fromkeys(sketch.canvas.comments for sketch in commented):
            indices = [
                n for n, sketch in enumerate(commented) if sketch.canvas.comments is comments
            ]
            # A row for each comment, with its placement on each clip.
            rows = zip_longest(*(commented[n].layout for n in indices), fillvalue=_TRANSPARENT)
            which = torch.tensor(indices, device=self._device)
            for placements in torch.tensor(list(rows), device=self._device):
                self._draw(batch, which, comments, placements)
        if batch.is_cuda:  # the engine reads it on a stream of its own
            torch.cuda.current_stream().synchronize()
        return batch

    def _draw(self, batch: Tensor, which: Tensor, comments: Comments, placements: Tensor) -> None:
        """Draw one comment on each of the clips `which`, as a band of rows across the frame."""
        x, y, opacity, text, pace = placements.T[..., None, None, None]
        frames = torch.arange(comments.shape.frames, device=self._device)
        rows = torch.arange(comments.height, device=self._device)
        columns = torch.arange(comments.shape.width, device=self._device)
        shifts = self._on_device(comments.shifts)[pace[..., 0, 0], frames]
        colour = torch.tensor(comments.colour, device=self._device)
        text_column = columns + shifts[..., None, None] - x
        inside = (text_column >= 0) & (text_column < comments.width)
        coverages = self._on_device(comments.all_coverages)
        coverage = coverages[text, rows[:, None], text_column * inside]
        alpha = (coverage * inside * opacity)[..., None]
        band = (which[:, None, None], frames[:, None], y[..., 0] + rows)
        full = alpha.new_full([1], 255)  # CUDA divides by a plain number as a product, inexactly
        batch[band] = ((alpha * colour + batch[band] * (full - alpha)) / full).round().byte()

    def _on_device(self, values: NDArray[Any]) -> Tensor:
        if id(values) not in self._resident:
            self._resident[id(values)] = torch.tensor(values, device=self._device)
            weakref.finalize(values, self._resident.pop, id(values))
        return self._resident[id(values)]
