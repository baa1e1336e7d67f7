"""Labelled clips that the caller holds in memory, as in a notebook or a test."""

from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cabinbench.core.data.clip_sets import ClipEntry, label_fields, safe_columns
from cabinbench.core.data.groups import names_a_source
from cabinbench.core.data.label_cells import label_named, names_in_cell
from cabinbench.core.errors import InputError
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.model.description import ModelCard
from cabinbench.core.text import safe_text
from cabinbench.core.video.in_memory import FramesInMemory
from cabinbench.core.video.reader import check_fps


def clips_in_memory(
    items: Iterable[Any], card: ModelCard, fps: float | None = None, *, multi_label: bool = False
) -> list[ClipEntry]:
    """An entry for each `(frames, label)` or `(frames, label, group)`. The frames are copied.

    Frames are uint8 RGB, (T, H, W, 3), at any size. They are a video at `fps`. Without `fps`,
    exactly as many frames as the model takes are the clip itself.

    In place of the group, a mapping gives the `group` and any columns to slice by.
    """
    check_fps(fps)
    entries = [
        _entry(f"clip-{index}", item, card, fps, multi_label)
        for index, item in enumerate(_each(items))
    ]
    if not entries:
        raise InputError("the data holds no clips; a generator can be read only once")
    return entries


def _each(items: Any) -> Iterator[Any]:
    if isinstance(items, Iterable):
        return iter(items)
    # A torch Dataset need not raise IndexError at its end, so only its length is trusted.
    if hasattr(items, "__len__") and hasattr(items, "__getitem__"):
        return (items[index] for index in range(len(items)))
    raise InputError(
        f"the data is of type {type(items).__name__}; give a path, or pairs of frames and a label"
    )


def _entry(
    name: str, item: object, card: ModelCard, fps: float | None, multi_label: bool
) -> ClipEntry:
    if not isinstance(item, tuple | list) or len(item) not in (2, 3):
        raise InputError(f"{name}: give a tuple (frames, label) or (frames, label, group)")
    pixels = _pixels(name, item[0])
    labels = _labels(name, item[1], card) if multi_label else [_label(name, item[1], card.labels)]
    about = (
        {} if len(item) == 2 else item[2] if isinstance(item[2], Mapping) else {"group": item[2]}
    )
    columns = {str(key): _cell(value) for key, value in about.items()}
    group = columns.pop("group", "")
    grouped = names_a_source(group)
    return ClipEntry(
        id=name,
        path=name,
        file=Path("<memory>", name),
        group=safe_text(group) if grouped else name,
        split="",
        fps=fps,
        grouped=grouped,
        frames=FramesInMemory(name, pixels, _frame_seconds(name, len(pixels), card.clip, fps)),
        columns=safe_columns(columns),
        **label_fields(labels, card.labels),
    )


def _frame_seconds(name: str, frames: int, shape: ClipShape, fps: float | None) -> Fraction | None:
    if fps is not None:
        return 1 / Fraction(str(fps))
    if shape.seconds is None:
        return None
    if frames != shape.frames:
        raise InputError(
            f"{name} has {frames} frames, and the model takes {shape.frames} from "
            f"{shape.seconds:g} s; give exactly {shape.frames}, or give their frame rate as fps"
        )
    return Fraction(str(shape.seconds)) / frames


def _pixels(name: str, frames: object) -> NDArray[np.uint8]:
    if isinstance(frames, tuple | list):
        pictures = [_array(name, picture) for picture in frames]
        if len({picture.shape for picture in pictures}) > 1:
            raise InputError(f"{name}: its pictures differ in size; scale them to one size")
        pixels = np.array(pictures, order="C")
    else:
        pixels = np.array(_array(name, frames), order="C")
    if not pixels.size:
        raise InputError(f"{name} is empty; give at least one frame")
    if pixels.ndim != 4 or pixels.shape[-1] != 3:
        raise InputError(
            f"{name}: the frames have the shape {pixels.shape}, not (T, H, W, 3); "
            f"{_how_to_reshape(pixels.shape)}"
        )
    pixels.flags.writeable = False
    return pixels


