"""`--field`: finding the time, the camera and the alarm in a pipeline's nested messages."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from cabinbench.core.errors import InputError, some_of, suggest
from cabinbench.core.text import folded, safe_text

NAMES = ("time", "end", "camera", "alarm", "label", "probability", "latency_ms", "frames")
EVERY_MESSAGE = "true"
"""As the path of `alarm`, it says that the pipeline sends nothing but alarms."""
_DEEPSTREAM = {
    "time": ("@timestamp",),
    "camera": ("sensorId", "sensor.id"),
    "label": ("objects", "object", "event.type"),
}
USUAL_PATHS = {
    "time": ("header.stamp", "stamp", "timestamp", "time"),
    "camera": ("source", "camera"),
    "alarm": ("alarm", "is_alarm", "alert", "raised", "triggered", "data"),
    "label": ("label", "class", "prediction"),
    "latency_ms": ("latency_ms",),
    "frames": ("frames",),
}
_FLAG = TypeAdapter(bool)
_NUMBER = re.compile(r"-?\d*\.?\d+(?:[eE][+-]?\d+)?")
_FORM = "give NAME=PATH, as in alarm=result.violent, or the preset deepstream"


@dataclass(frozen=True)
class MessageFields:
    """For each name, the paths in a message at which it may be."""

    paths: dict[str, tuple[str, ...]] = field(default_factory=dict)
    is_sparse: bool = False
    """Whether the pipeline may say nothing while it sees nothing, as DeepStream does."""

    @classmethod
    def parse(cls, texts: Sequence[str]) -> "MessageFields":
        paths: dict[str, tuple[str, ...]] = {}
        is_deepstream = any(text.strip().lower() == "deepstream" for text in texts)
        for text in (text for text in texts if text.strip().lower() != "deepstream"):
            name, _, path = (part.strip() for part in text.partition("="))
            name = {"source": "camera", "start": "time"}.get(name.lower(), name.lower())
            if not path:
                raise InputError(f"--field {text}: {_FORM}")
            if name not in NAMES:
                raise InputError(f"--field {text}: there is no '{name}'; {suggest(name, NAMES)}")
            paths[name] = (*paths.get(name, ()), path)
        preset = _DEEPSTREAM if is_deepstream else {}
        if "alarm" in paths:
            preset = {name: own for name, own in preset.items() if name != "label"}
        return cls(preset | paths, is_deepstream)

    def flatten(self, message: Any, alarm_label: str | None) -> dict[str, Any]:
        """The fields that the message has, as the columns of a table of alarms."""
        row: dict[str, Any] = {}
        for name, paths in self.paths.items():
            found = [value for path in paths for value in _values_at(message, _steps(path))]
            if name == "alarm" and paths == (EVERY_MESSAGE,):
                row["alarm"] = True
            elif found and name in ("alarm", "label"):
                row |= _verdict(found, alarm_label, may_be_flag=name == "alarm")
            elif found and name == "probability":
                numbers = (value for value in _leaves(found) if isinstance(value, int | float))
                row[name] = max(numbers, default=None)
            elif found:
                row["source" if name == "camera" else name] = _plain(found[0])
        return row

    def unnamed(self, message: dict[str, Any]) -> dict[str, Any]:
        """The message's own columns of the usual names, for the fields that have no path."""
        has_verdict = bool(self.paths.keys() & {"alarm", "label"})
        return {
            key: message[key]
            for name, keys in USUAL_PATHS.items()
            if name not in self.paths and not (has_verdict and name in ("alarm", "label"))
            for key in keys
            if isinstance(message.get(key), str | int | float)
        }

    def with_usual_paths(self) -> "MessageFields":
        """Look in the usual places for each field that has no path."""
        named = {"alarm", "label"} if self.paths.keys() & {"alarm", "label"} else set()
        usual = {name: paths for name, paths in USUAL_PATHS.items() if name not in named}
        return replace(self, paths=usual | self.paths)

    def check_found(self, messages: Sequence[Any], where: object) -> None:
        """Refuse a path that none of the messages has."""
        for name, paths in self.paths.items():
            steps = [_steps(path) for path in paths]
            has = (any(_values_at(message, own) for own in steps) for message in messages)
            if messages and paths != (EVERY_MESSAGE,) and not any(has):
                raise InputError(
                    f"no message of {where} has '{paths[0]}'; for --field {name}=PATH, the first "
                    f"has {paths_in(messages[0])}"
                )


