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
LABELS = ("labels", "classes", "categories", "actions", "activities", "alarms")
SPLIT = ("split", "subset", "set", "partition")

STREAM_WORDS = (
    *("source", "camera", "cam", "channel", "drive", "video", "path", "file", "stream"),
    *("recording", "trip", "journey", "ride", "session", "vehicle", "car", "vin", "plate"),
    *("device", "rig", "youtube"),
)
"""Words for one recording, or for what made it. Logs prefer the earlier ones."""
SOURCE_WORDS = (*STREAM_WORDS, "group", "scene", "subject", "driver", "participant", "person")
# These may stand beside a source word and leave it one, as in `cabin_camera_id`.
_QUALIFIERS = word_set(
    "id ids name no nr num number idx index serial uuid url uri key code src original "
    "cabin dash front rear interior licence license"
)
# These may name a source or something else, so the user is asked.
_MAY_BE_SOURCES = word_set(
    "location site route actor user passenger occupant take truck bus taxi van fleet sensor "
    "origin run serial imei registration recorder"
)
# With one of these, as in `camera_angle` or `in_vehicle`, a column only describes its source.
_TRAITS = word_set(
    "in is has n of age angle bytes codec count duration end format fps frames gender hash height "
    "kind len length make model position present rate resolution seat sex side size speed start "
    "time type view visible width"
)
_QUALIFIER = "|".join(sorted(_QUALIFIERS))
_RUN_TOGETHER = re.compile(
    r"(start|begin|end|stop|time|frame|duration|date|t)"
    r"(start|begin|end|stop|time|frame|ms|secs?|seconds)"
    r"|(in|out)(point)"
    rf"|({_QUALIFIER})?({'|'.join(SOURCE_WORDS)}|frame)({_QUALIFIER}|path)?"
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
    """Whether one of the columns has one of these names, however it is spelt."""
    return any(letters_of(column) in names for column in columns)


def find_column(table: Table, names: Sequence[str]) -> str | None:
    """The column with the earliest of these names, or None if the table has none of them."""
    by_letters = {letters_of(column): column for column in table.columns}
    found = next((by_letters[name] for name in names if name in by_letters), None)
    if found is not None:
        table.check_once(found)
    return found


def label_column(table: Table, more: Sequence[str] = ()) -> str | None:
    """The column of labels. Unless one is named `label`, all that may be it must agree."""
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
    """`camera` for `Cabin Camera ID`, and None for a column that names no source."""
    if letters_of(column) in ("cameras", "cams"):  # other plurals, such as `persons`, are counts
        return "camera"
    words = [word for word in words_of(column) if word not in _QUALIFIERS]
    return words[0] if words and set(words) <= set(SOURCE_WORDS) else None


def looks_like_a_source(column: str) -> bool:
    """Whether it may name a source, as `site`, `bodycam` and `vehicle_reg` may."""
    words = set(words_of(column))
    inside_a_word = re.search(r"camera(?!s)|vehicle(?!s)|cam\d*\b", " ".join(words))
    return bool(inside_a_word or words & {*SOURCE_WORDS, *_MAY_BE_SOURCES}) and not words & _TRAITS


@cache
def note_once(text: str) -> None:
    """Log a warning once, though a command may read its list several times."""
    logging.getLogger(__name__).warning("%s", safe_text(text))
