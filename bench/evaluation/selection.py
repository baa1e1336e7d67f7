"""Choosing the clips that an evaluation judges."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from scipy.cluster.hierarchy import DisjointSet

from cabinbench.bench.runs.saved_clips import SavedClips
from cabinbench.core.data.clip_sets import ClipEntry, load_clip_set, sample, with_hashes
from cabinbench.core.data.in_memory import clips_in_memory
from cabinbench.core.errors import InputError
from cabinbench.core.model.description import ModelCard
from cabinbench.core.options import EngineAndDataOptions
from cabinbench.core.progress import no_progress
from cabinbench.core.text import safe_text

Data = str | Path | Iterable[Sequence[Any]]
"""A clip list, a folder of classes, or `(frames, label)` pairs in memory."""


@dataclass(frozen=True)
class Selection:
    entries: list[ClipEntry]
    name: str
    split: str | None = None
    missing: int = 0
    generated: bool = False


def select_clips(
    data: Data | SavedClips,
    card: ModelCard,
    options: EngineAndDataOptions,
    *,
    split: str | None,
    limit: int | None,
    seed: int,
) -> Selection:
    """The entries have their hashes, and copies of one file are in one group."""
    if limit is not None and limit < 1:
        raise InputError(f"--limit must be 1 or more, not {limit}")
    selection = _listed(data, card, options, split)
    entries = selection.entries if limit is None else sample(selection.entries, limit, seed=seed)
    if not isinstance(data, SavedClips):
        for entry in options.get("progress", no_progress)(entries, "Reading files"):
            entry.check_timed(card.clip)
        entries = with_hashes(entries)
    return replace(selection, entries=_with_copies_joined(entries))


def _listed(
    data: Data | SavedClips, card: ModelCard, options: EngineAndDataOptions, split: str | None
) -> Selection:
    if isinstance(data, str | Path):
        missing: list[str] = []
        entries = load_clip_set(
            Path(data), card.labels, options, split=split, on_missing=missing.extend
        )
        return Selection(entries, safe_text(str(data)), split, len(missing))
    if split:
        raise InputError("--split goes with a clip list or a folder of classes")
    if isinstance(data, SavedClips):
        earlier = data.results.data
        return Selection(data.entries(), data.name, None, earlier.missing, earlier.generated)
    if options.get("track") is not None or options.get("skip_missing"):
        raise InputError("track and skip_missing are for files, and these clips are in memory")
    return Selection(clips_in_memory(data, card, options.get("fps")), "clips in memory")


def _with_copies_joined(entries: Sequence[ClipEntry]) -> list[ClipEntry]:
    """Groups that hold the same file, by its hash, become one under the first of their names."""
    groups, first_group_of = DisjointSet(entry.group for entry in entries), dict[str, str]()
    for entry in entries:
        groups.merge(entry.group, first_group_of.setdefault(entry.file_hash, entry.group))
    names = {group: name for same in groups.subsets() for name in [min(same)] for group in same}
    return [replace(entry, group=names[entry.group]) for entry in entries]
