"""A whole training, from a set of clips to a folder that holds a model."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from cabinbench.core.cleanup import scratch_folder
from cabinbench.core.data.clip_sets import ClipEntry
from cabinbench.core.errors import InputError
from cabinbench.core.hashes import hash_json
from cabinbench.core.model.description import ModelCard
from cabinbench.core.progress import no_progress
from cabinbench.models.network import name_of_device
from cabinbench.models.torch_backend import check_torch_cuda
from cabinbench.models.training.adversary import Adversary
from cabinbench.models.training.fine_tuning import start_from_model
from cabinbench.models.training.folder import (
    Epoch,
    HeldOutTest,
    Training,
    TrainingFolder,
    write_clip_list,
)
from cabinbench.models.training.initial import StartingPoint, start_from_architecture
from cabinbench.models.training.sampling import (
    TrainingVideo,
    batches_of,
    read_batches,
    without_excess,
)
from cabinbench.models.training.settings import Hyperparameters, TrainOptions
from cabinbench.models.training.trainer import Trainer

UNATTACKED = "without-attack"
"""The folder of an architecture's plain training, which shows what the attack added."""
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingJob:
    data: Path
    settings: Hyperparameters
    options: TrainOptions
    original: Path | None
    """The `model.yaml` to fine-tune, if the settings name no architecture."""
    adversaries_for: Callable[[ModelCard], Sequence[Adversary]]
    compare: Callable[[Path, Path, Path], HeldOutTest]
    """Takes the models from before and after, and a list of the test clips."""

    def run(self, out: Path) -> Training:
        """Train in the folder `out`, after any epochs that it holds already. Then test."""
        folder = TrainingFolder(out)
        training, entries = self._train(folder)
        tests = [entry for entry in entries if entry.split == "test"]
        if tests and (self.original or training.settings["adversarial"]):
            before = self.original or self._train_without_attack(out / UNATTACKED)
            with scratch_folder() as scratch:  # the folder's own list may have been edited
                write_clip_list(scratch / "test.csv", tests)
                training.test = self.compare(before, out / "model.yaml", scratch / "test.csv")
            folder.write_record(training)
        return training

    def _train_without_attack(self, out: Path) -> Path:
        _log.info("training again with no attack, to show what the attack adds")
        replace(self, adversaries_for=lambda _: ()).run(out)
        return out / "model.yaml"

    def _train(self, folder: TrainingFolder) -> tuple[Training, list[ClipEntry]]:
        device = choose_device(self.options.get("device"))
        with torch.random.fork_rng(devices=[0] if device.type == "cuda" else []):
            torch.manual_seed(self.settings.seed)
            start = self._start(folder.path)
            adversaries = self.adversaries_for(start.model.card)
            start.model.on_clips.to(device)
            trainer = Trainer(
                start.model, learning_rate=self.settings.learning_rate, adversaries=adversaries
            )
            training = Training(
                settings=self._stored_settings(start, adversaries),
                kept_by="accuracy" if adversaries else "loss",
                clips=Counter(entry.split for entry in start.entries),
                device=name_of_device(device),
            )
            self._run_epochs(training, trainer, folder, start)
        has_alarm = bool(self.options.get("alarm"))
        folder.write_model(training, start.description, start.entries, alarm=has_alarm)
        return training, start.entries

    def _start(self, out: Path) -> StartingPoint:
        if self.original:
            return start_from_model(self.original, self.data, out, self.settings, self.options)
        assert self.settings.arch
        return start_from_architecture(self.settings.arch, self.data, self.settings, self.options)

    def _stored_settings(
        self, start: StartingPoint, adversaries: Sequence[Adversary]
    ) -> dict[str, Any]:
        """Everything that must stay the same for a training to be resumed."""
        clips = {e.id: [";".join(e.labels), e.split, e.file_hash] for e in start.entries}
        attacks = [adversary.settings for adversary in adversaries]
        return {
            **self.settings.model_dump(exclude={"epochs"}),
            **start.settings,
            **{key: self.options.get(key) for key in ("fps", "track")},
            "data": hash_json(clips),
            "adversarial": attacks[0] if len(attacks) == 1 else attacks or None,
        }

    def _run_epochs(
        self, training: Training, trainer: Trainer, folder: TrainingFolder, start: StartingPoint
    ) -> None:
        progress, settings = self.options.get("progress", no_progress), self.settings
        shape, is_users = start.model.card.clip, start.model.is_users
        videos: dict[str, list[TrainingVideo]] = {"train": [], "val": []}
        for entry in progress([e for e in start.entries if e.split in videos], "Reading files"):
            videos[entry.split].append(TrainingVideo(entry, entry.timeline(shape)))
        folder.resume(training, trainer)

        def batches(split: str, seed: object = None) -> list[list[TrainingVideo]]:
            taken = without_excess(videos[split], seed) if is_users else videos[split]
            return batches_of(taken, settings.batch, seed)

        for number in range(len(training.epochs) + 1, settings.epochs + 1):
            # Each epoch has its own seed, so that a resumed training ends as an unbroken one does.
            seed, title = [settings.seed, number], f"Epoch {number} of {settings.epochs}"
            torch.manual_seed(int(hash_json(seed)[:15], 16))
            # The user's labels may depend on the side, as a driver's and a passenger's do.
            clips = read_batches(
                progress(batches("train", seed), title), shape, seed, flip=not is_users
            )
            train = trainer.run_epoch(clips, learn=True)
            val = trainer.run_epoch(read_batches(batches("val"), shape))
            training.epochs.append(Epoch(number=number, train=train, val=val))
            folder.save_checkpoint(training, trainer)
            on_val = f"loss {val.loss:.3f} and accuracy {val.accuracy:.0%}"
            _log.info("%s: loss %.3f; on val, %s", title.lower(), train.loss, on_val)


def choose_device(name: str | None) -> torch.device:
    if name not in (None, "cpu", "cuda"):
        raise InputError(f"--device must be cpu or cuda, not '{name}'")
    if name == "cuda":
        check_torch_cuda("--device cpu")
    return torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
