"""Dividing labelled clips into splits, so that no group is in two of them."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from cabinbench.core.data.clip_sets import ClipEntry, load_clip_set, splits_in, with_hashes
from cabinbench.core.errors import InputError, some_of
from cabinbench.core.hashes import hash_json
from cabinbench.core.model.description import ModelCard
from cabinbench.core.options import DataOptions

HELD_OUT = 0.15
_TRIES = 200
_log = logging.getLogger(__name__)


def load_for_training(
    data: Path,
    card_with: Callable[[tuple[str, ...]], ModelCard],
    options: DataOptions,
    *,
    seed: int,
) -> tuple[ModelCard, list[ClipEntry]]:
    """A card with the data's labels in alphabetical order, and every clip with its split and hash.

    Data with no `val` split gets one from `train`. Data with no splits at all gets a `test` too.
    """
    present = _splits_of(data)
    load = partial(load_clip_set, data, None, options, on_missing=lambda _: None)
    names = {entry.label_name for split in present or [""] for entry in load(split=split or None)}
    spellings = {name.casefold(): name for name in sorted(names)}
    labels = tuple(spellings[key] for key in sorted(spellings))
    if len(labels) < 2 or "" in labels:
        raise InputError(f"{data} needs two classes or more, with every clip in one")
    card = card_with(labels)
    entries = _load(data, card, options, ("val",) if present else ("test", "val"), seed)
    for label in _untrained(labels, entries):
        raise InputError(f"{data} has no clip of '{label}' to train on")
    return card, entries


def load_for_fine_tuning(
    data: Path, card: ModelCard, options: DataOptions, *, seed: int
) -> list[ClipEntry]:
    """Every clip with its split and its hash. A `val` or `test` that is lacking is set aside."""
    entries = _load(data, card, options, ("test", "val"), seed)
    if len({entry.labels for entry in entries if entry.split == "train"}) < 2:
        raise InputError(f"{data} has one class to train on, and the model would say only that")
    if untrained := _untrained(card.labels, entries):
        _log.warning("%s has no clip of %s, which the model may forget", data, some_of(untrained))
    if "test" not in _splits_of(data):
        _log.warning(
            "%s has no test split, so one is set aside; if the model was first trained on those "
            "clips, they flatter it both before and after",
            data,
        )
    return entries


def _splits_of(data: Path) -> list[str]:
    present = sorted(splits_in(data)) if data.exists() else []
    if present and "train" not in present:
        raise InputError(f"{data} has the splits {some_of(present)}, and none is 'train'")
    return present


def _load(
    data: Path, card: ModelCard, options: DataOptions, needed: Sequence[str], seed: int
) -> list[ClipEntry]:
    present, missing = _splits_of(data), set[str]()
    several = card.has_sigmoids or card.has_several_alarms
    load = partial(load_clip_set, data, card.labels, options, multi_label=several, card=card)
    entries = [
        replace(entry, split=split or "train")
        for split in present or [""]
        for entry in load(split=split or None, on_missing=missing.update)
    ]
    if missing:
        _log.warning(
            "%s: missing videos left out: %d (%s)", data, len(missing), some_of(sorted(missing), 3)
        )
    for name in (name for name in needed if name not in present):
        entries = _set_aside(entries, name, seed, data)
    entries = with_hashes(entries)
    _check_no_leak(entries, data)
    return entries


def _untrained(labels: Sequence[str], entries: Sequence[ClipEntry]) -> list[str]:
    trained = {label for entry in entries if entry.split == "train" for label in entry.labels}
    return [label for label in labels if label not in trained]


def _check_no_leak(entries: Sequence[ClipEntry], data: Path) -> None:
    """Refuse a group or a file that is in two splits: a model could score by its background."""
    for key, what in (("group", "groups"), ("file_hash", "copies of one file")):
        sharing = defaultdict(list)
        for entry in entries:
            sharing[getattr(entry, key)].append(entry)
        leaks = [same for same in sharing.values() if len({entry.split for entry in same}) > 1]
        if leaks:
            names = (same[0].group if key == "group" else same[0].path for same in leaks)
            raise InputError(
                f"{data} has {what} in two splits ({some_of(names)}); keep each in one"
            )


def _set_aside(entries: list[ClipEntry], name: str, seed: int, data: Path) -> list[ClipEntry]:
    """Move whole groups from `train` to the split `name`. Several seeded orders of the groups
    are tried, and the one that comes nearest to `HELD_OUT` of every class is kept.
    """
    train = [entry for entry in entries if entry.split == "train"]
    totals, counts = (
        Counter(entry.label for entry in train),
        defaultdict[str, Counter[int]](Counter),
    )
    for entry in train:
        counts[entry.group][entry.label] += 1

    def attempt(number: int) -> tuple[float, set[str]]:
        taken, shares = set(), dict.fromkeys(totals, 0.0)
        for group in sorted(counts, key=lambda group: hash_json([seed, name, number, group])):
            if any(shares[label] < HELD_OUT for label in counts[group]):
                taken.add(group)
                for label, count in counts[group].items():
                    shares[label] += count / totals[label]
        return max(shares.values()), taken

    tries = range(max(1, min(_TRIES, 100_000 // len(counts))))
    largest, taken = min(map(attempt, tries), key=lambda found: found[0])
    if largest > 0.5:
        raise InputError(f"{data} has too few groups of some class to set a {name} split aside")
    return [
        replace(e, split=name) if e.split == "train" and e.group in taken else e for e in entries
    ]