def paths_in(message: Any) -> str:
    """A message's first few paths, for a line that asks for one."""

    def walk(value: Any, path: str) -> Iterator[str]:
        if isinstance(value, list) and value:
            yield from walk(value[0], path)
        elif isinstance(value, dict):
            for key, inner in value.items():
                yield from walk(inner, f"{path}.{key}" if path else str(key))
        else:
            yield path

    return safe_text(some_of(walk(message, ""), 12))[:300] or "no fields"


def as_flag(value: object) -> bool | None:
    """True or false in any usual spelling, or else None."""
    with suppress(ValidationError):
        return _FLAG.validate_python(value.removesuffix(".0") if isinstance(value, str) else value)
    return None


def _steps(path: str) -> list[str]:
    """`a[0].b`, `a[].b` and `$.a[*].b` are `a.0.b`, `a.b` and `a.b`."""
    return [step for step in re.split(r"[.\[\]]", path) if step not in ("", "*", "$")]


def _values_at(value: Any, steps: list[str]) -> list[Any]:
    """What is at the path. A list with no number after it stands for each of its items."""
    if not steps:
        return [value]
    if isinstance(value, list):
        if steps[0].isdecimal():
            return [v for item in value[int(steps[0]) :][:1] for v in _values_at(item, steps[1:])]
        return [v for item in value for v in _values_at(item, steps)] if value else [[]]
    for count in range(1, len(steps) + 1) if isinstance(value, dict) else ():
        if (key := ".".join(steps[:count])) in value:  # a key may have a dot of its own
            return _values_at(value[key], steps[count:])
    return []


def _leaves(values: Iterable[Any]) -> Iterator[Any]:
    """DeepStream gives an object's class as a key in its full schema, or else between bars."""
    for value in values:
        if isinstance(value, list):
            yield from _leaves(value)
        elif isinstance(value, dict):
            yield from _leaves(value.values())
            yield from (key for key, inner in value.items() if isinstance(inner, dict))
        elif isinstance(value, str) and value.count("|") >= 5:
            yield from value.split("|")[5:]  # after its number and its box
        elif value is not None and value != "":
            yield value


def _verdict(found: list[Any], alarm_label: str | None, *, may_be_flag: bool) -> dict[str, Any]:
    """An empty list is calm. Only a value that is null or empty means that there was no verdict."""
    words = list(_leaves(found))
    if not words and all(value in (None, "") for value in found):
        return {"alarm" if may_be_flag else "label": None}
    flags = [as_flag(word) for word in words]
    if may_be_flag and None not in flags:
        return {"alarm": any(flags)}
    labels = [str(word).strip() for word in words]
    if may_be_flag and all(map(_NUMBER.fullmatch, labels)) and not (alarm_label or "").isdecimal():
        raise InputError(
            f"a message's alarm is the number {labels[flags.index(None)][:20]}; give --field "
            "alarm=PATH to true or false, or to a label"
        )
    meant = (label for label in labels if folded(label) == folded(alarm_label or ""))
    return {"label": next(meant, labels[0] if labels else "none")}


def _plain(value: Any) -> Any:
    """A ROS time as seconds."""
    for whole, fraction in (("sec", "nanosec"), ("sec", "nsec"), ("secs", "nsecs")):
        if isinstance(value, dict) and all(type(value.get(k)) is int for k in (whole, fraction)):
            return value[whole] + value[fraction] / 1e9
    return value
