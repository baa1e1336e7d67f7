"""Taking what identifies a user, a machine or a camera out of text that is meant to be shared."""

import getpass
import os
import re
import socket
import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from cabinbench.core.secrets import redact_message

_SHORTEST_SETTING = 8  # shorter values of the environment are words such as `1` or `linux`
_OUR_OWN_WORDS = ("nvidia", "jetson", "cabinbench")  # usual user names, which mends hold too
_URL = re.compile(r"\b([a-z][a-z0-9+.-]*://)\S+", re.IGNORECASE)
_FOLDERS = re.compile(r"(?<![\w/.:*])(?!/(?:dev|sys|proc|usr/local/cuda)\b)(?:/[^\s/'\"]+)+/")


class Anonymiser:
    """Call it on a text. `sources` are the cameras as the user named them; every part of one is
    hidden, since a library's error may repeat any.
    """

    def __init__(self, sources: Iterable[str] = ()) -> None:
        self._sources = [s for s in sources if not re.fullmatch(r"csi://\d+|/dev/video\d+", s)]
        folders = [str(Path.home()), str(Path.cwd()), tempfile.gettempdir(), sys.prefix, *sys.path]
        self._folders = _longest_first(f for f in folders if len(Path(f).parts) > 1)
        private = [socket.gethostname(), socket.gethostname().partition(".")[0]]
        with suppress(KeyError, OSError):  # a container's user may have no name
            private.append(getpass.getuser())
        private += [value for value in os.environ.values() if len(value) >= _SHORTEST_SETTING]
        private += [part for source in self._sources for part in _parts_of(source)]
        private = [word for word in private if word.lower() not in _OUR_OWN_WORDS]
        words = "|".join(map(re.escape, _longest_first(private)))
        self._private = re.compile(rf"(?<![^\W_])(?:{words})(?![^\W_])", re.IGNORECASE)

    def __call__(self, text: str) -> str:
        for source in self._sources:
            text = text.replace(source, "the camera")
        text = _URL.sub(r"\1***", redact_message(text, self._sources))
        for folder in self._folders:  # first, as these may hold spaces
            text = re.sub(rf"{re.escape(folder)}(?![\w.-])", "/***", text)
        return self._private.sub("***", _FOLDERS.sub(".../", text))


def _parts_of(source: str) -> list[str]:
    """A source's host, login, path and values, but not its scheme or a pipeline's elements."""
    is_pipeline = source.lower().startswith("gst:")
    values = re.findall(r"=\s*([^!]+)", source) if is_pipeline else [source.split("://")[-1]]
    spelt = " ".join([*values, *map(unquote, values)])
    return [part for part in re.split(r"""[\s/:@?&=;,"']+""", spelt) if len(part) > 2]


def _longest_first(texts: Iterable[str]) -> list[str]:
    return sorted(filter(None, set(texts)), key=len, reverse=True)
