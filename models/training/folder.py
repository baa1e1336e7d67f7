"""The folder that `train` writes: enough to go on after a stop, and a model to evaluate."""

import csv
import io
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import torch
import yaml
from pydantic import BaseModel
from torch import Tensor

from cabinbench.core.data.clip_sets import ClipEntry
from cabinbench.core.errors import InputError, cause_of
from cabinbench.core.model.decision import NO_LABEL
from cabinbench.core.reading import read_stored
from cabinbench.core.settings import optional_key
from cabinbench.core.writing import check_free, whole_file, write_text
from cabinbench.models.training.trainer import EpochScore, Trainer

FORMAT = 1
RECORD, CHECKPOINT, WEIGHTS = "training.json", "checkpoint.pt", "weights.safetensors"
_log = logging.getLogger(__name__)


class Epoch(BaseModel):
    number: int
    train: EpochScore
    val: EpochScore


class HeldOutScore(BaseModel):
    """How one model does on the test split, clean or under one attack."""

    condition: str
    alarm: str | None = None
    """For a model with several alarms, the one that is judged."""
    correct: int
    clips: int
    interval: tuple[float, float] | None
    """Of the accuracy, at 95%."""
    missed_alarms: tuple[int, int] | None
    """How many, and of how many clips. So is `false_alarms`."""
    false_alarms: tuple[int, int] | None


class HeldOutTest(BaseModel):
    """Two models on clips that training neither learnt from nor chose its epoch by."""

    before: list[HeldOutScore]
    """The model that it started from, or else the architecture as it trains with no attack."""
    after: list[HeldOutScore]
    cautions: list[str]


class Training(BaseModel):
    """What `train` returns, and stores as `training.json`."""

    format: int = FORMAT
    settings: dict[str, Any]
    """A training is resumed only if these are the same."""
    clips: dict[str, int]
    """How many each split has."""
    device: str
    kept_by: Literal["loss", "accuracy"] = "loss"
    """What chooses the best epoch. Under attack, the loss rises with confidence even while
    accuracy improves."""
    epochs: list[Epoch] = []
    test: HeldOutTest | None = optional_key("what the training gained and cost")

    @property
    def best(self) -> Epoch:
        by_accuracy = self.kept_by == "accuracy"
        return min(self.epochs, key=lambda e: (-e.val.accuracy * by_accuracy, e.val.loss))


class TrainingFolder:
    def __init__(self, path: Path) -> None:
        check_free(path, marker=RECORD, what="cabinbench training")
        self.path = path
        self._best: dict[str, Tensor] = {}

    def resume(self, training: Training, trainer: Trainer) -> None:
        """Bring the record and the trainer up to the last whole epoch that the folder holds."""
        if (self.path / RECORD).is_file():
            earlier = read_stored(self.path / RECORD, Training, newest_format=FORMAT)
            changed = [k for k, v in training.settings.items() if earlier.settings.get(k) != v]
            has_begun = earlier.epochs or (self.path / CHECKPOINT).exists()
            if changed and has_begun:
                raise InputError(
                    f"{self.path} holds another training (different {' and '.join(changed)}); "
                    "give --out a new folder"
                )
            if has_begun:
                training.kept_by = earlier.kept_by
                self._load(training, trainer)
        self.write_record(training)

    def write_record(self, training: Training) -> None:
        write_text(self.path / RECORD, training.model_dump_json(indent=2) + "\n")

    def save_checkpoint(self, training: Training, trainer: Trainer) -> None:
        """The checkpoint holds everything, so a stop between two files loses nothing."""
        weights = trainer.module.state_dict()
        if training.best is training.epochs[-1]:
            self._best = {key: tensor.cpu().clone().contiguous() for key, tensor in weights.items()}
        state = {
            "weights": weights,
            "optimiser": trainer.optimiser.state_dict(),
            "best": self._best,
            "memory": trainer.memory,
        }
        with whole_file(self.path / CHECKPOINT) as draft, draft.open("wb") as file:
            torch.save(state | {"epochs": [epoch.model_dump() for epoch in training.epochs]}, file)
        self.write_record(training)

    def write_model(
        self, training: Training, description: str, entries: Sequence[ClipEntry], *, alarm: bool
    ) -> None:
        """Write the best weights and the curves. A `model.yaml` or `clips.csv` that is there
        already is kept, since the user may have edited it. `alarm` says that `--alarm` was given.
        """
        from safetensors.torch import save

        with whole_file(self.path / WEIGHTS) as draft:
            draft.write_bytes(save(self._best))  # its own writer lets only the owner read the file
        with whole_file(self.path / "curves.png") as draft:
            _plot(training, draft)
        model, clip_list = self.path / "model.yaml", self.path / "clips.csv"
        if not model.exists():
            write_text(model, description)
        elif alarm and model.read_bytes() != description.encode():
            _log.warning("%s is kept as it is, and so --alarm doesn't change it", model)
        if not clip_list.exists():
            write_clip_list(clip_list, entries)

    def _load(self, training: Training, trainer: Trainer) -> None:
        try:
            state = torch.load(self.path / CHECKPOINT, map_location="cpu", weights_only=True)
            trainer.module.load_state_dict(state["weights"])
            trainer.optimiser.load_state_dict(state["optimiser"])
            trainer.memory = state.get("memory", {})
            self._best, training.epochs = state["best"], [Epoch(**e) for e in state["epochs"]]
        except Exception as error:  # a damaged file raises nearly anything
            raise InputError(
                f"{self.path / CHECKPOINT} can't be read ({cause_of(error, 100)}); "
                "give --out a new folder"
            ) from None


def as_yaml(description: dict[str, Any], dumper: type[yaml.SafeDumper] = yaml.SafeDumper) -> str:
    style: dict[str, Any] = {"sort_keys": False, "default_flow_style": None, "allow_unicode": True}
    return str(yaml.dump(description, Dumper=dumper, **style))


def write_clip_list(file: Path, entries: Sequence[ClipEntry]) -> None:
    text, rows = io.StringIO(), [("path", "label", "split", "group", "start", "end")]
    for entry in entries:
        path = os.path.relpath(entry.file.resolve(), file.parent.resolve())
        # The prefix keeps a spreadsheet from reading a group's name as a formula.
        group, times = f"g:{entry.group}", entry.excerpt or (None, None)
        start, end = ("" if time is None else f"{float(time):f}" for time in times)
        rows.append((path, ";".join(entry.labels) or NO_LABEL, entry.split, group, start, end))
    csv.writer(text, lineterminator="\n").writerows(rows)
    write_text(file, text.getvalue())


def _plot(training: Training, path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure, numbers = Figure((9, 3.4), layout="constrained"), [e.number for e in training.epochs]
    for axes, measure in zip(figure.subplots(1, 2), ("loss", "accuracy"), strict=True):
        for split in ("train", "val"):
            values = [getattr(getattr(epoch, split), measure) for epoch in training.epochs]
            axes.plot(numbers, values, marker=".", label=split)
        axes.axvline(training.best.number, color="grey", linestyle=":", label="kept")
        axes.set(xlabel="epoch", ylabel=measure)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend()
    figure.savefig(path, format="png", dpi=110)
