"""Any pipeline's log: a row for each verdict, for each window or for each alarm."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from itertools import pairwise
from pathlib import Path
from statistics import median

from pydantic import TypeAdapter, ValidationError

from cabinbench.bench.streams import logs
from cabinbench.bench.streams.alarm_logs import USUAL_WINDOW, AlarmLog, Tick, from_our_events
from cabinbench.core.data.columns import find_column, label_column
from cabinbench.core.data.tables import Cells, Table
from cabinbench.core.data.times import Base
from cabinbench.core.errors import InputError, some_of
from cabinbench.core.text import folded, letters_of, safe_text
from cabinbench.runtime.live.statistics import FORMAT
from cabinbench.runtime.replay.playlist import Span

ALARM = ("alarm", "isalarm", "alarmon", "alarmed", "alert", "isalert", "raised", "triggered")
_FEW_ROWS = 20
_PREDICTIONS = ("prediction", "predicted", "predictedlabel", "predictedclass", "pred", "verdict")
_FLAG = TypeAdapter(bool)
_LONGEST_STEP = 10
_ALIKE = 0.1  # how far a pipeline's windows differ in length


def read_alarm_log(file: Path, alarm_label: str | None, *, fps: float | None = None) -> AlarmLog:
    log = logs.read_log(file)
    if not isinstance(log, Table):
        if logs.heading_of(log, "start", newest_format=FORMAT):
            return from_our_events(log)
        if logs.heading_of(log, "replay", newest_format=1 << 30):
            raise InputError(f"{file} is replay's log; give the alarms first, and it second")
    return _from_any_pipeline(logs.as_table(file, log), alarm_label, fps)


def alarm_spellings(table: Table, column: str, alarm_label: str) -> set[str]:
    """The column's values that mean the alarm. One that nearly does is refused."""
    found, letters = set(), sorted(letters_of(alarm_label))
    for label, place in {row[column]: place for place, row in reversed(table.rows)}.items():
        bare = re.sub(r"\x1b\[[\d;]*m|<[^>]*>|&\w+;|[\t\n].*", "", label, flags=re.DOTALL)
        if folded(label) == folded(alarm_label):
            found.add(label)
        elif letters and sorted(letters_of(bare)) == letters:
            raise InputError(
                f"{place}: is the label '{safe_text(label[:40])}' meant to be '{alarm_label}'? "
                "Write it so, or give it a name of its own"
            )
    return found


def _from_any_pipeline(table: Table, alarm_label: str | None, fps: float | None) -> AlarmLog:
    if verdicts := [(at, row) for at, row in table.rows if row.get("event") == "verdict"]:
        table = replace(table, rows=verdicts)  # as in a table of all that `run` printed
    flag, label = find_column(table, ALARM), label_column(table, _PREDICTIONS)
    latency = find_column(table, ["latencyms"])
    known = [flag, label, latency]
    timed = logs.read_timed(table, logs.at_rate(fps), but=known, of_verdicts=bool(flag or label))
    if any(timed.sources) and "" in timed.sources:
        place = table.rows[timed.sources.index("")][0]
        raise InputError(f"{place}: the source is empty, where other rows name one; fill it in")
    cautions = list(timed.cautions)
    if label and not flag and table.rows:
        cautions += _check_label(table, label, alarm_label)
    raised = _raised(table, flag, label, alarm_label)
    delays = [_delay(place, row, latency) for place, row in table.rows]
    is_quiet = not all(raised)

    ticks: dict[Base, dict[str, list[Tick]]] = {}
    step = window = None
    for base, spans in reversed(timed.spans.items()):  # the first base has the last word
        by_source = defaultdict(list)
        for source, (start, end), on, delay in zip(
            timed.sources, spans, raised, delays, strict=True
        ):
            by_source[source].append(Tick(start, on, delay, end))
        window = _window_of(spans, by_source.values(), is_quiet, has_flag=bool(flag))
        if window:  # a window's verdict comes at its end
            for own in by_source.values():
                own[:] = [tick._replace(time=tick.until or tick.time) for tick in own]
        says_all = is_quiet or (flag and _has_no_gap(by_source.values()))
        if says_all and (window or not timed.has_ends):
            found = {source: _one_for_each_time(own) for source, own in by_source.items()}
            step = _usual_step(table.file, found.values(), max(_LONGEST_STEP, window or 0))
        else:
            found = {source: _alarms(own, window) for source, own in by_source.items()}
        ticks = {base: found or {"": []}} | ticks
    if unused := sorted(set(table.columns) - timed.used - {*known, ""}):
        if not (flag or label):
            _check_not_verdicts(table, unused, next(iter(ticks.values())).values())
        meaning = "a sound verdict" if step else "an alarm"
        cautions.append(
            f"Rows of {table.file} count as {meaning}, whatever their {some_of(unused)}."
        )
    return AlarmLog(ticks, step, window or USUAL_WINDOW, alarm_label=alarm_label, cautions=cautions)


