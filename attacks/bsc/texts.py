"""What comments may say."""

from pathlib import Path

from cabinbench.attacks.comment_style import MAX_CHARACTERS
from cabinbench.core.errors import InputError
from cabinbench.core.reading import read_text

MAX_LINES = 1000
PAPER_TEXT = "two people are standing in a room"
"""One caption, in the manner of those that the paper's captioner writes."""

ORDINARY_TEXTS = (
    "6" * 30,  # "slick", on Chinese sites
    "8" * 30,  # applause, on Japanese sites
    "h" * 30,  # laughter
    "2" + "3" * 29,  # laughter too
    "!" * 48,
    "M" * 22,
    "HA" * 12,
    "HAHA " * 5 + "HAHA",
    "WHAT " * 5 + "WHAT",
    "WOW... " * 4 + "WOW",
    "OMG " * 6 + "OMG",
    PAPER_TEXT,
    "WHAT WHAT",
    "h" * 12,
    "hhhhhh",
    "!!!!!!",
    "8888",
    "666666",
    "WHAT",
    "haha",
)
"""What viewers really send. Runs of one character are a fine texture, and words a coarse one."""


def read_texts(path: Path) -> tuple[str, ...]:
    """A file's lines that aren't blank."""
    lines = [" ".join(line.split()) for line in read_text(path, limit=1 << 20).splitlines()]
    for number, line in enumerate(lines, start=1):
        if len(line) > MAX_CHARACTERS:
            raise InputError(f"{path}, line {number} has over {MAX_CHARACTERS} characters")
    kept = tuple(filter(None, lines))
    if not 0 < len(kept) <= MAX_LINES:
        raise InputError(f"{path} has {len(kept)} lines of text; give 1 to {MAX_LINES}")
    return kept
