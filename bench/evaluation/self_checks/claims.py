"""What must hold if a white-box figure is to be believed (Carlini et al., 2019)."""

from dataclasses import dataclass

CLAIMS = {
    "gradients": "The gradients are usable",
    "repeats": "Repeated runs agree",
    "budget": "Success doesn't fall as eps grows",
    "one_step": "Many steps are at least as strong as FGSM",
    "noise": "FGSM is stronger than noise",
    "one_frame": "The whole clip is at least as strong as one frame",
    "black_box": "White-box is at least as strong as black-box",
    "settled": "The loss had stopped moving",
    "transfer": "PyTorch and the engine agree on the attacked clips",
}


@dataclass(frozen=True)
class Evidence:
    check: str
    """A key of `CLAIMS`."""
    against: bool
    detail: str
