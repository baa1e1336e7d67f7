"""The table of attacks."""

from pathlib import Path

from cabinbench.attacks.base import Attack
from cabinbench.attacks.bsc.attack import Bsc, Patch
from cabinbench.attacks.cabin import CABIN_CONDITIONS
from cabinbench.attacks.erasing import Erase
from cabinbench.attacks.noise import Noise
from cabinbench.attacks.square import Square
from cabinbench.attacks.white_box.attacks import Apgd, CarliniWagner, Fgsm, Pgd
from cabinbench.core.errors import InputError
from cabinbench.core.model.description import ModelCard
from cabinbench.core.specs import parse_spec

ATTACKS: dict[str, type[Attack]] = {
    "noise": Noise,
    "fgsm": Fgsm,
    "pgd": Pgd,
    "apgd": Apgd,
    "cw": CarliniWagner,
    "erase": Erase,
    "square": Square,
    "bsc": Bsc,
    "patch": Patch,
    **CABIN_CONDITIONS,
}


def parse_attack(spec: str) -> Attack:
    return parse_spec(spec, ATTACKS)


def prepare_attack(spec: str, card: ModelCard, *, for_reuse: bool, folder: Path = Path()) -> Attack:
    """Checked against the model. Files that it names are looked for from `folder`."""
    attack = parse_attack(spec)
    try:
        return attack.with_files_from(folder).prepared(card, for_reuse=for_reuse)
    except InputError as error:
        raise InputError(f"attack {spec}: {error}") from None
