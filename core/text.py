"""Users' names and labels as text that is safe to store and to show."""

import re
import unicodedata

# Control characters, marks that reorder or break a line, and surrogates.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def safe_text(text: str) -> str:
    """With control characters, and a file name's bytes that aren't UTF-8, spelt out as `\\xb4`."""
    return _UNSAFE.sub(_spelt_out, text)


def folded(text: str) -> str:
    """Without what differs when people type one name twice: case, spacing, a full stop."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")


def letters_of(text: str) -> str:
    return "".join(filter(str.isalnum, folded(text)))


def _spelt_out(found: re.Match[str]) -> str:
    code = ord(found[0])
    if 0xDC80 <= code <= 0xDCFF:  # how Python holds a byte that it couldn't decode
        return f"\\x{code - 0xDC00:02x}"
    return f"\\x{code:02x}" if code < 0x80 else f"\\u{code:04x}"
