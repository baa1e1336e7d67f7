"""Choosing the clips that an evaluation judges."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from cabinbench.bench.runs.saved_clips import SavedClips
from cabinbench.core.data.clip_sets import ClipEntry, load_clip_set, sample, with_hashes
from cabinbench.core.data.groups import joined_by_links
from cabinbench.core.data.in_memory import clips_in_memory
from cabinbench.core.errors import InputError, some_of
from cabinbench.core.model.description import ModelCard
from cabinbench.core.options import EngineAndDataOptions
from cabinbench.core.progress import no_progress
from cabinbench.core.text import safe_text
from cabinbench.core.tracks import split_track

Data = str | Path | Iterable[Sequence[Any]]
"""A clip list, a folder of classes, or `(frames, label)` pairs in memory."""
_IF_MULTI_LABEL = (
    "if the model has a sigmoid for each label, so that a clip may have none or several, write "
    "'multi_label: true' in model.yaml"
)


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
    _check_labels(selection, card)
    entries = selection.entries if limit is None else sample(selection.entries, limit, seed=seed)
    if not isinstance(data, SavedClips):
        for entry in options.get("progress", no_progress)(entries, "Reading files"):
            entry.check_timed(card.clip)
        entries = with_hashes(entries)
        _check_copies_agree(entries, card)
    return replace(selection, entries=_with_copies_joined(entries))


def _listed(
    data: Data | SavedClips, card: ModelCard, options: EngineAndDataOptions, split: str | None
) -> Selection:
    multi_label = card.has_sigmoids or card.has_several_alarms
    if isinstance(data, str | Path):
        missing: list[str] = []
        load = partial(load_clip_set, Path(data), card.labels, options, split=split, card=card)
        try:
            entries = load(on_missing=missing.extend, multi_label=multi_label)
        except InputError as error:
            if (
                multi_label
                or card.output == "softmax"
                or not _opens(partial(load, multi_label=True))
            ):
                raise
            raise InputError(f"{str(error).removesuffix('?')}; {_IF_MULTI_LABEL}") from None
        return Selection(entries, safe_text(str(data)), split, len(missing))
    if split:
        raise InputError("--split goes with a clip list or a folder of classes")
    if isinstance(data, SavedClips):
        earlier = data.results.data
        return Selection(data.entries(), data.name, None, earlier.missing, earlier.generated)
    if options.get("track") is not None or options.get("skip_missing"):
        raise InputError("track and skip_missing are for files, and these clips are in memory")
    entries = clips_in_memory(data, card, options.get("fps"), multi_label=multi_label)
    return Selection(entries, "clips in memory")


def _opens(load: Callable[[], object]) -> bool:
    try:
        load()
    except InputError:
        return False
    return True


def _check_labels(selection: Selection, card: ModelCard) -> None:
    """With fewer than two alarms a clip gets one verdict, so it must have one right verdict."""
    for entry in () if card.has_several_alarms else selection.entries:
        if entry.labels[1:] and card.alarm not in entry.labels:
            raise InputError(
                f"{entry.path} has the labels {some_of(entry.labels)}, but gets one verdict; "
                "keep one, or list them under 'alarm' in model.yaml to judge each apart"
            )
        if not (entry.labels or card.has_sigmoids):
            raise InputError(f"{entry.path} has no label; give it one, or {_IF_MULTI_LABEL}")


def _check_copies_agree(entries: Sequence[ClipEntry], card: ModelCard) -> None:
    """A video with two alarms may have been copied into the folder of each. Each copy would then
    count as a quiet clip for the other alarm.
    """
    first_of: dict[object, ClipEntry] = {}
    for entry in entries if card.has_several_alarms else ():
        if alarms := card.alarms.keys() & entry.labels:
            clip = entry.file_hash, split_track(entry.file)[1], entry.excerpt
            first = first_of.setdefault(clip, entry)
            if alarms != card.alarms.keys() & first.labels:
                both = "+".join(dict.fromkeys((*first.labels, *entry.labels)))
                raise InputError(
                    f"{first.path} and {entry.path} are the same video with other labels; keep "
                    f"one, and give it the label or the folder '{both}'"
                )


def _with_copies_joined(entries: Sequence[ClipEntry]) -> list[ClipEntry]:
    """Groups that hold the same file, by its hash, become one under the first of their names."""
    names = joined_by_links((entry.group, entry.file_hash) for entry in entries)
    return [replace(entry, group=names[entry.group]) for entry in entries]
