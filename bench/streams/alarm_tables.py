"""Reading any pipeline's log, which has a row for each verdict, each window or each alarm."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from itertools import pairwise
from pathlib import Path
from statistics import median

from cabinbench.bench.streams import logs
from cabinbench.bench.streams.alarm_logs import (
    USUAL_WINDOW,
    AlarmLog,
    Entries,
    LogEntry,
    from_our_events,
)
from cabinbench.bench.streams.pipeline_fields import MessageFields, as_flag
from cabinbench.core.data import tables
from cabinbench.core.data.columns import find_column, label_column
from cabinbench.core.data.incident_labels import means_alarm
from cabinbench.core.data.tables import Cells, Table
from cabinbench.core.errors import InputError, some_of
from cabinbench.core.reading import read_text
from cabinbench.core.text import counted, folded
from cabinbench.runtime.live.statistics import FORMAT
from cabinbench.runtime.replay.playlist import Span

ALARM = ("alarm", "isalarm", "alarmon", "alarmed", "alert", "isalert", "raised", "triggered")
_FEW_ROWS = 20
_PREDICTIONS = ("prediction", "predicted", "predictedlabel", "predictedclass", "pred", "verdict")
_PROBABILITY = ("alarmprobability", "probability", "prob", "score", "confidence")
_LONGEST_STEP = 10
_ALIKE = 0.1  # how far a pipeline's windows differ in length


def read_alarm_log(
    file: Path,
    alarm_label: str | None,
    *,
    fps: float | None = None,
    threshold: float | None = None,
    fields: Sequence[str] = (),
) -> AlarmLog:
    """With a `threshold`, the logged probabilities decide what is an alarm."""
    if fields:
        table = _table_of_messages(file, MessageFields.parse(fields), alarm_label)
        return _from_table(table, alarm_label, fps, threshold, repeats_within=USUAL_WINDOW)
    log = logs.read_log(file, "start", FORMAT)
    if isinstance(log, Table):
        return _from_table(log, alarm_label, fps, threshold)
    return from_our_events(log, alarm_label, threshold)


def _table_of_messages(file: Path, fields: MessageFields, alarm_label: str | None) -> Table:
    """What the fields name, and beside it each plain value that they leave alone."""
    text = None if tables.is_spreadsheet(file) else read_text(file)
    messages = None if text is None else tables.read_json_lines(file, text)
    if messages is None:
        named = {path for paths in fields.paths.values() for path in paths}
        table = tables.read_table(file, lambda names: bool(named.intersection(names)), text=text)
        if table is None:
            raise InputError(f"{file} has no JSON lines, and no header with {some_of(named)}")
        messages = list(table.rows)
    fields.check_found([message for _, message in messages], file)
    rows = [(place, fields.flatten(message, alarm_label)) for place, message in messages]
    if fields.paths.keys() & {"alarm", "label", "probability"}:  # others are of another kind
        kept = {place for place, row in rows if row.keys() & {"alarm", "label", "probability"}}
        rows, messages = ([item for item in own if item[0] in kept] for own in (rows, messages))
    rest = (fields.unnamed(message) for _, message in messages)
    return tables.table_of(
        file, [(at, more | row) for (at, row), more in zip(rows, rest, strict=True)]
    )


def alarm_spellings(table: Table, column: str, alarm_label: str) -> set[str]:
    """The column's values that mean the alarm. One that nearly does is refused."""
    places = {row[column]: place for place, row in reversed(table.rows)}
    return {label for label, place in places.items() if means_alarm(label, alarm_label, place)}


