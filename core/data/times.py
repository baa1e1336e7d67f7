"""Times as people and programs write them. One that can be read two ways is refused."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from typing import Literal, NamedTuple

from cabinbench.core.text import folded

Base = Literal[
    "seconds from the start", "Unix or zoned time", "dates with no time zone", "frame numbers"
]
RELATIVE: Base = "seconds from the start"
CLOCK: Base = "Unix or zoned time"
UNZONED: Base = "dates with no time zone"
FRAMES: Base = "frame numbers"

UNITS = {
    word: Fraction(seconds)
    for seconds, words in (
        ("3600", "h hr hrs hour hours"),
        ("60", "m min mins minute minutes"),
        ("1", "s sec secs second seconds"),
        ("1e-3", "ms msec msecs milli millis millisec millisecond milliseconds"),
        ("1e-6", "us \u03bcs usec micros microsecond microseconds"),
        ("1e-9", "ns nsec nanos nanosec nanosecond nanoseconds"),
    )
    for word in words.split()
}
DAY = 86_400
_UNIX_TIMES = 1_000_000_000, 4_100_000_000  # the years 2001 to 2099
_SERIAL_DATES = 40_000, 60_000  # a spreadsheet's days, in the years 2009 to 2064
_SERIAL_1970 = 25_569

# Numbers: 754.5, then 1,234 (thousands or a fraction), 12,5 and 1.234.567,5.
_PLAIN = re.compile(r"(\d{1,20}(\.\d{0,30})?|\.\d{1,30})(e[+-]?\d{1,2})?", re.ASCII)
_EITHER_MARK = re.compile(r"[1-9]\d?\d?([.,])\d{3}", re.ASCII)
_FRACTION = re.compile(r"[\d' .]+(,)\d+|[\d' ,]+(\.)\d+", re.ASCII)
_GROUPED = re.compile(r"([1-9]\d?\d?([.,' ])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?", re.ASCII)
# Clocks and amounts: 1:02:03.5 PM, and each part of 1h2m3.5s.
_COLONS = re.compile(r"(?:(\d{1,6}):)?(\d{1,4}):([0-5]\d(?:[.,]\d{1,20})?) ?([ap]m)?", re.ASCII)
_AMOUNT = re.compile(r"(\d[\d.,]*) ?([a-z\u03bc]+) ?")
# Dates: 2026-03-01 or 1.3.2026 with any time of day after it, 1 Mar 2026, and 14:05+01:00.
_DATE = re.compile(r"(\d{1,4})([-/.])(\d\d?)\2(\d{1,4})(?:(?:t|,? )(.+))?", re.ASCII)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH_NAME = re.compile(
    rf"(?:(\d\d?)\.?[ -])?({'|'.join(_MONTHS)})[a-z]*\.?[ -](?:(\d\d?),? )?(\d{{4}})(.*)", re.ASCII
)
_ZONE = re.compile(r"(.+?) ?(z|utc|gmt|[+-]\d\d(?::?\d\d)?)?\Z", re.ASCII)
_FORMS = "give seconds (754.5), H:MM:SS, Unix time or a date such as 2026-03-01T14:05:09Z"


class Time(NamedTuple):
    value: Fraction
    """Seconds, or frames if that is the base."""
    base: Base


class UnclearTimeError(ValueError):
    """A time can't be read in exactly one way. The message says why, and how to write it."""


