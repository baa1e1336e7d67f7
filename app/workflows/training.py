"""`cabinbench train`."""

import logging
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cabinbench.attacks.budget import BudgetedAttack
from cabinbench.attacks.white_box.attacks import Fgsm, Pgd
from cabinbench.bench.streams.playlists import parse_size
from cabinbench.core.data.clip_sets import ClipEntry, with_hashes
from cabinbench.core.errors import InputError, cause_of
from cabinbench.core.extras import require
from cabinbench.core.hashes import hash_json, hash_path
from cabinbench.core.model.architectures import ARCHITECTURES
from cabinbench.core.model.description import InputFormat, ModelCard
from cabinbench.core.progress import Progress, no_progress
from cabinbench.core.secrets import keeps_secrets
from cabinbench.core.settings import validate
from cabinbench.core.specs import parse_spec
from cabinbench.device_profiles.host import describe_host
from cabinbench.models.training.recipe import Recipe
from cabinbench.models.training.splits import check_no_leak, load_for_training

if TYPE_CHECKING:
    from torch import nn

    from cabinbench.models.training.adversary import Adversary
    from cabinbench.models.training.folder import Training

_KINETICS = InputFormat(layout="NCTHW", mean=(0.45, 0.45, 0.45), std=(0.225, 0.225, 0.225))
_ADVERSARIES: dict[str, type[BudgetedAttack]] = {"fgsm": Fgsm, "pgd": Pgd}
_log = logging.getLogger(__name__)


@keeps_secrets
def train(
    data: str | Path,
    *,
    arch: str,
    out: str | Path,
    alarm: str | None = None,
    init: str | Path | None = None,
    init_key: str | None = None,
    backbone: str | None = None,
    freeze: int = 0,
    epochs: int = 200,
    batch: int = 16,
    learning_rate: float = 1e-3,
    adversarial: str | None = None,
    frames: int | None = None,
    size: str | None = None,
    seconds: float | None = None,
    fit: str = "crop",
    device: str | None = None,
    seed: int = 0,
    fps: float | None = None,
    track: int | None = None,
    skip_missing: bool = False,
    progress: Progress = no_progress,
) -> "Training":
    """Train an architecture on labelled clips, and write `out/model.yaml`. The same call goes on
    from the last whole epoch, also with more `epochs`.
    """
    numbers = {"freeze": freeze, "epochs": epochs, "batch": batch, "learning_rate": learning_rate}
    recipe = validate(
        Recipe, {"arch": arch, "backbone": backbone, "seed": seed, **numbers}, where="train"
    )
    for module in ("torch", "safetensors", "cv2"):
        require(module, "training")
    import torch

    from cabinbench.models.training.folder import WEIGHTS, Epoch, Training, TrainingFolder
    from cabinbench.models.training.sampling import Example, batches_of, read_batches
    from cabinbench.models.training.trainer import Trainer

    folder, adversary, where = TrainingFolder(Path(out)), _adversary(adversarial), _device(device)
    labels, entries = load_for_training(
        Path(data), seed=seed, fps=fps, track=track, skip_missing=skip_missing
    )
    usual = ARCHITECTURES[recipe.arch]
    width, height = parse_size(size) or (usual.side, usual.side)
    clip = {"frames": usual.frames if frames is None else frames, "height": height, "width": width}
    facts = {"name": recipe.arch, "labels": labels, "alarm": alarm}
    card = validate(
        ModelCard, facts | {"clip": clip | {"seconds": seconds, "fit": fit}}, where="train"
    )
    entries = with_hashes(entries)
    check_no_leak(entries, Path(data))

    with torch.random.fork_rng(devices=[0] if where == "cuda" else []):
        torch.manual_seed(seed)
        model, form, recipe, frozen = _start(recipe, len(labels), init, init_key)
        _check_takes(model, card, recipe.arch)
        examples = [
            Example(entry, entry.timeline(card.clip))
            for entry in progress(
                [e for e in entries if e.split in ("train", "val")], "Reading files"
            )
        ]
        learnt, held = ([e for e in examples if e.entry.split == name] for name in ("train", "val"))
        trainer = Trainer(
            model.to(where), form, learning_rate=learning_rate, frozen=frozen, adversary=adversary
        )
        origin = hash_path(Path(init)) if init and Path(init).is_file() else init and str(init)
        training = Training(
            settings=recipe.model_dump(exclude={"epochs"})
            | {
                "clip": card.clip.model_dump(),
                "init": origin,
                "init_key": init_key,
                "fps": fps,
                "track": track,
                "data": _data_hash(entries),
            }
            | {"adversarial": adversary and asdict(adversary)},
            kept_by="accuracy" if adversary else "loss",
            clips=Counter(entry.split for entry in entries),
            device=torch.cuda.get_device_name() if where == "cuda" else describe_host().cpu_name,
        )
        folder.resume(training, trainer)
        for number in range(len(training.epochs) + 1, epochs + 1):
            # Seeded by the epoch alone, so that a training that was stopped ends the same.
            torch.manual_seed(int(hash_json([seed, number])[:15], 16))
            turn = [seed, number]
            shown = progress(batches_of(learnt, batch, turn), f"Epoch {number} of {epochs}")
            on_train = trainer.learn(read_batches(shown, card.clip, turn))
            on_val = trainer.validate(read_batches(iter(batches_of(held, batch)), card.clip))
            training.epochs.append(Epoch(number=number, train=on_train, val=on_val))
            folder.keep(training, trainer)
            _log.info(
                "epoch %d of %d: loss %.3f; on val, loss %.3f and accuracy %.0f%%",
                number,
                epochs,
                on_train.loss,
                on_val.loss,
                100 * on_val.accuracy,
            )
    source = {"architecture": recipe.arch, "backbone": recipe.backbone, "weights": WEIGHTS}
    description: dict[str, Any] = card.model_dump(mode="json", exclude_none=True)
    description["input"] = form.model_dump(mode="json")
    description["source"] = {key: value for key, value in source.items() if value}
    folder.finish(training, description, entries)
    return training


