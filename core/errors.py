"""The errors that a user can act on. Each message is one line that names the cause."""

from collections.abc import Iterable
from difflib import get_close_matches


class CabinbenchError(Exception):
    """Base of every error that cabinbench raises on purpose."""


class InputError(CabinbenchError):
    """A file, option or setting is missing or wrong."""


class UnreadableVideoError(InputError):
    """A file exists, but holds no video that decodes from start to end."""


class MissingPartError(CabinbenchError):
    """A library or a device that the job needs isn't there."""


class ExportError(CabinbenchError):
    """The model can't be made into a graph that gives the same answers."""


class EngineError(CabinbenchError):
    """An engine failed to load or run, or gave an answer that can't be right."""


class StreamError(CabinbenchError):
    """A camera, a network stream or a destination failed, and may work again later."""


class AttackError(CabinbenchError):
    """An attack broke on one clip, which says nothing of the model's robustness."""


def cause_of(error: BaseException, limit: int = 300) -> str:
    """Another library's error as part of one line."""
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= limit else text[:limit] + "..."


def some_of(names: Iterable[str], limit: int = 5) -> str:
    """The first few names, and how many more there are."""
    listed = list(names)
    more = f" and {len(listed) - limit} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + more


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of a message on a word that isn't among the choices: the closest, or a list."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word.lower(), by_lower_case, n=1)
    if close:
        return f"did you mean '{by_lower_case[close[0]]}'?"
    return f"use one of: {some_of(by_lower_case.values(), 12)}"
