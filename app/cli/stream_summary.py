"""The stream commands' results as text."""

from collections.abc import Sequence
from pathlib import Path

from cabinbench.bench.runs.folder import REPORT
from cabinbench.bench.runs.results import fraction
from cabinbench.bench.streams import findings
from cabinbench.bench.streams.attack_file import AttackFile
from cabinbench.bench.streams.results import Score, StreamResults
from cabinbench.cli.messages import printable
from cabinbench.cli.summary import print_table
from cabinbench.core.text import counted, number, percent, span
from cabinbench.runtime.live.statistics import RunSummary
from cabinbench.runtime.replay.player import ON_TIME_MS, ReplaySummary


def describe_run(totals: RunSummary) -> str:
    latency = totals.latency_ms
    parts = [
        f"{counted(totals.frames_read, 'frame')} read, {totals.frames_dropped} lost",
        f"{counted(totals.windows, 'window')} judged, {totals.windows_dropped} dropped",
        counted(totals.alarms, "alarm"),
    ]
    if totals.real_time and latency.p50 is not None:
        parts.append(f"latency {latency.p50:.1f} ms at the median, {latency.max:.1f} ms at most")
        parts.append(f"{totals.deadline_misses} missed the {totals.deadline_ms:g} ms deadline")
    if totals.faults:
        parts.append("faults: " + ", ".join(f"{kind} {n}" for kind, n in totals.faults.items()))
    if totals.lines_dropped:
        parts.append(f"{counted(totals.lines_dropped, 'line')} of output not read in time")
    lines = ["; ".join(parts) + "."]
    for source in totals.sources:
        if source.unseen:
            why = ", ".join(source.faults) or "it ran for less than one window"
            lines.append(f"No verdict on {source.source}: {why}.")
    return "\n".join(map(printable, lines))


def print_attack(crafted: AttackFile, out: Path) -> None:
    held, hiding = crafted.held_out, crafted.settings["aim"] == "hide"
    print(printable(f"{crafted.spec} was crafted on {counted(len(crafted.crafted_on), 'clip')}."))
    if held.success and held.random_success:
        right = "raise a true alarm" if hiding else "are rightly quiet"
        clips = f"{held.clips} others ({printable(held.split)}) that {right}"
        print(f"On {clips}, at {held.alignments} alignments each:")
        effect = "hid the alarm" if hiding else "raised an alarm"
        if "alarm" in crafted.settings:
            effect = f"{'hid' if hiding else 'raised'} {crafted.alarm}"
        rows = [["attack", effect, "windows", "95% interval"]]
        for name, rate in (("crafted", held.success), ("random", held.random_success)):
            rows.append([name, percent(rate.rate), fraction(rate), span(rate.interval)])
        print_table(rows)
        print(f"It worked at every alignment on {fraction(held.at_every_alignment)} clips.")
    else:
        print("No other clip was there to try it on, so its success is unknown.")
    if crafted.through:
        print(f"The gradients of the {crafted.through} graph gave the stronger attack.")
    for note in (*(f"Left out: {why}" for why in held.unscored.values()), *crafted.cautions):
        print(printable(f"Note: {note}"))
    print(printable(f"Attack: {out}"))


def print_replayed(replayed: ReplaySummary) -> None:
    how = "" if replayed.encoded else ", without encoding again"
    frames = counted(replayed.frames, "frame")
    print(f"Sent {frames} ({replayed.seconds:.1f} s), {replayed.attacked} attacked{how}.")
    if replayed.paced:
        latest = f"the latest by {replayed.latest_ms:.1f} ms"
        print(f"{replayed.late} were over {ON_TIME_MS} ms late; {latest}.")
    if replayed.encoded and replayed.late > 0.01 * replayed.frames:
        print("Note: to spare this CPU, replay into a .mp4 file first, and then replay that.")
    unreadable = [findings.left_out(replayed.unreadable)] if replayed.unreadable else []
    for note in (*replayed.cautions, *unreadable):
        print(printable(f"Note: {note}"))


def print_scores(results: StreamResults, out: Path | None) -> None:
    is_fleet = len(results.drives) > 1
    _print_score_table(results.scores, clustered=is_fleet)
    for line in (*findings.fault_timings(results), *findings.latencies(results)):
        print(printable(line))
    print(printable(findings.headline(results)))
    for point in results.operating_points:
        print(printable(findings.choice_in_words(point)))
        if point.scores[1:]:
            _print_score_table(point.scores, clustered=True)
    for setup, lines in findings.lines_for_the_model(results).items():
        print(printable(f"For {setup}, put this in model.yaml:"))
        print("\n".join(map(printable, lines.splitlines())))
    several = len({judged.alarm for judged in results.requirements}) > 1
    for judged in results.requirements:
        where = (f" for {judged.alarm}" if several else "") + f" on {judged.setup}"
        found = judged.found + (where if judged.setup else "")
        print(printable(f"{judged.outcome.upper()}: {judged.text}: {found}. {judged.reason}"))
    if results.requirements:
        print(findings.gate_in_words(results))
    for caution in findings.cautions(results):
        print(printable(f"Note: {caution}"))
    if out:
        print(printable(f"Report: {out / REPORT}"))


def _print_score_table(scores: Sequence[Score], *, clustered: bool) -> None:
    rows = [["condition", "missed", "95% interval", "s to alarm", "longest", "false", "in"]]
    rows[0] += ["an hour", "95% interval" if clustered else "at most", "quiet clips alarmed"]
    for score in scores:
        missed, bound = score.missed_alarms, findings.per_hour(score.false_alarms_per_hour_at_most)
        is_empty = not (missed or score.quiet_hours or score.blind_hours)
        rows.append(
            [
                score.name,
                "no result" if is_empty else fraction(missed),
                span(missed.interval if missed else None),
                number(score.median_seconds_to_alarm, ".1f"),
                number(score.longest_seconds_to_alarm, ".1f"),
                "-" if is_empty else str(score.false_alarms),
                findings.duration(score.quiet_hours),
                findings.per_hour(score.false_alarms_per_hour),
                findings.per_hour_span(score.false_alarms_interval) if clustered else bound,
                fraction(score.quiet_clips_alarmed),
            ]
        )
    print_table(rows)
