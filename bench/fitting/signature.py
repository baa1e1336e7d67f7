"""What the shapes of a graph's inputs and outputs say about its `model.yaml`."""

import math
from collections.abc import Callable, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple, cast

from scipy.optimize import linear_sum_assignment

from cabinbench.bench.fitting.draft import Draft
from cabinbench.core.errors import InputError
from cabinbench.core.model.bundle import OUTPUT_NAME
from cabinbench.core.model.input_format import InputFormat
from cabinbench.core.model.yaml_text import listed

Dims = tuple[int | None, ...]
"""None stands for a size that isn't fixed."""

USUAL_FRAMES, USUAL_SIDE = 8, 224

_LAYOUTS = (
    *("NCTHW", "NTCHW", "NTHWC", "NCHWT", "NHWTC", "NHWCT", "TNCHW"),
    *("NVCTHW", "NVTCHW", "NVTHWC"),
    *("(NT)CHW", "(NT)HWC", "N(TC)HW"),
)
_SMALLEST_SIDE, _MOST_FRAMES_TRIED = 4, 32


class Port(NamedTuple):
    """An input or an output."""

    name: str
    dims: Dims

    def __str__(self) -> str:
        return f"'{self.name}' ({' x '.join(str(size or '?') for size in self.dims)})"


class Signature(NamedTuple):
    inputs: list[Port]
    outputs: list[Port]
    try_shapes: Callable[[dict[str, tuple[int, ...]], str], Dims | None] = lambda *_: None
    """Runs the graph on inputs of these shapes. It gives that output's, or None if that fails."""


class _Reading(NamedTuple):
    """One way to understand an input's shape."""

    layout: str
    channels: int
    frames: int | None
    height: int | None
    width: int | None


def read_signature(draft: Draft, signature: Signature) -> None:
    """Put the keys that follow from the shapes into the draft."""
    carry, is_sure = _carried(signature)
    clips = [port for port in signature.inputs if port.name not in carry]
    others = [port for port in signature.outputs if port.name not in carry.values()]
    if not clips or not others:
        raise InputError(f"{draft.file} takes no clip or gives no scores; export it again")
    scores = next((port for port in others if port.name == OUTPUT_NAME), others[0])
    readings = _shared_readings(draft, clips)
    first, why = readings[0][0], f"the input is {listed(map(str, clips))}"
    rivals = [each[0].layout for each in readings[1:]]
    why += f"; {listed(rivals, 'or')} would fit too" if rivals else ""
    draft.put("input.layout", first.layout, "guessed" if rivals else "read", why)
    if first.channels == 1:
        draft.put("input.channels", "grey", "read", "the input has one channel")
    for key, size in ("height", first.height), ("width", first.width):
        if size:
            draft.put(f"clip.{key}", size, "read")
        else:
            draft.put(f"clip.{key}", USUAL_SIDE, "guessed", "the graph takes any")
    counts = [reading.frames for reading in readings[0]]
    frames = max(filter(None, counts), default=None)
    if clips[1:]:
        _put_pathways(draft, clips, counts)
    if first.layout.startswith("(NT)") and not carry:
        frames = _frames_in_the_batch(signature, clips[0], scores, first)
    if carry:
        step, note = frames or 1, "each input that an output of the same shape feeds"
        draft.put("state.frames", step, "read" if frames else "guessed", "the frames in a call")
        draft.put("state.carry", carry, "read" if is_sure else "guessed", note)
        whole = step * math.ceil(USUAL_FRAMES / step)
        draft.put("clip.frames", whole, "guessed", "the frames in a clip when it was trained")
    elif frames:
        draft.put("clip.frames", frames, "read")
    else:
        draft.put("clip.frames", USUAL_FRAMES, "guessed", "the graph doesn't say")
    draft.class_counts = _class_counts(draft, signature, scores)


def _carried(signature: Signature) -> tuple[dict[str, str], bool]:
    """Each state's input and output, and whether the shapes alone pair them."""
    inputs = signature.inputs
    outputs = [port for port in signature.outputs if port.name != OUTPUT_NAME]
    if not (inputs[1:] and signature.outputs[1:]):
        return {}, True
    fits = [[_same_shape(one.dims, other.dims) for other in outputs] for one in inputs]

    def worth(row: int, column: int) -> float:
        """Names decide. Among equals, state follows the clip and the scores, in one order."""
        names = SequenceMatcher(None, inputs[row].name, outputs[column].name).ratio()
        from_the_end = abs((len(inputs) - row) - (len(outputs) - column))
        return fits[row][column] * (1000 + names - from_the_end / 20)

    table = [[worth(row, column) for column in range(len(outputs))] for row in range(len(inputs))]
    pairs = zip(*linear_sum_assignment(table, maximize=True), strict=True)
    carry = {inputs[row].name: outputs[column].name for row, column in pairs if fits[row][column]}
    return carry, sum(map(sum, fits)) == len(carry)


