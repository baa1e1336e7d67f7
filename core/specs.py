"""Reading a SPEC such as `pgd:eps=8,steps=20`."""

import re
from collections.abc import Mapping

from cabinbench.core.errors import InputError, suggest
from cabinbench.core.settings import Model, validate

# Only a comma before the next key ends a value, so a comment's text may hold commas.
_BEFORE_NEXT_KEY = re.compile(r",(?=\s*[\w-]+\s*=)")


def class_named(spec: str, table: Mapping[str, type[Model]], what: str = "attack") -> type[Model]:
    name = spec.partition(":")[0].strip()
    key = name.lower().replace("_", "-")
    if key not in table:
        raise InputError(f"unknown {what} '{name}'; {suggest(name, table)}")
    return table[key]


def parse_spec(spec: str, table: Mapping[str, type[Model]], what: str = "attack") -> Model:
    where = f"{what} {spec}"
    settings = parse_settings(spec.partition(":")[2], where)
    return validate(class_named(spec, table, what), settings, where=where)


def parse_settings(listed: str, where: str) -> dict[str, str]:
    """The `key=value,...` of a SPEC. `where` starts any error."""
    settings: dict[str, str] = {}
    for item in _BEFORE_NEXT_KEY.split(listed) if listed.strip() else []:
        key, _, value = (part.strip() for part in item.partition("="))
        key = key.lower().replace("-", "_")
        if not key or not value:
            raise InputError(f"{where}: write each setting as key=value, not '{item}'")
        if key in settings:
            raise InputError(f"{where}: '{key}' is given twice")
        settings[key] = value
    return settings
