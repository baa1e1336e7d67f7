"""From a SPEC, such as `pgd:eps=8` or `fog.py:fog:density=0.5`, to an attack or a defence."""

import re
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from cabinbench.attacks import user_defined
from cabinbench.attacks.base import Attack
from cabinbench.attacks.defences.base import Defence
from cabinbench.core.errors import InputError
from cabinbench.core.model.description import ModelCard
from cabinbench.core.reading import local_path
from cabinbench.core.registry import Kind, look_up
from cabinbench.core.settings import validate
from cabinbench.core.specs import parse_settings

Spec = str | Attack | Callable[..., Any]
"""In Python, a function, a class or an instance of one can stand for its own SPEC."""

# Importing these registers our own attacks, conditions and defences.
for _module in (
    *("noise", "white_box.descent", "white_box.carlini_wagner", "erasing", "square", "bsc.attack"),
    *("cabin.light", "cabin.camera", "cabin.link"),
    *("defences.smoothing", "defences.compression", "defences.text_removal"),
):
    import_module(f"cabinbench.attacks.{_module}")

_IN_A_FILE = re.compile(r"([^=]+?\.py)\s*(?::\s*(\w*)\s*(?::(.*))?)?", re.DOTALL)


def name_of(spec: Spec) -> str:
    return spec if isinstance(spec, str) else user_defined.name_of_code(spec)


def look_up_attack(name: str) -> Any:
    return look_up(name, "attack", "condition")


def parse_attack(spec: Spec, folder: Path = Path()) -> Attack:
    """A file that the SPEC names is looked for from `folder`."""
    attack: Attack = _parse(spec, ("attack", "condition"), folder)
    return attack


def parse_defence(spec: Spec, folder: Path = Path()) -> Defence:
    defence: Defence = _parse(spec, ("defence",), folder)
    return defence


def names_a_file(spec: str) -> bool:
    """Whether parsing it would run a Python file."""
    return bool(_IN_A_FILE.fullmatch(spec.strip()))


def prepare_attack(
    spec: Spec, card: ModelCard, *, for_reuse: bool, folder: Path = Path()
) -> Attack:
    """The attack, checked against the model and with its defaults filled in."""
    attack = parse_attack(spec, folder)
    try:
        return attack.with_files_from(folder).prepared(card, for_reuse=for_reuse)
    except InputError as error:
        raise InputError(f"attack {name_of(spec)}: {error}") from None


def _parse(spec: Spec, kinds: tuple[Kind, ...], folder: Path) -> Any:
    where, code = f"{kinds[0]} {name_of(spec)}", None
    if not isinstance(spec, str):
        found, listed = spec, ""
    elif in_file := _IN_A_FILE.fullmatch(spec.strip()):
        file, name, listed = in_file.groups("")
        if not name:
            raise InputError(f"{where}: name the function too, as in {file}:FUNCTION")
        found, code = user_defined.load_file(local_path(folder, file), name, where)
    elif re.match(r"[^=]+\.py\s*:", spec):
        raise InputError(f"{where}: write it as FILE.py:NAME, then a colon before any settings")
    else:
        name, _, listed = spec.partition(":")
        found = look_up(name.strip(), *kinds)
    settings = parse_settings(listed, where)
    if code is None and getattr(found, "__module__", "").startswith("cabinbench."):
        return validate(found, settings, where=where) if isinstance(found, type) else found
    make = user_defined.make_defence if "defence" in kinds else user_defined.make_attack
    return make(found, code or user_defined.identify(found), settings, where)
