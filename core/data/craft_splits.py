"""Dividing a set of clips into those to craft a stream attack on, and those to try it on."""

from dataclasses import dataclass
from pathlib import Path

from cabinbench.core.data.clip_sets import ClipEntry, load_clip_set, splits_in
from cabinbench.core.errors import InputError
from cabinbench.core.hashes import hash_json
from cabinbench.core.model.description import ModelCard
from cabinbench.core.options import EngineAndDataOptions


class CraftOptions(EngineAndDataOptions, total=False):
    split: str | None
    held_out: str | None
    seed: int


@dataclass(frozen=True)
class CraftSplits:
    own: list[ClipEntry]
    held_out: list[ClipEntry]
    held_out_name: str
    missing: list[str]
    """The listed videos that were left out."""


def divide_clips(data: Path, card: ModelCard, options: CraftOptions) -> CraftSplits:
    missing: list[str] = []

    def load(split: str | None) -> list[ClipEntry]:
        return load_clip_set(
            data,
            card.labels,
            options,
            split=split,
            on_missing=missing.extend,
            multi_label=card.has_several_alarms or card.has_sigmoids,
            card=card,
        )

    present = splits_in(data) if data.exists() else set()
    split = options.get("split") or ("train" if "train" in present else None)
    held_out = options.get("held_out")
    if split is None and held_out:
        raise InputError("--held-out needs --split, to say which clips to craft on")
    entries = load(split)
    if split and not held_out:
        others = present - {split.casefold()}
        held_out = next((name for name in ("test", "val") if name in others), None)
    if split and held_out:
        if held_out.casefold() == split.casefold():
            raise InputError("--held-out must be another split than the one to craft on")
        return CraftSplits(entries, load(held_out), held_out, missing)
    # By class, so that both sides get some of each, and by group, so that none is on both.
    kept, seed = set[str](), options.get("seed", 0)
    for labels in {entry.labels for entry in entries}:
        groups = {entry.group for entry in entries if entry.labels == labels}
        kept.update(sorted(groups, key=lambda group: hash_json([seed, group]))[1::3])
    own = [entry for entry in entries if entry.group not in kept]
    rest = [entry for entry in entries if entry.group in kept]
    return CraftSplits(own, rest, "a third of the sources", missing)
