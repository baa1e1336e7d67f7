"""Users' names as text that is safe to store and to show, and figures as words."""

import math
import re
import unicodedata

# Control characters, marks that reorder or break a line, and surrogates.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def safe_text(text: str) -> str:
    """Spell out control characters, and a file name's bytes that aren't UTF-8, as in `\\xb4`."""
    return _UNSAFE.sub(_spelt_out, text)


def spreadsheet_cell(value: object) -> object:
    """Text that a spreadsheet would run as a formula gets a quote in front."""
    if not isinstance(value, str):
        return value
    is_formula = value.lstrip().startswith(("=", "+", "-", "@"))
    return ("'" if is_formula else "") + safe_text(value)


def folded(text: str) -> str:
    """A form for comparing names that people typed, ignoring case, spacing and a full stop."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")


def letters_of(text: str) -> str:
    """Only the letters and digits, in lower case: `starttime` for `Start Time`."""
    return "".join(filter(str.isalnum, folded(text)))


def percent(rate: float | None) -> str:
    """A rate as a whole percentage. Only all and none are shown as 100% and 0%."""
    if rate is None:
        return "-"
    return "<1%" if 0 < rate < 0.005 else ">99%" if 0.995 <= rate < 1 else f"{rate:.0%}"


def span(interval: tuple[float, float] | None) -> str:
    """An interval of rates as `12-34%`, rounded outwards."""
    return f"{math.floor(100 * interval[0])}-{math.ceil(100 * interval[1])}%" if interval else ""


def number(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _spelt_out(found: re.Match[str]) -> str:
    code = ord(found[0])
    if 0xDC80 <= code <= 0xDCFF:  # how Python holds a byte that it couldn't decode
        return f"\\x{code - 0xDC00:02x}"
    return f"\\x{code:02x}" if code < 0x80 else f"\\u{code:04x}"
