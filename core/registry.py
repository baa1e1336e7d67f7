"""The one registry of attacks, defences, conditions, back ends and sources.

Ours are added by `register`, as anyone's can be. An installed package can also name its own in
the entry-point group for their kind, such as `cabinbench.attacks`.
"""

from collections.abc import Callable
from importlib.metadata import entry_points
from typing import Any, Literal, TypeVar, get_args

from cabinbench.core.errors import InputError, cause_of, suggest

Kind = Literal["attack", "condition", "defence", "stream attack", "back end", "source"]
Item = TypeVar("Item")

_GROUPS: dict[Kind, str] = {
    "attack": "cabinbench.attacks",
    "condition": "cabinbench.conditions",
    "defence": "cabinbench.defences",
    "stream attack": "cabinbench.stream_attacks",
    "back end": "cabinbench.backends",
    "source": "cabinbench.sources",
}
_registered: dict[Kind, dict[str, Any]] = {kind: {} for kind in get_args(Kind)}


def register(kind: Kind, name: str) -> Callable[[Item], Item]:
    """A decorator that makes a class or a function available under this name."""
    if kind not in _registered:
        raise InputError(f"'{kind}' can't be registered; {suggest(kind, _registered)}")

    def add(item: Item) -> Item:
        earlier = _registered[kind].get(canonical(name), item)
        # A notebook's cell may be run again, but one module can't replace another's.
        if earlier.__module__ != item.__module__:
            raise InputError(f"the {kind} '{name}' is registered already, by {earlier.__module__}")
        _registered[kind][canonical(name)] = item
        return item

    return add


def canonical(name: str) -> str:
    """Names match in any letter case, and with `_` for `-`."""
    return name.strip().lower().replace("_", "-")


def all_names(kind: Kind) -> list[str]:
    """Those that are registered, and those that installed packages offer."""
    offered = {canonical(point.name) for point in entry_points(group=_GROUPS[kind])}
    return sorted(offered | _registered[kind].keys())


def look_up(name: str, *kinds: Kind) -> Any:
    """What has this name among any of the kinds. A package is imported only when it is named."""
    for kind in kinds:
        if canonical(name) in _registered[kind]:
            return _registered[kind][canonical(name)]
    offered = [point for kind in kinds for point in entry_points(group=_GROUPS[kind])]
    matching = {point.value: point for point in offered if canonical(point.name) == canonical(name)}
    if len(matching) > 1:
        raise InputError(f"the {kinds[0]} '{name}' is both {' and '.join(matching)}; uninstall one")
    for point in matching.values():
        try:
            return point.load()
        except Exception as error:  # a package's code may raise anything
            raise InputError(
                f"the {kinds[0]} {point.value} won't load: {cause_of(error)}"
            ) from error
    known = [own for kind in kinds for own in all_names(kind)]
    raise InputError(f"unknown {kinds[0]} '{name}'; {suggest(name, known)}")
