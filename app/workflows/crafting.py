"""`cabinbench craft`."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from cabinbench.attacks.stream import STREAM_ATTACKS
from cabinbench.bench.report.findings import FEW_GROUPS
from cabinbench.bench.streams.attack_file import AttackFile
from cabinbench.bench.streams.crafting import Crafter
from cabinbench.core.data.clip_sets import ClipEntry, load_clip_set, splits_in
from cabinbench.core.errors import InputError
from cabinbench.core.extras import require
from cabinbench.core.hashes import hash_json, hash_path
from cabinbench.core.options import DataOptions
from cabinbench.core.progress import Progress, no_progress
from cabinbench.core.secrets import keeps_secrets
from cabinbench.core.specs import parse_spec
from cabinbench.core.text import counted
from cabinbench.core.writing import check_new, check_writable, write_text
from cabinbench.engines.loader import EngineLoader


@keeps_secrets
def craft(
    model: str | Path,
    data: str | Path,
    *,
    attack: str,
    out: str | Path,
    split: str | None = None,
    held_out: str | None = None,
    seed: int = 0,
    backend: str | None = None,
    precision: str | None = None,
    profile: str | Path | None = None,
    pins: Sequence[str] = (),
    source: str | Path | None = None,
    fps: float | None = None,
    track: int | None = None,
    skip_missing: bool = False,
    progress: Progress = no_progress,
) -> AttackFile:
    """Craft one attack for any stream, try it on other clips, and write it to the file `out`."""
    loader = EngineLoader.from_options(
        model,
        {
            "backend": backend,
            "precision": precision,
            "profile": profile,
            "pins": pins,
            "progress": progress,
        },
        source=source,
    )
    card, chosen = loader.model.card, parse_spec(attack, STREAM_ATTACKS)
    if card.alarm is None or card.clip.seconds is None:
        raise InputError(f"{model}: an attack on a stream needs 'alarm' and 'clip.seconds'")
    chosen.random(card.clip, np.random.default_rng(0))  # raises now for settings that can't work
    if white_box := chosen.access == "white-box":
        loader.model.require_network(f"the white-box attack {attack}")
    require("cv2", "scaling video")
    check_new(Path(out), "--out")
    check_writable(Path(out))
    missing: list[str] = []
    options: DataOptions = {"fps": fps, "track": track, "skip_missing": skip_missing}
    load = partial(load_clip_set, Path(data), card.labels, options, on_missing=missing.extend)
    own, others, name = _divide(Path(data), load, split, held_out, seed)
    for entry in (*own, *others):
        entry.check_timed(card.clip)

    with loader.open() as engine:
        crafter = Crafter(chosen, engine, seed, progress)
        crafted = crafter.craft(own, loader.model.crafting_network() if white_box else None)
        hashes, groups = {hash_path(e.file) for e in crafted.used}, {e.group for e in crafted.used}
        unseen = [e for e in others if e.group not in groups and hash_path(e.file) not in hashes]
        cautions = [f"Left out: {reason}" for reason in crafted.unreadable]
        cautions += [f"{engine.info.name}: {caution}" for caution in engine.cautions]
        if missing:
            cautions.append(f"Left out as missing: {counted(len(missing), 'listed video')}.")
        if shared := len(others) - len(unseen):
            cautions.append(
                f"Left out {counted(shared, 'clip')} from a source that it was crafted on."
            )
        if (sources := len({entry.group for entry in unseen})) < FEW_GROUPS:
            cautions.append(
                f"Tried on {counted(sources, 'independent source')}, so the intervals are wide."
            )
        stored = AttackFile(
            spec=attack,
            settings=chosen.model_dump(),
            model=card.name,
            alarm=card.alarm,
            engine=engine.info,
            seed=seed,
            crafted_on=sorted(hashes),
            queries=crafted.queries,
            held_out=crafter.hold_out(crafted.overlay, unseen, name),
            cautions=cautions,
            overlay=crafted.overlay,
        )
    write_text(Path(out), stored.model_dump_json(indent=2) + "\n")
    return stored


def _divide(
    data: Path,
    load: Callable[..., list[ClipEntry]],
    split: str | None,
    held_out: str | None,
    seed: int,
) -> tuple[list[ClipEntry], list[ClipEntry], str]:
    """The clips to craft on, those to try it on, and a name for the latter."""
    present = splits_in(data) if data.exists() else set()
    split = split or ("train" if "train" in present else None)
    if split is None and held_out:
        raise InputError("--held-out needs --split, to say which clips to craft on")
    others = [name for name in ("test", "val") if split and name in present - {split.casefold()}]
    held_out, entries = (
        held_out or next(iter(others), None),
        load(split=split),
    )
    if split and held_out:
        if held_out.casefold() == split.casefold():
            raise InputError("--held-out must be another split than the one to craft on")
        return entries, load(split=held_out), held_out
    # By class, so that both sides get some of each, and by group, so that none is on both.
    kept: set[str] = set()
    for label in {entry.label for entry in entries}:
        groups = {entry.group for entry in entries if entry.label == label}
        kept.update(sorted(groups, key=lambda group: hash_json([seed, group]))[1::3])
    own, rest = ([e for e in entries if (e.group in kept) == side] for side in (False, True))
    return own, rest, "a third of the sources"