def _array(name: str, value: Any) -> NDArray[Any]:
    """An array, a tensor or a Pillow picture as a uint8 array. No values are converted."""
    if isinstance(value, str | Path):
        raise InputError(f"{name}: its frames are a path; for files, give a clip list or a folder")
    if getattr(getattr(value, "device", None), "type", "cpu") != "cpu":
        raise InputError(f"{name}: the frames are on {value.device}; give frames.cpu()")
    if isinstance(mode := getattr(value, "mode", None), str) and mode != "RGB":
        raise InputError(f"{name}: a picture's mode is {mode}; give picture.convert('RGB')")
    dtype = str(value.dtype if hasattr(value, "dtype") else np.asarray(value).dtype)
    if "float" in dtype:
        raise InputError(
            f"{name}: the frames are {dtype}, not uint8; give them before any normalisation, "
            "and if they run from 0 to 1, multiply by 255, round and cast to uint8"
        )
    if dtype.removeprefix("torch.") != "uint8":
        raise InputError(
            f"{name}: the frames are {dtype}, not uint8; if they run from 0 to 255, cast to uint8"
        )
    return np.asarray(value)


def _how_to_reshape(shape: tuple[int, ...]) -> str:
    if len(shape) == 5:
        return "give each clip of a batch as an item of its own (the Dataset, not a DataLoader)"
    if len(shape) == 3:
        return "for one picture give frames[None], and for grey give np.stack([frames] * 3, -1)"
    if len(shape) != 4:
        return "give RGB pictures, one after another"
    mends = []
    if shape[0] == 3:
        mends.append("if they are (3, T, H, W), give np.moveaxis(np.asarray(frames), 0, -1)")
    if shape[1] == 3:
        mends.append("if they are (T, 3, H, W), give np.moveaxis(np.asarray(frames), 1, -1)")
    if shape[-1] == 1:
        mends.append("if they are grey, give np.repeat(np.asarray(frames), 3, -1)")
    if shape[-1] == 4:
        mends.append("if they are RGBA, give frames[..., :3]")
    return "; ".join(mends) or "give three channels, red, green and blue, on the last axis"


def _labels(name: str, given: Any, card: ModelCard) -> list[str]:
    """From None, a label, several names, or a 0 or 1 for each of the model's labels."""
    labels, given = card.labels, given.tolist() if hasattr(given, "tolist") else given
    if given is None or isinstance(given, str):
        given = names_in_cell(given or "", labels)
    if not isinstance(given, list | tuple | set | frozenset):
        return [_label(name, given, labels)]
    if all(isinstance(item, str) for item in given):
        return [label_named(name, item, labels) for item in given]
    # Numbers are never indices here, since [0, 1] could then mean either.
    is_ordered = isinstance(given, list | tuple)
    if not (is_ordered and len(given) == len(labels) and all(item in (0, 1) for item in given)):
        raise InputError(
            f"{name}: give the names of its labels, or a 0 or 1 for each of the model's "
            f"{len(labels)}"
        )
    return [label for label, is_on in zip(labels, given, strict=True) if is_on]


def _label(name: str, given: object, labels: tuple[str, ...]) -> str:
    label = _plain(given)
    if isinstance(label, str):
        return label_named(name, label, labels)
    if isinstance(label, bool) or not isinstance(label, int):
        raise InputError(
            f"{name}: the label is of type {type(label).__name__}; give its name, or its index "
            "among the model's labels as one integer"
        )
    if not 0 <= label < len(labels):
        raise InputError(
            f"{name}: the label is {label}, but the model's count from 0 to {len(labels) - 1}"
        )
    return labels[label]


def _cell(value: Any) -> str:
    """pandas has NaN for an empty cell."""
    value = _plain(value)
    return "" if value is None or (isinstance(value, float) and np.isnan(value)) else str(value)


def _plain(value: Any) -> object:
    """A scalar of numpy or torch as a Python value."""
    return value.item() if getattr(value, "ndim", None) == 0 else value
