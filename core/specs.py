"""Reading values that users type: a SPEC such as `pgd:eps=8,steps=20`, and a size."""

import re

from cabinbench.core.errors import InputError

# Only a comma before the next key ends a value, so a comment's text may hold commas.
_BEFORE_NEXT_KEY = re.compile(r",(?=\s*[\w-]+\s*=)")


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


def parse_size(text: str | None) -> tuple[int, int] | None:
    match = re.fullmatch(r"(\d{1,4})x(\d{1,4})", (text or "").strip().lower())
    if text is not None and not (match and all(2 <= int(side) <= 8192 for side in match.groups())):
        raise InputError(f"--size {text}: give WIDTHxHEIGHT up to 8192, such as 1280x720")
    return match and (int(match[1]), int(match[2]))
