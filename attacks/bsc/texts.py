"""What comments say when the user doesn't choose."""

PAPER_TEXT = "two people are standing in a room"
"""One caption, in the manner of those that the paper's captioner writes."""

ORDINARY_TEXTS = (
    "6" * 30,  # "slick", on Chinese sites
    "8" * 30,  # applause, on Japanese sites
    "w" * 24,  # laughter there
    "2" + "3" * 29,  # laughter, on Chinese sites
    "h" * 30,
    "!" * 48,
    "?" * 36,
    "A" * 26,
    "HA" * 12,
    "N" + "O" * 22,
    "WOW " * 5 + "WOW",
    "LOL " * 7 + "LOL",
    "did anyone else see what happened",
    PAPER_TEXT,
    "666666",
    "WOW",
    "haha",
)
"""What viewers really send: mostly one character many times. Each has its own texture."""