@dataclass(frozen=True)
class Notation:
    """What a column's name, and the file's other times, say of how to read a time."""

    unit: str | None = None
    """A key of `UNITS`, `frames`, or `date` for a spreadsheet's count of days."""
    minutes_first: bool = False
    """Whether 12:30 is minutes and seconds. Outside a video it may be a time of day."""
    utc: bool = False
    decimal_mark: str | None = None
    day_first: bool | None = None
    midnight: bool = False
    """Whether a date alone is 00:00, which spreadsheets leave out."""

    @classmethod
    def shown_by(cls, texts: Iterable[str]) -> "Notation":
        """12,5 shows that 1,234 is a fraction, and 13/04/2026 that 03/04/2026 is in April."""
        marks, orders, timed = set(), set(), False
        for text in map(_tidy, texts):
            if date := _DATE.fullmatch(text):
                timed = timed or bool(date[5])
                if len(date[1]) < 3 and max(int(date[1]), int(date[3])) > 12:
                    orders.add(int(date[1]) > 12)
            elif (fraction := _FRACTION.fullmatch(text)) and not _EITHER_MARK.fullmatch(text):
                marks.add(fraction[1] or fraction[2])
        return cls(
            decimal_mark=marks.pop() if len(marks) == 1 else None,
            day_first=orders.pop() if len(orders) == 1 else None,
            midnight=timed,
        )


def parse_time(written: str, notation: Notation) -> Time:
    """Read a number, a date, H:MM:SS or an amount such as `1m30s`, or raise `UnclearTimeError`."""
    text = _tidy(written)
    number = _parse_number(text, notation)
    if notation.unit == "frames":
        if number is None or number.denominator > 1:
            raise UnclearTimeError("its column counts frames, so give a whole number")
        return Time(number, FRAMES)
    if number is not None:
        return _number_as_time(number, text, notation)
    if date := _DATE.fullmatch(text):
        return _parse_date(date, notation)
    if colons := _COLONS.fullmatch(text):
        return Time(_seconds_from_colons(colons, minutes_first=notation.minutes_first), RELATIVE)
    amounts = text.removeprefix("pt")  # as in ISO 8601's PT1M30S
    if amounts and not _AMOUNT.sub("", amounts):
        parts = [
            (_parse_number(n, notation), UNITS.get(unit)) for n, unit in _AMOUNT.findall(amounts)
        ]
        products = [n * unit for n, unit in parts if n is not None and unit]
        if len(products) == len(parts):
            return Time(sum(products, Fraction(0)), RELATIVE)
    if re.fullmatch(r"\d+:\d\d:\d\d[:;]\d+", text):
        raise UnclearTimeError("its last part may be frames or a fraction; write it as 0:01:30.5")
    raise UnclearTimeError(_FORMS)


def starts_like_a_time(written: str) -> bool:
    """Whether it begins with a digit or a date, as `[0, 2]` does and `near2` doesn't."""
    return bool(re.match(r"\W*(pt)?\d", _tidy(written)))


def is_bare_number(written: str) -> bool:
    """Whether a time was written with neither a unit nor a colon."""
    return written[-1].isdigit() and ":" not in written


def is_time_of_day(written: str) -> bool:
    return bool(_COLONS.fullmatch(_tidy(written)))


def is_date_alone(written: str) -> bool:
    date = _DATE.fullmatch(_tidy(written).removesuffix(" 00:00:00"))
    return bool(date and not date[5])


def may_be_serial_date(number: Fraction) -> bool:
    return _SERIAL_DATES[0] <= number < _SERIAL_DATES[1]


def _tidy(text: str) -> str:
    """In lower case, and with a month's name turned into a date of numbers."""
    text = folded(text[:100])
    if named := _MONTH_NAME.fullmatch(text):
        day, month = named[1] or named[3], _MONTHS.index(named[2]) + 1
        return f"{named[4]}-{month}-{day}{named[5]}" if day else text
    return text


def _parse_number(text: str, notation: Notation) -> Fraction | None:
    """The value of a plain number, whichever marks it uses, or None if the text isn't one."""
    if either := _EITHER_MARK.fullmatch(text):
        whole, mark = text.replace(either[1], ""), either[1]
        if notation.unit == "frames":
            return Fraction(whole)
        if mark != (notation.decimal_mark or "."):
            raise UnclearTimeError(
                f"'{mark}' may mark thousands or a fraction; write {whole} or "
                f"{text.replace(mark, '.')}0"
            )
    elif grouped := _GROUPED.fullmatch(text):
        text = f"{grouped[1].replace(grouped[2], '')}.{grouped[3] or 0}"
    text = text.replace(",", ".")
    return Fraction(Decimal(text)) if _PLAIN.fullmatch(text) else None


