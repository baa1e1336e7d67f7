"""`cabinbench train`."""

from pathlib import Path
from typing import TYPE_CHECKING

from typing_extensions import Unpack

from cabinbench.attacks.specs import parse_attack
from cabinbench.attacks.white_box.descent import Apgd, Fgsm, Pgd
from cabinbench.core.errors import InputError
from cabinbench.core.extras import require
from cabinbench.core.settings import validate
from cabinbench.core.specs import parse_size
from cabinbench.models.training.settings import Hyperparameters, TrainOptions
from cabinbench.workflows.options import workflow

if TYPE_CHECKING:
    from cabinbench.models.training.adversary import Adversary
    from cabinbench.models.training.folder import Training


@workflow
def train(
    data: str | Path, *, arch: str, out: str | Path, **options: Unpack[TrainOptions]
) -> "Training":
    """Train an architecture on labelled clips, and write `out/model.yaml`.

    Calling it again resumes from the last whole epoch, also with more `epochs`.
    """
    given = {key: value for key, value in options.items() if key in Hyperparameters.model_fields}
    settings = validate(Hyperparameters, {"arch": arch, **given}, where="train")
    for module in ("torch", "safetensors", "cv2"):
        require(module, "training")
    from cabinbench.models.training.job import TrainingJob

    size, adversary = parse_size(options.get("size")), _adversary(options.get("adversarial"))
    return TrainingJob(Path(data), settings, options, size, adversary).run(Path(out))


def _adversary(spec: str | None) -> "Adversary | None":
    """Read `--adversarial` as `--attack` is read. Training uses nothing else from `attacks`."""
    from cabinbench.models.training.adversary import Adversary

    if spec is None:
        return None
    attack = parse_attack(spec)
    if not isinstance(attack, Fgsm | Pgd) or isinstance(attack, Apgd):
        raise InputError(f"--adversarial {spec}: use one of: fgsm, pgd")
    if others := attack.model_fields_set - {"eps", "steps"}:
        raise InputError(f"--adversarial takes one eps, and steps for pgd; not '{min(others)}'")
    steps, clean_share = (attack.steps, 0) if isinstance(attack, Pgd) else (1, 0.5)
    return Adversary(attack.levels, steps, clean_share)
