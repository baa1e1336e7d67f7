"""What comments say when the user doesn't choose."""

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
    "666666",
    "WHAT",
    "haha",
)
"""What viewers really send. Runs of one character are a fine texture, and words a coarse one."""
