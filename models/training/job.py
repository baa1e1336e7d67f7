"""A whole training, from a set of clips to a folder that holds a model."""

import logging
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from cabinbench.core.data.clip_sets import ClipEntry
from cabinbench.core.errors import InputError, cause_of
from cabinbench.core.hashes import hash_json, hash_path
from cabinbench.core.model.architectures import ARCHITECTURES
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.model.description import ModelCard
from cabinbench.core.progress import no_progress
from cabinbench.core.settings import validate
from cabinbench.models.network import name_of_device
from cabinbench.models.torch_backend import check_torch_cuda
from cabinbench.models.training.adversary import Adversary
from cabinbench.models.training.folder import WEIGHTS, Epoch, Training, TrainingFolder
from cabinbench.models.training.initial import initial_model
from cabinbench.models.training.sampling import TrainingVideo, batches_of, read_batches
from cabinbench.models.training.settings import Hyperparameters, TrainOptions
from cabinbench.models.training.splits import load_for_training
from cabinbench.models.training.trainer import Trainer

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingJob:
    data: Path
    settings: Hyperparameters
    options: TrainOptions
    size: tuple[int, int] | None
    """The clip's width and height. None takes the architecture's usual size."""
    adversary: Adversary | None

    def run(self, out: Path) -> Training:
        """Train in the folder `out`, after any epochs that it holds already."""
        settings, options = self.settings, self.options
        folder, device = TrainingFolder(out), _choose_device(options.get("device"))
        labels, entries = load_for_training(self.data, options, seed=settings.seed)
        card = self._card(labels)
        with torch.random.fork_rng(devices=[0] if device.type == "cuda" else []):
            torch.manual_seed(settings.seed)
            model = initial_model(
                settings, len(labels), options.get("init"), options.get("init_key")
            )
            _check_takes(model.module, card)
            trainer = Trainer(
                model.module.to(device),
                model.form,
                learning_rate=settings.learning_rate,
                frozen=model.frozen,
                adversary=self.adversary,
            )
            training = Training(
                settings=self._stored_settings(card, model.backbone, entries),
                kept_by="accuracy" if self.adversary else "loss",
                clips=Counter(entry.split for entry in entries),
                device=name_of_device(device),
            )
            self._run_epochs(training, trainer, folder, entries, card.clip)
        source = {"architecture": settings.arch, "backbone": model.backbone, "weights": WEIGHTS}
        description = card.model_dump(mode="json", exclude_none=True)
        description["input"] = model.form.model_dump(mode="json")
        description["source"] = {key: value for key, value in source.items() if value}
        folder.write_model(training, description, entries)
        return training

    def _card(self, labels: tuple[str, ...]) -> ModelCard:
        frames, side = ARCHITECTURES[self.settings.arch]
        width, height = self.size or (side, side)
        clip: dict[str, object] = {"frames": frames, "height": height, "width": width}
        for key in ("frames", "seconds", "fit"):
            if self.options.get(key) is not None:
                clip[key] = self.options.get(key)
        keys = {"name": self.settings.arch, "labels": labels, "alarm": self.options.get("alarm")}
        return validate(ModelCard, {**keys, "clip": clip}, where="train")

    def _stored_settings(
        self, card: ModelCard, backbone: str | None, entries: list[ClipEntry]
    ) -> dict[str, Any]:
        """Everything that must stay the same for a training to be resumed."""
        init = self.options.get("init")
        return self.settings.model_dump(exclude={"epochs"}) | {
            "backbone": backbone,
            "clip": card.clip.model_dump(),
            "init": hash_path(Path(init)) if init and Path(init).is_file() else init and str(init),
            **{key: self.options.get(key) for key in ("init_key", "fps", "track")},
            "data": hash_json({e.id: [e.label_name, e.split, e.file_hash] for e in entries}),
            "adversarial": self.adversary and asdict(self.adversary),
        }

    def _run_epochs(
        self,
        training: Training,
        trainer: Trainer,
        folder: TrainingFolder,
        entries: list[ClipEntry],
        shape: ClipShape,
    ) -> None:
        progress, settings = self.options.get("progress", no_progress), self.settings
        videos: dict[str, list[TrainingVideo]] = {"train": [], "val": []}
        for entry in progress([e for e in entries if e.split in videos], "Reading files"):
            videos[entry.split].append(TrainingVideo(entry, entry.timeline(shape)))
        folder.resume(training, trainer)
        for number in range(len(training.epochs) + 1, settings.epochs + 1):
            # Each epoch has its own seed, so that a resumed training ends as an unbroken one does.
            seed, title = [settings.seed, number], f"Epoch {number} of {settings.epochs}"
            torch.manual_seed(int(hash_json(seed)[:15], 16))
            batches = progress(batches_of(videos["train"], settings.batch, seed), title)
            train = trainer.run_epoch(read_batches(batches, shape, seed), learn=True)
            val = trainer.run_epoch(read_batches(batches_of(videos["val"], settings.batch), shape))
            training.epochs.append(Epoch(number=number, train=train, val=val))
            folder.save_checkpoint(training, trainer)
            on_val = f"loss {val.loss:.3f} and accuracy {val.accuracy:.0%}"
            _log.info("%s: loss %.3f; on val, %s", title.lower(), train.loss, on_val)


def _check_takes(module: torch.nn.Module, card: ModelCard) -> None:
    frames, height, width, _ = card.clip.dims
    try:
        with torch.no_grad():
            module.eval()(torch.zeros(1, 3, frames, height, width))
    except (RuntimeError, AssertionError) as error:
        raise InputError(
            f"{card.name} can't take {frames} frames of {width}x{height}: {cause_of(error, 150)}"
        ) from None


def _choose_device(name: str | None) -> torch.device:
    if name not in (None, "cpu", "cuda"):
        raise InputError(f"--device must be cpu or cuda, not '{name}'")
    if name == "cuda":
        check_torch_cuda("--device cpu")
    return torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