def _start(
    recipe: Recipe, classes: int, init: str | Path | None, init_key: str | None
) -> tuple["nn.Module", InputFormat, Recipe, list["nn.Module"]]:
    """The model, what it takes, the recipe with its backbone filled in, and the frozen stages."""
    from cabinbench.models.architectures import (
        build_architecture,
        classifier_of,
        imagenet,
        stages_of,
    )
    from cabinbench.models.weights import load_weights

    if recipe.backbone and recipe.arch != "lrcn":
        raise InputError("--backbone goes with lrcn only")
    if recipe.freeze and not init:
        raise InputError("--freeze would keep random weights; add --init")
    if init and not Path(init).is_file() and not str(init).startswith("timm/"):
        raise InputError(f"--init {init}: no such file; a model on the hub starts with timm/")
    if init_key is not None and not (init and Path(init).is_file()):
        raise InputError("--init-key needs --init with a checkpoint file")
    image = imagenet.download(str(init)) if init and not Path(init).is_file() else None
    if image and recipe.arch == "lrcn":
        if recipe.backbone not in (None, image.backbone):
            raise InputError(f"--init {init} is a {image.backbone}; leave out --backbone")
        recipe = recipe.model_copy(update={"backbone": image.backbone})
    model, form = build_architecture(recipe.arch, classes, recipe.backbone), _KINETICS
    if image:
        imagenet.start_from(image, model, recipe.arch)
        form = InputFormat(layout="NCTHW", mean=image.mean, std=image.std)
    elif init:
        classifier = classifier_of(model)
        load_weights(
            model, Path(init), key=init_key, key_option="--init-key", except_for=classifier
        )
    stages = stages_of(model)
    if recipe.freeze > len(stages):
        raise InputError(
            f"--freeze {recipe.freeze}: {recipe.arch} has only {len(stages)} to freeze"
        )
    return model, form, recipe, stages[: recipe.freeze]


def _check_takes(model: "nn.Module", card: ModelCard, name: str) -> None:
    import torch

    frames, height, width, _ = card.clip.dims
    try:
        with torch.no_grad():
            model.eval()(torch.zeros(1, 3, frames, height, width))
    except (RuntimeError, AssertionError) as error:
        raise InputError(
            f"{name} can't take {frames} frames of {width}x{height}: {cause_of(error, 150)}"
        ) from None


def _adversary(spec: str | None) -> "Adversary | None":
    from cabinbench.models.training.adversary import Adversary

    if spec is None:
        return None
    attack = parse_spec(spec, _ADVERSARIES)
    if others := attack.model_fields_set - {"eps", "steps"}:
        raise InputError(f"--adversarial takes one eps, and steps for pgd; not '{min(others)}'")
    steps, clean_share = (attack.steps, 0) if isinstance(attack, Pgd) else (1, 0.5)
    return Adversary(attack.levels, steps, clean_share)


def _device(name: str | None) -> str:
    import torch

    from cabinbench.models.torch_backend import check_torch_cuda

    if name not in (None, "cpu", "cuda"):
        raise InputError(f"--device must be cpu or cuda, not '{name}'")
    if name == "cuda":
        check_torch_cuda("--device cpu")
    return name or ("cuda" if torch.cuda.is_available() else "cpu")


def _data_hash(entries: list[ClipEntry]) -> str:
    return hash_json(
        {entry.id: [entry.label_name, entry.split, entry.file_hash] for entry in entries}
    )
