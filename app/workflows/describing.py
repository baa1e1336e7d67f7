"""`cabinbench init`."""

from dataclasses import dataclass
from pathlib import Path

from typing_extensions import Unpack

from cabinbench.bench.evaluation.selection import select_clips
from cabinbench.bench.fitting.draft import Draft
from cabinbench.bench.fitting.feeding import open_feeder
from cabinbench.bench.fitting.files import draft_from
from cabinbench.bench.fitting.from_data import (
    adopt_the_best,
    guess_the_length,
    labelled_clips,
    name_the_classes,
)
from cabinbench.bench.fitting.ranking import Ranking, rank
from cabinbench.core.errors import CabinbenchError, InputError
from cabinbench.core.extras import require
from cabinbench.core.loader import check_loader
from cabinbench.core.options import EngineAndDataOptions
from cabinbench.core.writing import check_new, write_text
from cabinbench.engines.loader import EngineLoader
from cabinbench.workflows.options import workflow

CLIPS_RANKED = 256


@dataclass(frozen=True)
class Described:
    path: Path
    draft: Draft
    """Each key's value, and whether it was read, ranked or guessed, or must be filled in."""
    ranking: Ranking | None
    """None with no data, and where something must be filled in before the model can run."""


@workflow
def init(
    file: str | Path,
    *,
    out: str | Path,
    data: str | Path | None = None,
    split: str | None = None,
    limit: int | None = None,
    **options: Unpack[EngineAndDataOptions],
) -> Described:
    """Write a commented `model.yaml` for an ONNX file, an engine or a checkpoint.

    With `data`, the usual normalisations, channel orders, fits and label orders are ranked on at
    most `limit` of its clips. `file` may then be a `model.yaml` too.
    """
    path = Path(out)
    check_new(path, "--out")
    if data is None and (split is not None or limit is not None):
        raise InputError("--split and --limit choose among clips; add --data")
    draft, ranking = draft_from(Path(file)), None
    if data is not None and not draft.is_users:
        require("cv2", "scaling video")
        listed = labelled_clips(draft, Path(data), options, split)
        name_the_classes(draft, listed, data)
        guess_the_length(draft, listed)
    write_text(path, draft.text(path.parent))
    if data is None or draft.keys_that_are("fill in"):
        return Described(path, draft, None)

    try:
        loader = EngineLoader.from_options(path, options)
        card, most = loader.model.card, CLIPS_RANKED if limit is None else limit
        entries = select_clips(data, card, options, split=split, limit=most, seed=0).entries
        check_loader(card, entries)
    except BaseException:
        path.unlink()  # the mend is in the command or the data, and the command must run again
        raise
    try:
        with loader.open() as engine, open_feeder(loader, engine) as feeder:
            ranking = rank(feeder, entries, loader.model.progress)
    except CabinbenchError as error:
        next_step = f"{path} was written unranked; give it to init in the place of FILE to go on"
        raise type(error)(f"{error} ({next_step})") from error
    adopt_the_best(draft, ranking, feeder.own, card.clip)
    write_text(path, draft.text(path.parent))
    return Described(path, draft, ranking)
