"""A `model.yaml` in the making, which knows where each of its values came from."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from cabinbench.core.model.source_section import Factory
from cabinbench.core.model.yaml_text import as_yaml
from cabinbench.core.text import safe_text

Origin = Literal["read", "ranked", "guessed", "fill in", "optional"]

_HEADER = """\
# Written by `cabinbench init` from {file}. Each value says where it came from:
#   read     from that file
#   ranked   clearly the best on the clips
#   guessed  may be wrong: check it against your training code
#   fill in  unknown: no command takes this file until you write it
"""
_ORDER = [
    *("name", "labels", "alarm", "threshold"),
    *(f"clip.{key}" for key in ("frames", "height", "width", "seconds", "stride", "fit")),
    *(f"input.{key}" for key in ("layout", "pathways", "channels", "mean", "std")),
    *(f"source.{key}" for key in ("architecture", "factory", "onnx", "engine", "weights")),
]
_SECTIONS = ("", "clip", "input", "state", "source")
_COMMENTS_FROM = 34


class Entry(NamedTuple):
    value: object
    """An `optional` key is written as a comment, with this as an example."""
    origin: Origin
    note: str = ""


@dataclass
class Draft:
    """Its keys are such as `clip.frames`."""

    file: Path
    entries: dict[str, Entry] = field(default_factory=dict)
    class_counts: tuple[int, ...] = ()
    """How many classes the model may have, the likeliest first. It is empty if that is unknown."""

    @property
    def is_users(self) -> bool:
        """Whether it is a copy of a `model.yaml`."""
        return self.file.suffix.lower() in (".yaml", ".yml")

    def put(self, key: str, value: object, origin: Origin, note: str = "") -> None:
        self.entries[key] = Entry(value, origin, note)

    def default(self, key: str, value: object, origin: Origin, note: str = "") -> None:
        self.entries.setdefault(key, Entry(value, origin, note))

    def value(self, key: str) -> object:
        """None if the key isn't set."""
        entry = self.entries.get(key)
        return entry.value if entry and entry.origin != "optional" else None

    def keys_that_are(self, origin: Origin) -> list[str]:
        return [key for key in self._sorted() if self.entries[key].origin == origin]

    def text(self, folder: Path) -> str:
        """The file, with its paths relative to `folder`."""
        header = _HEADER.format(file=safe_text(self.file.name))
        return "\n".join([header, *self._lines(folder), ""])

    def _sorted(self) -> list[str]:
        def place(key: str) -> tuple[int, int]:
            own = _ORDER.index(key) if key in _ORDER else len(_ORDER)
            return _SECTIONS.index(key.rpartition(".")[0]), own

        return sorted(self.entries, key=place)

    def _lines(self, folder: Path) -> Iterator[str]:
        current = ""
        for key in self._sorted():
            (value, origin, note), (section, _, name) = self.entries[key], key.rpartition(".")
            if section != current:
                current = section
                yield f"\n{section}:"
            start = "  " * bool(section) + "# " * (origin == "optional")
            line = f"{start}{name}: {'' if value is None else as_yaml(_plain(value, folder))}"
            comment = ": ".join(filter(None, [origin, safe_text(note)]))
            yield f"{line:<{_COMMENTS_FROM}}  # {comment}"


def _plain(value: object, folder: Path) -> object:
    if isinstance(value, Factory):
        return f"{_plain(value.file, folder)}:{value.function}"
    if isinstance(value, Path):
        # A link in the last place stays, since a hub's cache names the real file by its hash.
        return Path(
            os.path.relpath(value.parent.resolve() / value.name, folder.resolve())
        ).as_posix()
    return value
