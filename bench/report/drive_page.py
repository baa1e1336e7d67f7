"""What the report shows of whole drives: curves, mistakes and timelines, within a size limit."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from cabinbench.bench.drives import timelines
from cabinbench.bench.report.plots import Plot, draw_charts
from cabinbench.bench.report.series import Chart, Line
from cabinbench.bench.streams import findings
from cabinbench.bench.streams.results import (
    ConditionResult,
    DriveFacts,
    IncidentResult,
    Score,
    StreamResults,
)

TIMELINE_BYTES, MISTAKE_BYTES = 4_500_000, 3_500_000
"""For all the results on one page, which then stays under 10 MB."""
_ROW_BYTES, _MOST_POINTS = 330, 120
_CURVE = Chart(
    "Missed incidents against false alarms",
    "false alarms an hour",
    "missed incidents",
    "Over all thresholds, down to where the alarm is on for a quarter of the quiet time. A ring "
    "marks the shipped threshold. No false alarm at all is drawn as half of one.",
    style="line",
    log_x=True,
)


class TimelineRow(NamedTuple):
    """One condition on one drive. The last five are SVG paths, in a box `steps` wide."""

    name: str
    steps: int
    threshold: str
    probability: str
    incidents: str
    alarms: str
    faults: str


class ShownMistake(NamedTuple):
    kind: str
    score: str
    source: str
    time: float
    image: str | None


class DriveView(NamedTuple):
    plots: list[Plot]
    mistakes: list[ShownMistake]
    mistake_count: int
    timelines: list[tuple[DriveFacts, list[TimelineRow]]]


def drive_view(results: StreamResults, sharing: int) -> DriveView:
    """`sharing` is how many results share the page."""
    mistakes = list(_mistakes(results))
    shown = _mistakes_that_fit(mistakes, MISTAKE_BYTES // sharing)
    drawn = _timelines_that_fit(results, mistakes, TIMELINE_BYTES // sharing)
    return DriveView(draw_charts(_charts(results)), shown, len(mistakes), drawn)


def clock_time(seconds: float) -> str:
    minutes, tenths = divmod(round(10 * seconds), 600)
    return f"{minutes // 60}:{minutes % 60:02}:{tenths / 10:04.1f}"


STREAM_FILTERS = (
    *(findings.cautions, findings.duration, findings.headline, findings.per_hour),
    *(findings.per_hour_span, findings.gate_in_words, findings.choice_in_words),
    *(findings.lines_for_the_model, findings.fault_timings, findings.latencies),
    *(drive_view, clock_time),
)


def _charts(results: StreamResults) -> Iterator[Chart]:
    lines = defaultdict(list)
    for score, played in zip(results.scores, results.conditions, strict=True):
        if line := _curve(score, played):
            lines[played.alarm].append(line)
    for alarm, own in lines.items():
        title = _CURVE.title + (f": {alarm}" if len(lines) > 1 else "")
        yield _CURVE._replace(title=title, lines=own)


def _curve(score: Score, played: ConditionResult) -> Line | None:
    if not (played.curve and score.missed_alarms and score.quiet_hours):
        return None
    least, incidents = 0.5 / score.quiet_hours, score.missed_alarms.of
    points = list(zip(played.curve.false_alarms_per_hour, played.curve.missed, strict=True))
    runs = (list(same) for _, same in groupby(points, key=lambda point: point[1]))
    corners = [point for run in runs for point in dict.fromkeys([run[0], run[-1]])]
    corners = [*corners[:: len(corners) // _MOST_POINTS + 1], corners[-1]]
    shipped = max(least, score.false_alarms_per_hour or 0), score.missed_alarms.rate
    x, y = [max(least, rate) for rate, _ in corners], [missed / incidents for _, missed in corners]
    return Line(score.name, x, y, marks=[shipped])


def _mistakes(results: StreamResults) -> Iterator[ShownMistake]:
    images = {(each.score, each.source, each.time): each.image for each in results.thumbnails}
    for score in results.scores:
        for kind, moments in (("Missed", score.missed_at), ("False alarm", score.false_at)):
            for at in moments:
                key = score.name, at.source, at.time
                yield ShownMistake(kind, *key, images.get(key))


def _mistakes_that_fit(mistakes: Sequence[ShownMistake], room: int) -> list[ShownMistake]:
    """Those with a thumbnail have first call on the room."""
    kept = set()
    for index, mistake in sorted(enumerate(mistakes), key=lambda pair: not pair[1].image):
        room -= _ROW_BYTES // 2 + len(mistake.image or "") + len(mistake.score + mistake.source)
        if room >= 0:
            kept.add(index)
    return [mistake for index, mistake in enumerate(mistakes) if index in kept]


def _timelines_that_fit(
    results: StreamResults, mistakes: Sequence[ShownMistake], room: int
) -> list[tuple[DriveFacts, list[TimelineRow]]]:
    """If not all fit, those with the most mistakes do."""
    incidents = defaultdict(list)
    for index, played in enumerate(results.conditions):
        for incident in played.incidents:
            incidents[index, incident.source].append(incident)
    counts, drawn = Counter(mistake.source for mistake in mistakes), {}
    for drive in sorted(results.drives, key=lambda drive: -counts[drive.name]):
        rows = [
            _row(score.name, played, drive, incidents[index, drive.name], results)
            for index, (score, played) in enumerate(
                zip(results.scores, results.conditions, strict=True)
            )
            if drive.name in played.timelines
        ]
        room -= len(drive.name) + sum(_ROW_BYTES + len(repr(tuple(row))) for row in rows)
        if room < 0:
            break
        drawn[drive.name] = rows
    return [(drive, drawn[drive.name]) for drive in results.drives if drive.name in drawn]


def _row(
    name: str,
    played: ConditionResult,
    drive: DriveFacts,
    incidents: Sequence[IncidentResult],
    results: StreamResults,
) -> TimelineRow:
    timeline, (start, end) = played.timelines[drive.name], drive.span
    steps, marked = len(timeline.state), ["0"] * len(timeline.state)
    for incident in incidents:
        first, last = (
            int((t - start) / (end - start) * steps) for t in (incident.start, incident.end - 1e-6)
        )
        for step in range(min(first, steps - 1), min(max(first, last) + 1, steps)):
            marked[step] = "1"
    threshold, both = results.alarms.get(played.alarm), timelines.ALARM + timelines.FAULT
    return TimelineRow(
        name,
        steps,
        f"M0 {timelines.HEIGHT * (1 - threshold):.1f}h{steps}" if threshold else "",
        _area(timeline.probability),
        _bars("".join(marked), "1", 0, 50),
        _bars(timeline.state, f"{timelines.ALARM}{both}", 41, 4),
        _bars(timeline.state, f"{timelines.FAULT}{both}", 46, 4),
    )


def _area(heights: str) -> str:
    path, before = f"M0 {timelines.HEIGHT}", 0
    for character, same in groupby(heights.replace(timelines.UNKNOWN, timelines.ZERO)):
        height = ord(character) - ord(timelines.ZERO)
        path, before = f"{path}v{before - height}h{len(list(same))}", height
    return f"{path}v{before}z"


def _bars(states: str, among: str, top: int, height: int) -> str:
    runs = (found.span() for found in re.finditer(f"[{among}]+", states))
    return "".join(f"M{first} {top}H{after}v{height}H{first}z" for first, after in runs)