def _number_as_time(number: Fraction, text: str, notation: Notation) -> Time:
    """A plain number as a time: a spreadsheet's date, Unix time if it is large, or else seconds."""
    if notation.unit == "date" and may_be_serial_date(number):
        seconds = round((number - _SERIAL_1970) * DAY, 3)
        return Time(seconds, CLOCK if notation.utc else UNZONED)
    stated = UNITS.get(notation.unit or "")
    if (seconds := number * stated if stated else number) < _UNIX_TIMES[0]:
        return Time(seconds, RELATIVE)
    if re.fullmatch(r"\d([.,]\d{1,6})?e.*", text):
        raise UnclearTimeError("a spreadsheet has rounded it; save it with all its digits")
    for unit in [stated] if stated else [UNITS[name] for name in ("s", "ms", "us", "ns")]:
        if _UNIX_TIMES[0] <= number * unit < _UNIX_TIMES[1]:
            return Time(number * unit, CLOCK)
    raise UnclearTimeError(
        "it is too large for seconds, and is no Unix time; put its unit in the column's name, as "
        "in start_ns"
    )


def _seconds_from_colons(found: re.Match[str], *, minutes_first: bool) -> Fraction:
    first, middle, last = found[1], int(found[2]), Fraction(found[3].replace(",", "."))
    if first is not None:
        hours, minutes, seconds = int(first), middle, last
    elif found[4]:
        hours, minutes, seconds = middle, int(last), Fraction(0)
    elif minutes_first or not found[3].isdecimal():
        return 60 * middle + last
    else:
        raise UnclearTimeError(
            f"it may be minutes and seconds, or hours and minutes; write 0:{found[0].zfill(5)} or "
            f"{found[0]}:00, or add (mm:ss) to the column's name"
        )
    if minutes > 59 or (found[4] and hours > 12):
        raise UnclearTimeError(_FORMS)
    if found[4]:
        hours = hours % 12 + 12 * (found[4] == "pm")
    return 3600 * hours + 60 * minutes + seconds


def _parse_date(found: re.Match[str], notation: Notation) -> Time:
    year, month, day = _year_month_day(found, notation.day_first)
    if not (found[5] or notation.midnight):
        raise UnclearTimeError("it is a date with no time of day")
    clock, zone = _ZONE.findall(found[5] or "0:00")[0]
    if re.fullmatch(r"\d\d?:\d\d", clock):
        clock += ":00"
    colons = _COLONS.fullmatch(clock)
    if not colons or (seconds := _seconds_from_colons(colons, minutes_first=False)) > DAY:
        raise UnclearTimeError(_FORMS)
    offset = zone.ljust(5, "0") if zone[:1] in ("+", "-") else "Z"
    try:
        midnight = datetime.strptime(f"{year:04}-{month}-{day} {offset}", "%Y-%m-%d %z")
    except ValueError:
        raise UnclearTimeError("there is no such date") from None
    return Time(int(midnight.timestamp()) + seconds, CLOCK if zone or notation.utc else UNZONED)


def _year_month_day(found: re.Match[str], day_first: bool | None) -> tuple[int, int, int]:
    first, second, third = int(found[1]), int(found[3]), int(found[4])
    if len(found[1]) == 4:
        return first, second, third
    if len(found[4]) != 4:
        raise UnclearTimeError("any of its parts may be the year; write the date as 2026-03-01")
    if found[2] == "." or first == second or max(first, second) > 12:
        day_first = second <= 12
    elif day_first is None:
        raise UnclearTimeError(
            f"the day or the month may come first; write {third}-{second:02}-{first:02} or "
            f"{third}-{first:02}-{second:02}"
        )
    return (third, second, first) if day_first else (third, first, second)
