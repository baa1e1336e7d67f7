"""What a loader returns: finding the model's inputs in it, and reading them as frames."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import permutations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cabinbench.core.errors import InputError
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.model.input_format import InputFormat
from cabinbench.core.model.yaml_text import as_edits

Array = NDArray[np.float32]

_USUAL_LAYOUTS = ("NCTHW", "NTCHW", "NTHWC", "(NT)CHW", "N(TC)HW")


def arrays_in(returned: Any, name: str) -> list[Array]:
    """The tensors in a loader's answer. A label or other small value beside them is left out."""
    found = list(_arrays(returned, depth=3))
    if not found:
        raise InputError(
            f"{name} returned {type(returned).__name__}; make it return the model's input, "
            "as a tensor or an array, or a list with one for each pathway"
        )
    if not all(np.isfinite(array).all() for array in found):
        raise InputError(f"{name} gave NaN or infinity; check its normalisation")
    return found


def _arrays(value: Any, depth: int) -> Iterator[Array]:
    if hasattr(value, "shape") and len(value.shape) >= 3:
        values = value.detach().cpu().float().numpy() if hasattr(value, "detach") else value
        yield np.asarray(values, np.float32)
    elif depth and isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _arrays(item, depth - 1)


def fits(arrays: Sequence[Array], clip: ClipShape, form: InputFormat) -> bool:
    """Axes of size 1 don't matter, so a loader may leave the batch out."""
    return [_squeezed(array.shape) for array in arrays] == list(map(_squeezed, form.shapes(clip)))


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def as_frames(arrays: Sequence[Array], clip: ClipShape, form: InputFormat) -> Array:
    """(frames, height, width, channels), with each pathway's frames after the one before."""
    parts = []
    for array, frames in zip(arrays, form.frames_of_pathways(clip.frames), strict=True):
        sizes = 1, len(frames), clip.height, clip.width, form.channel_count
        unmerged = array.reshape([sizes[axis] for axis in form.axes])
        parts.append(np.moveaxis(unmerged, range(5), form.axes)[0])
    return np.concatenate(parts)


def other_layouts(
    arrays: Sequence[Array], clip: ClipShape, form: InputFormat
) -> Iterator[InputFormat]:
    """The formats that differ in layout alone and give these shapes, the usual ones first."""
    seen = {tuple(axis for axis in form.axes if axis)} if fits(arrays, clip, form) else set()
    orders = ("N" + "".join(order) for order in permutations("CTHW"))
    for layout in (*_USUAL_LAYOUTS, *orders, "N(CT)HW"):
        other = form.model_copy(update={"layout": layout})
        order = tuple(axis for axis in other.axes if axis)
        if order not in seen and fits(arrays, clip, other):
            seen.add(order)
            yield other


def shape_fault(arrays: Sequence[Array], clip: ClipShape, form: InputFormat) -> str | None:
    """If the shapes aren't as described, what differs and which keys would make them so."""
    if fits(arrays, clip, form):
        return None
    theirs = " and ".join(_shown(array.shape) for array in arrays[:3])
    theirs += f" and {len(arrays) - 3} more" if arrays[3:] else ""
    ours = " and ".join(map(_shown, form.shapes(clip)))
    mend = "make it return the model's input for one clip and one view"
    if changes := _keys_for_shapes(arrays, clip, form):
        mend = f"{as_edits(changes)}, or {mend}"
    return f"gives {theirs}, but 'clip' and 'input.layout' describe {ours}; {mend}"


def _keys_for_shapes(
    arrays: Sequence[Array], clip: ClipShape, form: InputFormat
) -> dict[str, object]:
    if other := next(other_layouts(arrays, clip, form), None):
        return {"input.layout": other.layout}
    axes = [letters.replace("N", "").replace("V", "") for letters in form.groups]
    named = [axis for axis in axes if axis]
    sizes = []
    for array in arrays:
        if array.ndim not in (len(axes), len(named)) or len(named) != 4:
            return {}
        sizes.append(
            dict(zip(axes if array.ndim == len(axes) else named, array.shape, strict=True))
        )
    frames = max(size["T"] for size in sizes)
    if any(size.get("", 1) != 1 or size["C"] not in (1, 3) for size in sizes):
        return {}
    first, steps = sizes[0], tuple(frames // max(1, size["T"]) for size in sizes)
    channels = form.channels if first["C"] == form.channel_count else None
    wanted = {
        "clip.frames": (clip.frames, frames),
        "clip.height": (clip.height, first["H"]),
        "clip.width": (clip.width, first["W"]),
        "input.channels": (form.channels, channels or ("grey" if first["C"] == 1 else "rgb")),
        "input.pathways": (form.pathways, steps if sizes[1:] else None),
    }
    return {key: new for key, (old, new) in wanted.items() if new != old}


def _shown(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape))