def _check_not_verdicts(table: Table, unused: list[str], sources: Iterable[list[Tick]]) -> None:
    """Rows that come steadily are verdicts, and one of their columns says what each was."""
    varying = [name for name in unused if len(set(table.values(name))) > 1]
    steps = _steps(sources)
    if varying and len(steps) >= _FEW_ROWS and max(steps) <= min(_LONGEST_STEP, 2.5 * min(steps)):
        raise InputError(
            f"{table.file} seems to have a row for every verdict, but doesn't say which are "
            f"alarms; add a column 'alarm' of true and false, or rename one of {some_of(varying)} "
            "to 'alarm' or 'label'"
        )


def _raised(
    table: Table, flag: str | None, label: str | None, alarm_label: str | None
) -> list[bool | None]:
    """For each row. It is None where the pipeline had no verdict."""
    if flag is None:
        if label is None:
            return [True] * len(table.rows)
        alarms = alarm_spellings(table, label, alarm_label or "")
        return [row[label] in alarms if row[label] else None for _, row in table.rows]
    raised = [_flag(place, row[flag]) for place, row in table.rows]
    if label:
        # Where calm verdicts are labelled too, an alarm with no label is only left on by a fault.
        labelled = [bool(row[label]) for _, row in table.rows]
        if (False, True) in zip(raised, labelled, strict=True):
            return [on if has or not on else None for on, has in zip(raised, labelled, strict=True)]
    return raised


def _flag(place: str, text: str) -> bool | None:
    try:
        return _FLAG.validate_python(text.removesuffix(".0")) if text else None
    except ValidationError:
        raise InputError(
            f"{place}: alarm is '{text[:40]}'; give true or false, or 1 or 0"
        ) from None


def _delay(place: str, row: Cells, column: str | None) -> float:
    """An empty `clock` marks a run that didn't keep to real time, whose latency means nothing."""
    if column is None or not row[column] or row.get("clock") == "":
        return 0
    with suppress(ValueError):
        if 0 <= (milliseconds := float(row[column].replace(",", "."))) < 1e9:
            return milliseconds / 1000
    raise InputError(f"{place}: {column} is '{row[column][:40]}'; give milliseconds")


def _window_of(
    spans: list[Span], sources: Iterable[list[Tick]], is_quiet: bool, *, has_flag: bool
) -> float | None:
    """Their length, if the rows are windows and not alarms.

    Windows are nearly all of one length. They overlap, or follow one another with a verdict each.
    """
    lengths = [end - start for start, end in spans]
    if len(lengths) < 2 or not (length := median(lengths)):
        return None
    if sum(abs(each - length) <= _ALIKE * length for each in lengths) < 0.8 * len(lengths):
        return None
    if not (steps := _steps(sources)):
        return None
    if is_quiet:
        is_regular = median(steps) <= max(_LONGEST_STEP, (1 + _ALIKE) * length)
    else:
        is_regular = min(steps) < (1 - _ALIKE) * length or (has_flag and max(steps) <= length)
    return round(length, 6) if is_regular else None


def _steps(sources: Iterable[list[Tick]]) -> list[float]:
    return [b - a for own in sources for a, b in pairwise(sorted({tick.time for tick in own}))]


def _has_no_gap(sources: Iterable[list[Tick]]) -> bool:
    """If every row is an alarm, a gap means that the calm verdicts were left out."""
    steps = _steps(sources)
    return bool(steps) and max(steps) <= 2.5 * median(steps)


def _alarms(ticks: list[Tick], window: float | None) -> list[Tick]:
    """Windows that overlap or touch are one alarm."""
    alarms: list[Tick] = []
    for tick in sorted((tick for tick in ticks if tick.raised), key=lambda tick: tick.time):
        if window and alarms and tick.time - (alarms[-1].until or 0) <= window:
            alarms[-1] = alarms[-1]._replace(until=tick.time)
        else:
            alarms.append(tick)
    return alarms


def _one_for_each_time(ticks: list[Tick]) -> list[Tick]:
    """Where times are rounded, several verdicts share one; an alarm among them stands."""
    ranked = sorted(ticks, key=lambda tick: (tick.time, [None, False, True].index(tick.raised)))
    return list({tick.time: tick._replace(until=None) for tick in ranked}.values())


def _usual_step(file: Path, sources: Iterable[list[Tick]], longest: float) -> float:
    gaps = _steps(sources)
    if not gaps or median(gaps) > (1 + _ALIKE) * longest:
        raise InputError(
            f"{file} has an 'alarm' or 'label' column but no regular verdicts; log every verdict, "
            "or log each alarm as a row with 'start' and 'end'"
        )
    return round(median(gaps), 6)


def _check_label(table: Table, column: str, alarm_label: str | None) -> list[str]:
    """Even one label must be named: it may be the calm one, of a pipeline that never fired."""
    file, labels = table.file, sorted(set(table.values(column)))
    if alarm_label is None:
        raise InputError(f"{file} has the labels {some_of(labels)}; name the alarm's with --alarm")
    if folded(alarm_label) in map(folded, labels):
        return []
    alike = [label for label in labels if alarm_label.casefold() not in label.casefold()]
    if typos := get_close_matches(alarm_label, alike, cutoff=0.75):
        raise InputError(f"{file} has no label '{alarm_label}'; did you mean '{typos[0]}'?")
    return [f"{file} never says '{alarm_label}', only {some_of(labels) or 'nothing'}."]
