"""Slices of the clips by a column of their list, and whether one is really worse than the rest."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from cabinbench.core.errors import InputError, suggest
from cabinbench.core.model.decision import NO_LABEL
from cabinbench.core.text import folded, letters_of

MOST_SLICES = 100
FEWEST_SOURCES = 3
"""A slice of fewer sources can hardly stand out, so testing it would only blunt the others."""
FALSE_ALERTS = 0.05
"""At most this share of runs point a slice out where none is weaker, however many there are."""
_DRAWS_AT_ONCE, _MISSES_ALLOWED, _FEWEST_DRAWS = 250, 10, 2000

Where = tuple[tuple[str, str], ...]
"""Columns, each with the value that a clip must have in it."""


class Listed(Protocol):
    """A clip's entry, or its record."""

    @property
    def split(self) -> str: ...
    @property
    def group(self) -> str: ...
    @property
    def all_labels(self) -> tuple[str, ...]: ...
    @property
    def columns(self) -> Mapping[str, str]: ...


Clip = TypeVar("Clip", bound=Listed)


def cell_of(clip: Listed, column: str) -> str:
    """Empty where the clip has no value. The column may be spelt in any way."""
    wanted = _name(column)
    return next((cell for name, cell in _cells(clip).items() if _name(name) == wanted), "")


def clips_where(clips: Iterable[Clip], where: Where) -> list[Clip]:
    return [
        clip
        for clip in clips
        if all(folded(cell_of(clip, column)) == folded(value) for column, value in where)
    ]


def slices_of(clips: Iterable[Clip], column: str) -> dict[str, list[Clip]]:
    """By value, with `Night` and `night` as one. Numbers are in order, and empty is last."""
    spelling, slices = dict[str, str](), defaultdict(list)
    for clip in clips:
        cell = cell_of(clip, column)
        slices[spelling.setdefault(folded(cell), cell)].append(clip)
    return {value: slices[value] for value in sorted(slices, key=_in_order)}


def check_column(clips: Sequence[Listed], column: str) -> None:
    names = {name: None for clip in clips for name, cell in _cells(clip).items() if cell}
    matches = [name for name in names if _name(name) == _name(column)]
    if not matches:
        raise InputError(f"no clip has a value in a column '{column}'; {suggest(column, names)}")
    if matches[1:]:
        raise InputError(f"'{column}' may be '{matches[0]}' or '{matches[1]}'; rename one column")


def check_slices(clips: Sequence[Listed], column: str) -> None:
    check_column(clips, column)
    if (count := len(slices_of(clips, column))) > MOST_SLICES:
        raise InputError(
            f"'{column}' has {count:,} different values, over the limit of {MOST_SLICES}; "
            "add a column that sorts them into bands"
        )


def check_where(clips: Sequence[Listed], where: Where) -> None:
    for column, value in where:
        check_column(clips, column)
        if not clips_where(clips, ((column, value),)):
            values = filter(None, slices_of(clips, column))
            raise InputError(f"no clip has {column}={value}; {suggest(value, values)}")


class Contrast(NamedTuple):
    """One figure of one slice against the rest. Each array has an item for every clip it counts."""

    is_wrong: NDArray[np.bool_]
    is_inside: NDArray[np.bool_]
    source: NDArray[np.intp]

    @property
    def can_be_tested(self) -> bool:
        sides = (self.source[self.is_inside], self.source[~self.is_inside])
        return all(len(np.unique(side)) >= FEWEST_SOURCES for side in sides)

    @property
    def gap(self) -> float:
        return float(self.is_wrong[self.is_inside].mean() - self.is_wrong[~self.is_inside].mean())


def clearly_worse(contrasts: Sequence[Contrast]) -> list[int]:
    """The indices of the slices that are wrong more often than their rest, the widest gap first.

    The chance of a false alert is shared out over all that are tested (Bonferroni). Two engines
    often give the same verdicts, and those are one test.
    """
    tested = [index for index, contrast in enumerate(contrasts) if contrast.can_be_tested]
    distinct = len({tuple(array.tobytes() for array in contrasts[index]) for index in tested})
    worse = [n for n in tested if _is_significant(contrasts[n], FALSE_ALERTS / distinct)]
    return sorted(worse, key=lambda index: -contrasts[index].gap)


def _is_significant(contrast: Contrast, level: float) -> bool:
    """By the bootstrap of `intervals`, over whole sources, which may lie on both sides.

    Each side gets one more source that goes wholly against the gap. For independent clips, that
    makes it Fisher's exact test.
    """
    if contrast.gap <= 0:
        return False
    sides = (contrast.is_inside, ~contrast.is_inside)
    weights = [flags for side in sides for flags in (side & contrast.is_wrong, side)]
    counts = np.column_stack([np.bincount(contrast.source, flags) for flags in weights])
    sizes = counts[:, 1::2].sum(axis=0) / np.count_nonzero(counts[:, 1::2], axis=0)
    counts = np.vstack([counts, [0, sizes[0], 0, 0], [0, 0, sizes[1], sizes[1]]])
    draws, misses = max(_FEWEST_DRAWS, round(_MISSES_ALLOWED / level)), 0
    rng = np.random.default_rng(0)
    for _ in range(0, draws, _DRAWS_AT_ONCE):
        totals = rng.standard_exponential((_DRAWS_AT_ONCE, len(counts))) @ counts
        misses += int(np.sum(totals[:, 0] / totals[:, 1] <= totals[:, 2] / totals[:, 3]))
        if misses >= level * draws:
            return False
    return True


def _cells(clip: Listed) -> dict[str, str]:
    ours = {"label": " + ".join(clip.all_labels) or NO_LABEL, "split": clip.split}
    theirs = {_name(name) for name in clip.columns}
    return {
        **clip.columns,
        **{
            name: cell for name, cell in {**ours, "group": clip.group}.items() if name not in theirs
        },
    }


@lru_cache(maxsize=1024)
def _name(column: str) -> str:
    return letters_of(column) or column


def _in_order(value: str) -> tuple[bool, float, str]:
    number = re.match(r"-?\d+(\.\d+)?", value)
    return not value, float(number[0]) if number else math.inf, folded(value)