def _from_table(
    table: Table,
    alarm_label: str | None,
    fps: float | None,
    threshold: float | None,
    repeats_within: float | None = None,
) -> AlarmLog:
    """Alarms that are at most `repeats_within` apart are one, sent again for each frame."""
    if verdicts := [(at, row) for at, row in table.rows if row.get("event") == "verdict"]:
        table = replace(table, rows=verdicts)  # as in a table of all that `run` printed
    flag, label = find_column(table, ALARM), label_column(table, _PREDICTIONS)
    latency = find_column(table, ["latencyms"])
    known, time_of = [flag, label, latency], logs.frame_timer(fps)
    if threshold is not None:
        flag, label = _probability_column(table), None
        known.append(flag)
    timed = logs.read_timed(table, time_of, exclude=known, of_verdicts=bool(flag or label))
    if any(timed.sources) and "" in timed.sources:
        place = table.rows[timed.sources.index("")][0]
        raise InputError(f"{place}: the source is empty, where other rows name one; fill it in")
    cautions = list(timed.cautions)
    if label and not flag and table.rows:
        cautions += _check_label(table, label, alarm_label)
    if threshold is not None and flag:
        raised = [_reaches(place, row[flag], threshold) for place, row in table.rows]
    else:
        raised = _read_raised(table, flag, label, alarm_label)
    delays = [_read_delay(place, row, latency) - _lead(row) for place, row in table.rows]
    has_calm_rows = not all(raised)

    entries: Entries = {}
    step = window = None
    for base, spans in reversed(timed.spans.items()):  # the first base has the last word
        by_source = defaultdict(list)
        for source, span, on, delay in zip(timed.sources, spans, raised, delays, strict=True):
            by_source[source].append(LogEntry(span[0], on, delay, until=span[1]))
        window = _window_length(spans, by_source.values(), has_calm_rows, has_flag=bool(flag))
        if window:  # a window's verdict comes at its end
            for own in by_source.values():
                own[:] = [entry._replace(time=entry.until or entry.time) for entry in own]
        has_every_verdict = has_calm_rows or (flag and _has_no_gap(by_source.values()))
        if has_every_verdict and (window or not timed.has_ends):
            found = {source: one_for_each_time(own) for source, own in by_source.items()}
            step = _usual_step(table.file, found.values(), max(_LONGEST_STEP, window or 0))
        else:
            within = window or repeats_within
            found = {source: merge_alarms(own, within) for source, own in by_source.items()}
        entries = {base: found or {"": []}} | entries
    if step or window:
        cautions += _check_shared_times(table, timed)
    if unread := sorted(timed.unread):
        if not (flag or label):
            _check_not_verdicts(table, unread, next(iter(entries.values())).values())
        meaning = "a sound verdict" if step else "an alarm"
        columns = some_of(unread)
        cautions.append(f"Rows of {table.file} count as {meaning}, whatever their {columns}.")
    return AlarmLog(
        entries,
        step,
        window or USUAL_WINDOW,
        alarm_label=alarm_label,
        cautions=cautions,
        possible_sources=timed.possible_sources,
    )


def _check_shared_times(table: Table, timed: logs.TimedRows) -> list[str]:
    """Several verdicts for one time may come from rounded times, or from several cameras.

    They are refused if some column has a few values that tell them apart, as cameras' names would.
    """
    by_time, spans = defaultdict(list), next(iter(timed.spans.values()))
    for (_, row), source, span in zip(table.rows, timed.sources, spans, strict=True):
        by_time[source, span].append(row)
    if not (shared := [rows for rows in by_time.values() if len(rows) > 1]):
        return []
    for name in timed.possible_sources:
        told_apart = sum(len({row[name] for row in rows}) > 1 for rows in shared)
        has_few_values = len(set(table.values(name))) <= 2 * max(map(len, shared))
        if has_few_values and told_apart >= len(shared) / 2:
            raise InputError(
                f"{table.file} has several verdicts for one time, which differ in '{name}'; if it "
                "tells cameras or drives apart, rename it to 'source', and otherwise to 'notes'"
            )
    return [
        f"{table.file} has several verdicts for {counted(len(shared), 'time')}. They count as one, "
        "which is an alarm if any is; if they are from several cameras, add a column 'source'."
    ]


def _check_not_verdicts(table: Table, unread: list[str], sources: Iterable[list[LogEntry]]) -> None:
    """Refuse steady rows with no known verdict column, since each would count as an alarm."""
    varying = [name for name in unread if len(set(table.values(name))) > 1]
    gaps = _gaps_between(sources)
    if varying and len(gaps) >= _FEW_ROWS and max(gaps) <= min(_LONGEST_STEP, 2.5 * min(gaps)):
        raise InputError(
            f"{table.file} seems to have a row for every verdict, but doesn't say which are "
            f"alarms; add a column 'alarm' of true and false, or rename one of {some_of(varying)} "
            "to 'alarm' or 'label'"
        )


def _read_raised(
    table: Table, flag: str | None, label: str | None, alarm_label: str | None
) -> list[bool | None]:
    """Whether each row is an alarm, or None where the pipeline had no verdict."""
    if flag is None:
        if label is None:
            return [True] * len(table.rows)
        alarms = alarm_spellings(table, label, alarm_label or "")
        return [row[label] in alarms if row[label] else None for _, row in table.rows]
    raised = [_read_flag(place, row[flag]) for place, row in table.rows]
    if label:
        # Where calm verdicts are labelled too, an alarm with no label is only left on by a fault.
        labelled = [bool(row[label]) for _, row in table.rows]
        if (False, True) in zip(raised, labelled, strict=True):
            return [on if has or not on else None for on, has in zip(raised, labelled, strict=True)]
    return raised


def _read_flag(place: str, text: str) -> bool | None:
    if (flag := as_flag(text)) is None and text:
        raise InputError(f"{place}: alarm is '{text[:40]}'; give true or false, or 1 or 0")
    return flag


