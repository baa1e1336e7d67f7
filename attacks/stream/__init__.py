"""Attacks that work on a stream, at any size and whatever the window's alignment."""

from cabinbench.attacks.stream import comments, pattern_attacks  # noqa: F401 (they register ours)
from cabinbench.attacks.stream.base import StreamAttack
from cabinbench.core.errors import InputError
from cabinbench.core.registry import look_up
from cabinbench.core.settings import validate
from cabinbench.core.specs import parse_settings


def parse_stream_attack(spec: str) -> StreamAttack:
    name, _, settings = spec.partition(":")
    found, where = look_up(name.strip(), "stream attack"), f"attack {spec}"
    if not (isinstance(found, type) and issubclass(found, StreamAttack)):
        raise InputError(f"{where}: a stream attack must be a subclass of StreamAttack")
    return validate(found, parse_settings(settings, where), where=where)
