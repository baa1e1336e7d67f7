"""Values of `model.yaml` as a user would type them."""

from collections.abc import Iterable, Mapping

import yaml


def as_yaml(value: object) -> str:
    """On one line. Three equal numbers, as in a `mean`, are written as one."""
    if isinstance(value, tuple) and value == value[:1] * 3 and isinstance(value[0], float):
        value = int(value[0]) if value[0].is_integer() else value[0]
    plain = list(value) if isinstance(value, tuple) else value
    text = yaml.safe_dump([plain], default_flow_style=True, allow_unicode=True, width=1 << 30)
    return text.strip()[1:-1]


def as_edits(changes: Mapping[str, object]) -> str:
    """Such as "remove clip.seconds and write 'clip.stride: 4'". None removes a key."""
    removed = listed(key for key, value in changes.items() if value is None)
    written = listed(
        f"'{key}: {as_yaml(value)}'" for key, value in changes.items() if value is not None
    )
    return listed(filter(None, [removed and f"remove {removed}", written and f"write {written}"]))


def listed(words: Iterable[str], last: str = "and") -> str:
    """Such as "a, b and c"."""
    *others, final = list(words) or [""]
    return f"{', '.join(others)} {last} {final}" if others else final
