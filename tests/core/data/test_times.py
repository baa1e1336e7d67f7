import random
from datetime import datetime, timedelta, timezone
from fractions import Fraction

import pytest

from cabinbench.core.data.times import (
    CLOCK,
    RELATIVE,
    UNZONED,
    Notation,
    UnclearTimeError,
    parse_time,
)


def read(text, *others, **known):
    shown = Notation.shown_by([text, *others])
    return parse_time(text, Notation(**vars(shown) | known))


@pytest.mark.parametrize(
    "text",
    [
        *("3723.5", "3723,5", "3,723.5", "3.723,5", "3 723,5", "3.7235e3", "1:02:03.5"),
        *("01:02:03,500", "62:03.5", "3723.5 s", "3723500ms", "1h2m3.5s", "PT1H2M3.5S"),
        *("1:02:03.5 AM", "\uff13\uff17\uff12\uff13.5"),
    ],
)
def test_seconds_however_they_are_written(text):
    assert read(text) == (Fraction("3723.5"), RELATIVE)


def test_every_way_to_write_a_moment_gives_that_moment():
    rng = random.Random(0)
    for _ in range(200):
        ms = rng.randrange(1_300_000_000_000, 2_500_000_000_000)
        zone = timezone(timedelta(minutes=15 * rng.randrange(-48, 49)))
        utc = datetime(1970, 1, 1, tzinfo=timezone.utc) + timedelta(milliseconds=ms)
        zoned = [f"{ms // 1000}.{ms % 1000:03}", f"{ms}", f"{ms}000", f"{ms}000000"]
        zoned += [utc.astimezone(zone).isoformat(), f"{utc.astimezone(zone):%Y-%m-%d %T.%f%z}"]
        assert {read(text) for text in zoned} == {(Fraction(ms, 1000), CLOCK)}
        unzoned = {
            read(f"{utc:%Y/%m/%d %T.%f}"),
            read(f"{utc:%d %b %Y %T.%f}"),
            read(f"{utc:%B %d, %Y %T.%f}"),
            read(f"{utc:%d.%m.%Y %T.%f}"),
            read(f"{utc:%d/%m/%Y %T.%f}", "13/01/2026 10:00"),
            read(f"{utc:%m/%d/%Y %I:%M:%S.%f %p}", "01/13/2026 10:00"),
            read(repr(ms / 86_400_000 + 25_569), unit="date"),
        }
        assert unzoned == {(Fraction(ms, 1000), UNZONED)}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("03/04/2026 10:00", "day or the month .* 2026-04-03 or 2026-03-04"),
        ("03/04/26 10:00", "may be the year"),
        ("2026-03-04", "no time of day"),
        ("2026-02-30 10:00", "no such date"),
        ("1,234", "thousands or a fraction; write 1234 or 1.2340"),
        ("12:30", "0:12:30 or 12:30:00"),
        ("00:01:02:12", "frames or a fraction"),
        ("1.76723E+12", "rounded"),
        ("50000000000", "start_ns"),
        *((text, "give seconds") for text in ("-1", "nan", "inf", "1:61:00", "5 cats", "")),
    ],
)
def test_an_unclear_time_is_refused_with_the_cause(text, cause):
    with pytest.raises(UnclearTimeError, match=cause):
        read(text)


def test_the_other_times_settle_what_a_comma_or_a_point_is():
    assert read("1,234", "12,5").value == read("1.234").value == Fraction("1.234")
    for other in ("12,5", "1.012,5"):
        with pytest.raises(UnclearTimeError, match="thousands"):
            read("1.234", other)
