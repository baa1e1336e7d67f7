"""What a table's columns mean, however their names are spelt."""

import logging
import re
import unicodedata
from collections.abc import Collection, Sequence
from functools import cache, lru_cache

from cabinbench.core.data.tables import Table
from cabinbench.core.errors import InputError
from cabinbench.core.text import letters_of, safe_text


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Names as `letters_of` gives them. A table's column is the first of these that it has.
PATH = (
    *("path", "filepath", "videopath", "clippath", "relativepath", "relpath", "filename", "file"),
    *("videofile", "videofilename", "clipfile", "framedir", "clip", "clipname", "video"),
    "videoname",
)
LABEL = ("label", "labelname", "classname", "classlabel", "class", "category", "action", "activity")
SPLIT = ("split", "subset", "set", "partition")

STREAM_WORDS = (
    *("source", "camera", "cam", "drive", "video", "path", "file", "stream", "recording", "trip"),
    *("journey", "ride", "session", "vehicle", "car", "vin", "device", "rig", "youtube"),
)
"""What names one recording, or what made it."""
SOURCE_WORDS = (*STREAM_WORDS, "group", "scene", "subject", "driver", "participant", "person")
_NAMING_WORDS = {"id", "ids", "name", "no", "nr", "num", "number", "idx", "index", "serial", "uuid"}
_NAMING_WORDS |= {"url", "uri", "key", "code", "src", "original"}
_MAY_BE_SOURCES = {"location", "site", "route", "actor", "user", "passenger", "occupant", "take"}
_MAY_BE_SOURCES |= {"truck", "bus", "taxi", "van", "fleet", "sensor", "channel", "origin", "run"}
# With one of these, as in `camera_angle` or `in_vehicle`, a column only describes its source.
_TRAITS = word_set(
    "in is has age angle bytes codec count duration end format fps frames gender hash height kind "
    "length make model position present rate resolution seat sex side size speed start time type "
    "view visible width"
)
_RUN_TOGETHER = re.compile(
    r"(start|begin|end|stop|time|frame|duration|date|t)"
    r"(start|begin|end|stop|time|frame|ms|secs?|seconds)"
    rf"|({'|'.join(SOURCE_WORDS)}|frame)(id|name|path|no|num|number)"
)


@lru_cache(maxsize=1024)
def words_of(column: str) -> tuple[str, ...]:
    """`Start Time`, `start_time`, `startTime` and `STARTTIME` all give `start` and `time`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", column))
    words: list[str] = []
    for word in re.findall(r"[^\W_]+", spaced.casefold()):
        joined = _RUN_TOGETHER.fullmatch(word)
        words += filter(None, joined.groups()) if joined else [word]
    return tuple(words)


def has_column(columns: Collection[str], names: Collection[str]) -> bool:
    return any(letters_of(column) in names for column in columns)


def find_column(table: Table, names: Sequence[str]) -> str | None:
    """The column with the first of these names."""
    by_letters = {letters_of(column): column for column in table.columns}
    found = next((by_letters[name] for name in names if name in by_letters), None)
    if found is not None:
        table.check_once(found)
    return found


def label_column(table: Table, more: Sequence[str] = ()) -> str | None:
    """Without a `label`, two columns that may be it must agree."""
    found = find_column(table, (*LABEL, *more))
    if found is not None and letters_of(found) != "label":
        for other in table.columns:
            if letters_of(other) in LABEL and table.values(other) != table.values(found):
                raise InputError(
                    f"{table.file}: '{found}' or '{other}' may be the label; rename the one that "
                    "is to 'label'"
                )
    return found


def source_word(column: str) -> str | None:
    """`camera` for `Camera ID`, and None for a column that names no source."""
    words = [word for word in words_of(column) if word not in _NAMING_WORDS]
    return words[0] if words and set(words) <= set(SOURCE_WORDS) else None


def looks_like_a_source(column: str) -> bool:
    words = set(words_of(column))
    return bool(words & {*SOURCE_WORDS, *_MAY_BE_SOURCES}) and not words & _TRAITS


@cache
def note_once(text: str) -> None:
    """A command may read its list several times."""
    logging.getLogger(__name__).warning("%s", safe_text(text))