def _same_shape(one: Dims, other: Dims) -> bool:
    sizes = zip(one, other, strict=False)
    return len(one) == len(other) and all(a == b or None in (a, b) for a, b in sizes)


def _shared_readings(draft: Draft, clips: Sequence[Port]) -> list[list[_Reading]]:
    """For each layout that fits all the inputs, their readings. The likeliest is first."""
    found = []
    for layout in _LAYOUTS:
        readings = [reading for port in clips if (reading := _read_as(layout, port.dims))]
        if len(readings) == len(clips) and len({each[3:] for each in readings}) == 1:
            found.append(readings)
    if not found:
        raise InputError(
            f"{draft.file} takes {listed(map(str, clips))}, which isn't one view of a clip in a "
            "known layout; export it with inputs for clips alone, or write model.yaml yourself"
        )
    least = min(_oddity(readings[0]) for readings in found)
    return [readings for readings in found if _oddity(readings[0]) == least]


def _read_as(layout: str, dims: Dims) -> _Reading | None:
    groups = InputFormat(layout=layout).groups
    if len(groups) != len(dims):
        return None
    sizes = dict(zip(groups, dims, strict=True))
    channels, frames = sizes.get("C"), sizes.get("T")
    if (stacked := sizes.get("TC")) and stacked not in (1, 3):
        channels = 1 if stacked % 3 else 3
        frames = stacked // channels
    elif "NT" in sizes:
        frames = sizes["NT"]
    elif "C" in sizes and channels is None and not {1, 3} & set(dims[1:]):
        channels = 3
    sides = sizes["H"], sizes["W"]
    too_small = any(side and side < _SMALLEST_SIDE for side in sides)
    if channels not in (1, 3) or too_small or sizes.get("V") not in (None, 1):
        return None
    return _Reading(layout, channels or 3, frames, *sides)


def _oddity(reading: _Reading) -> tuple[bool, bool, bool, bool]:
    """Models seldom have more frames than rows, or one frame of grey, or a rare layout."""
    side = min(reading.height or math.inf, reading.width or math.inf)
    is_long = "(NT)" not in reading.layout and (reading.frames or 0) > side
    is_rare = reading.layout in ("NCHWT", "NHWTC", "NHWCT", "TNCHW", "N(TC)HW")
    is_lopsided = (reading.height is None) != (reading.width is None)
    return is_long, is_lopsided, is_rare, reading.channels == 1 and reading.frames == 3


def _put_pathways(draft: Draft, clips: Sequence[Port], counts: Sequence[int | None]) -> None:
    note = f"a step for each of {listed(port.name for port in clips)}"
    if known := all(counts):
        most = max(filter(None, counts))
        steps = tuple(most // (count or 1) for count in counts)
    else:
        steps = (4, *[1] * (len(clips) - 1))
    draft.put("input.pathways", steps, "read" if known else "guessed", note)
    draft.put("input.pathway_sampling", "linspace", "optional", "as PySlowFast picks slow frames")


def _frames_in_the_batch(
    signature: Signature, clip: Port, scores: Port, reading: _Reading
) -> int | None:
    """How many frames give one row of scores. None for a model that scores each frame."""
    if reading.frames:
        rows = scores.dims[0] if scores.dims[1:] and scores.dims[0] else 1
        frames = reading.frames // rows if rows < reading.frames else reading.frames
    else:
        rest = tuple(size or USUAL_SIDE for size in clip.dims[1:])
        counts = range(1, _MOST_FRAMES_TRIED + 1)
        runs = (n for n in counts if signature.try_shapes({clip.name: (n, *rest)}, scores.name))
        frames = next(runs, 1)
    return frames if frames > 1 else None


def _class_counts(draft: Draft, signature: Signature, scores: Port) -> tuple[int, ...]:
    """The sizes of the scores' axes, the likeliest first. A single score is two classes."""
    dims: Dims | None = scores.dims
    frames = draft.value("state.frames") or draft.value("clip.frames")
    if not scores.dims or None in scores.dims[1:]:
        dims = signature.try_shapes(_shapes_of_one_call(draft, signature, frames), scores.name)
    if dims is None:
        return ()
    sizes = [size for size in dims[1:] if size and size > 1]
    if sizes[1:]:  # scores for each step
        return tuple(sorted(sizes, key=lambda size: (size == frames, size)))
    return (*sizes, 2) if sizes in ([], [frames]) else tuple(sizes)


def _shapes_of_one_call(
    draft: Draft, signature: Signature, frames: object
) -> dict[str, tuple[int, ...]]:
    sizes = {"H": draft.value("clip.height"), "W": draft.value("clip.width"), "C": 3}
    sizes |= dict.fromkeys(("T", "NT"), frames)
    groups = InputFormat(layout=str(draft.value("input.layout"))).groups
    free = [cast(int, sizes.get(group, 1)) for group in groups]
    carry = cast(dict[str, str], draft.value("state.carry") or {})
    return {
        name: tuple(size or (1 if name in carry else free[axis]) for axis, size in enumerate(dims))
        for name, dims in signature.inputs
    }
