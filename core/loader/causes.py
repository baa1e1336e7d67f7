"""Finding why a loader's tensor differs, by trying other values of the keys that could matter."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from cabinbench.core.loader.comparison import (
    Changes,
    Comparison,
    Recipe,
    first_of_the_best,
    likeness,
    ties_with,
)
from cabinbench.core.loader.decoders import players_care
from cabinbench.core.loader.fits import FRAMING, FitSearch
from cabinbench.core.loader.pace import Indices, closest_frames
from cabinbench.core.model.normalisations import USUAL
from cabinbench.core.model.yaml_text import as_edits, listed
from cabinbench.core.text import counted
from cabinbench.core.video.clips import frame_rate

# In grey levels.
_SAME = 1.0  # root mean square
_NO_DECODER = 4.0  # mean: more than decoders or a JPEG in between differ by

_LONGEST_STRIDE = 64
_CAUSES = {
    "the order of the axes": ("input.layout",),
    "the channel order": ("input.channels",),
    "the normalisation": ("input.mean", "input.std"),
    "the slow pathway's frames": ("input.pathway_sampling",),
    "the choice of frames": ("clip.seconds", "clip.stride"),
    "how the frame is fitted": FRAMING,
    "the resize": ("clip.resize", "clip.rounding"),
}


class Mismatch(NamedTuple):
    text: str
    is_error: bool


_OTHER_COLOURS = Mismatch(
    "the pixels agree, but its decoder takes BT.601 for BT.709 or the other way round, which "
    "shifts strong colours; no key changes that",
    False,
)


def find_mismatch(comparison: Comparison, recipe: Recipe) -> Mismatch | None:
    """It is an error if other keys clearly fit better, or if no decoder could differ so much."""
    distance, frames = comparison.closest(recipe)
    if distance.rms <= _SAME:
        return (
            _OTHER_COLOURS if distance.other_colours else _other_frames(comparison, recipe, frames)
        )
    changes = _Search(comparison, recipe).run()
    left, _ = comparison.closest(recipe.changed(changes))
    by = f"they are {distance.rms:.1f} grey levels apart (RMS)"
    excuse = players_care(comparison.file, comparison.timeline)
    explains = left.rms <= distance.rms / 2 and _clearly_less(left.rms, distance.rms)
    if explains and not (excuse and changes.keys() & set(FRAMING)):
        causes = listed(name for name, keys in _CAUSES.items() if changes.keys() & set(keys))
        if (std := recipe.changed(changes).form.std) != recipe.form.std and max(std) < 0.005:
            causes += ", as its values are on a scale of 0-255"
        rest = f", which leaves {left.rms:.1f}" if left.mean > _NO_DECODER else ""
        return Mismatch(f"{by}. The likely cause is {causes}; {as_edits(changes)}{rest}", True)
    if excuse:
        return Mismatch(f"{by}, perhaps since {excuse}, which cabinbench allows for", False)
    if distance.mean <= _NO_DECODER:
        return Mismatch(f"{by}, as two decoders may be; no key brings them much closer", False)
    return Mismatch(
        f"{by}, and no value of the keys under 'clip' and 'input' that was tried explains it; look "
        "in the loader for a step that no key describes, such as a flip or a crop off the centre",
        True,
    )


def _other_frames(comparison: Comparison, recipe: Recipe, frames: Indices) -> Mismatch | None:
    own = comparison.own_frames(recipe)
    if comparison.distance(recipe, own).rms <= _SAME:
        return None
    return Mismatch(
        f"the pixels agree, but it takes {counted(len(frames), 'frame')} from {frames[0]} to "
        f"{frames[-1]}, and cabinbench from {own[0]} to {own[-1]}, at about the same pace",
        False,
    )


def _clearly_less(error: float, other: float) -> bool:
    """Independent errors add up in their squares."""
    return other**2 - error**2 > _SAME**2


class _Search:
    """Changes one group of keys at a time, and keeps what brings the tensors closer."""

    def __init__(self, comparison: Comparison, described: Recipe) -> None:
        self._comparison, self._described = comparison, described

    def run(self) -> Changes:
        best: Changes = {}
        steps = self._pace, self._layout, self._fitting, self._values
        # Wrong pixels mislead the search for frames, and the other way round.
        for _ in range(3):
            before = best
            for step in steps:
                if self._error(best) <= _SAME:
                    break
                best = first_of_the_best([best, best | step(self._recipe(best))], self._error)
            if best == before:
                break
        if self._error(best) > _SAME:  # a change may only pay together with others
            joint: Changes = {}
            for step in (*steps[1:], *steps[2:], self._pace):
                joint |= step(self._recipe(joint))
            best = first_of_the_best([best, joint], self._error)
        return self._only_those_needed(best)

    def _recipe(self, changes: Changes) -> Recipe:
        return self._described.changed(changes)

    def _error(self, changes: Changes) -> float:
        return self._comparison.closest(self._recipe(changes))[0].rms

    def _only_those_needed(self, changes: Changes) -> Changes:
        sections = {"clip": self._described.clip, "input": self._described.form}
        changes = {
            key: value
            for key, value in changes.items()
            if value != getattr(sections[key.partition(".")[0]], key.partition(".")[2])
        }
        for keys in _CAUSES.values():
            fewer = {key: value for key, value in changes.items() if key not in keys}
            if fewer != changes and ties_with(self._error(fewer), self._error(changes)):
                changes = fewer
        return changes

    def _pace(self, recipe: Recipe) -> Changes:
        comparison, clip = self._comparison, recipe.clip
        costs, count = comparison.costs(recipe), comparison.timeline.frames
        gaps = max(1, clip.frames - 1)
        strides: list[Changes] = [
            {"clip.seconds": None, "clip.stride": stride}
            for stride in range(1, min(_LONGEST_STRIDE, (count - 1) // gaps) + 1)
        ]
        whole: Changes = {"clip.seconds": None, "clip.stride": None}
        options = [{}, *strides, whole] if clip.stride else [{}, whole, *strides]
        if rate := frame_rate(comparison.timeline):
            span = int(np.ptp(costs.argmin(axis=1))) * clip.frames / gaps
            options.append({"clip.seconds": max(0.01, round(span / rate, 2)), "clip.stride": None})

        def error(option: Changes) -> float:
            frames = closest_frames(costs, comparison.timeline, recipe.changed(option).clip)
            return comparison.distance(recipe, frames).rms

        return first_of_the_best(options, error)

    def _layout(self, recipe: Recipe) -> Changes:
        """Where two axes are of one size, the shape doesn't show that they are swapped."""
        comparison = self._comparison

        def unlikeness(option: Changes) -> float:
            found = likeness(comparison.theirs(recipe.changed(option)), comparison.ours(recipe))
            return 10 * (1 - float(found.max(axis=1).mean()))

        others: list[Changes] = [{"input.layout": name} for name in comparison.layouts(recipe)]
        return first_of_the_best([{}, *others], unlikeness)

    def _likely_frames(self, recipe: Recipe) -> list[Indices]:
        """Guesses at the frames that the loader took."""
        comparison = self._comparison
        by_place = np.zeros((recipe.clip.frames, comparison.timeline.frames))
        by_place[recipe.places] = likeness(comparison.theirs(recipe), comparison.ours(recipe))
        return [
            by_place.argmax(axis=1),
            comparison.own_frames(recipe),
            comparison.closest(recipe)[1],
        ]

    def _values(self, recipe: Recipe) -> Changes:
        guesses = self._likely_frames(recipe)

        def error(option: Changes) -> float:
            changed = recipe.changed(option)
            return min(self._comparison.distance(changed, frames).rms for frames in guesses)

        samplings: list[Changes] = [{}]
        if recipe.form.pathways:
            other = None if recipe.form.pathway_sampling == "linspace" else "linspace"
            samplings.append({"input.pathway_sampling": other})
        values = list(self._channels_and_normalisations(recipe, guesses))
        return first_of_the_best((a | b for a, b in product(samplings, values)), error)

    def _channels_and_normalisations(
        self, recipe: Recipe, guesses: list[Indices]
    ) -> Iterator[Changes]:
        own = recipe.form.channels
        orders = [own] if own == "grey" else list(dict.fromkeys([own, "rgb", "bgr", "grey3"]))
        for form, order in product((self._described.form, recipe.form), orders):
            yield {"input.channels": order, "input.mean": form.mean, "input.std": form.std}
        for order, usual, mean_order in product(orders, USUAL, ("rgb", "bgr")):
            keys = usual.keys_for("grey" if own == "grey" else mean_order)
            yield {"input.channels": order, "input.mean": keys["mean"], "input.std": keys["std"]}
        for order, frames in product(orders, guesses):
            if fitted := self._fitted(recipe.changed({"input.channels": order}), frames):
                yield {"input.channels": order} | fitted

    def _fitted(self, recipe: Recipe, frames: Indices) -> Changes:
        """The mean and std that give the loader's values the mean and spread of our pixels."""
        theirs = self._comparison.theirs(recipe).astype(float)
        ours = recipe.in_channels(self._comparison.ours(recipe)[frames[recipe.places]]) / 255.0
        if min(theirs.std(axis=(0, 1)).min(), ours.std(axis=(0, 1)).min()) < 1e-4:
            return {}
        std = ours.std(axis=(0, 1), dtype=float) / theirs.std(axis=(0, 1))
        mean = ours.mean(axis=(0, 1), dtype=float) - std * theirs.mean(axis=(0, 1))
        if max(std.max(), mean.max()) > 1.02:
            return {}
        return {
            "input.mean": tuple(min(1.0, round(float(value), 3)) for value in np.resize(mean, 3)),
            "input.std": tuple(min(1.0, float(f"{value:.3g}")) for value in np.resize(std, 3)),
        }

    def _fitting(self, recipe: Recipe) -> Changes:
        first = {0, *(int(frames[0]) for frames in self._likely_frames(recipe))}
        return FitSearch(self._comparison, recipe, first).run()