def _probability_column(table: Table) -> str:
    if column := find_column(table, _PROBABILITY):
        return column
    raise InputError(f"--threshold needs the alarm's probability; give {table.file} that column")


def _reaches(place: str, text: str, threshold: float) -> bool | None:
    with suppress(ValueError):
        if not text or 0 <= (probability := float(text.replace(",", "."))) <= 1:
            return probability >= threshold if text else None
    raise InputError(f"{place}: the probability is '{text[:40]}'; give a number from 0 to 1")


def _read_delay(place: str, row: Cells, column: str | None) -> float:
    """A row's latency in seconds.

    An empty `clock` marks a run that didn't keep to real time, whose latency means nothing.
    """
    if column is None or not row[column] or row.get("clock") == "":
        return 0
    with suppress(ValueError):
        if 0 <= (milliseconds := float(row[column].replace(",", "."))) < 1e9:
            return milliseconds / 1000
    raise InputError(f"{place}: {column} is '{row[column][:40]}'; give milliseconds")


def _lead(row: Cells) -> float:
    """How long before its window's end a verdict of `run` had its newest frame."""
    with suppress(KeyError, ValueError):
        return float(row["time"]) - float(row["frame_time"])
    return 0


def _window_length(
    spans: list[Span], sources: Iterable[list[LogEntry]], has_calm_rows: bool, *, has_flag: bool
) -> float | None:
    """The rows' length in seconds if they are windows, or None if they are alarms.

    Windows are nearly all of one length. They overlap, or follow one another with a verdict each.
    """
    lengths = [end - start for start, end in spans]
    if len(lengths) < 2 or not (length := median(lengths)):
        return None
    if sum(abs(each - length) <= _ALIKE * length for each in lengths) < 0.8 * len(lengths):
        return None
    if not (gaps := _gaps_between(sources)):
        return None
    if has_calm_rows:
        is_regular = median(gaps) <= max(_LONGEST_STEP, (1 + _ALIKE) * length)
    else:
        is_regular = min(gaps) < (1 - _ALIKE) * length or (has_flag and max(gaps) <= length)
    return round(length, 6) if is_regular else None


def _gaps_between(sources: Iterable[list[LogEntry]]) -> list[float]:
    return [b - a for own in sources for a, b in pairwise(sorted({entry.time for entry in own}))]


def _has_no_gap(sources: Iterable[list[LogEntry]]) -> bool:
    """If every row is an alarm, a gap means that the calm verdicts were left out."""
    gaps = _gaps_between(sources)
    return bool(gaps) and max(gaps) <= 2.5 * median(gaps)


def merge_alarms(entries: list[LogEntry], window: float | None) -> list[LogEntry]:
    """Keep the entries that are alarms. Windows that overlap or touch make one alarm."""
    alarms: list[LogEntry] = []
    for entry in sorted((entry for entry in entries if entry.raised), key=lambda entry: entry.time):
        if window and alarms and entry.time - (alarms[-1].until or 0) <= window:
            alarms[-1] = alarms[-1]._replace(until=max(entry.time, entry.until or 0))
        else:
            alarms.append(entry)
    return alarms


def one_for_each_time(entries: list[LogEntry]) -> list[LogEntry]:
    """Where times are rounded, several verdicts share one; an alarm among them stands."""
    ranked = sorted(
        entries, key=lambda entry: (entry.time, [None, False, True].index(entry.raised))
    )
    return list({entry.time: entry._replace(until=None) for entry in ranked}.values())


def _usual_step(file: Path, sources: Iterable[list[LogEntry]], longest: float) -> float:
    gaps = _gaps_between(sources)
    if not gaps or median(gaps) > (1 + _ALIKE) * longest:
        raise InputError(
            f"{file} has an 'alarm' or 'label' column but no regular verdicts; log every verdict, "
            "or log each alarm as a row with 'start' and 'end'"
        )
    return round(median(gaps), 6)


def _check_label(table: Table, column: str, alarm_label: str | None) -> list[str]:
    """The alarm's label must be named even if the log has only one, which may be the calm one."""
    file, labels = table.file, sorted(set(table.values(column)))
    if alarm_label is None:
        raise InputError(f"{file} has the labels {some_of(labels)}; name the alarm's with --alarm")
    if folded(alarm_label) in map(folded, labels):
        return []
    alike = [label for label in labels if alarm_label.casefold() not in label.casefold()]
    if typos := get_close_matches(alarm_label, alike, cutoff=0.75):
        raise InputError(f"{file} has no label '{alarm_label}'; did you mean '{typos[0]}'?")
    return [f"{file} never says '{alarm_label}', only {some_of(labels) or 'nothing'}."]
