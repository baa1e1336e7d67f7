"""From what a pipeline said in a session to a log of alarms for each drive, or to no result."""

from bisect import bisect_left
from dataclasses import replace
from itertools import groupby, pairwise

from cabinbench.bench.streams.alarm_logs import AlarmLog, LogEntry
from cabinbench.bench.streams.alarm_tables import merge_alarms, one_for_each_time
from cabinbench.bench.streams.pipeline_session import Playing, Session
from cabinbench.bench.streams.pipeline_timing import Placed, usual_step
from cabinbench.core.data.times import RELATIVE
from cabinbench.core.text import counted
from cabinbench.runtime.replay.player import ON_TIME_MS

_SILENT_SECONDS, _SILENT_STEPS = 3, 5
"""A pipeline that gives steady verdicts counts as dead after the longer of these."""
_UNCOUNTED = 3  # frames that may be on their way while the pipeline counts


class SessionLogs:
    """`settings` has the pipeline's window and hold, and no entries."""

    def __init__(self, session: Session, settings: AlarmLog) -> None:
        self._session, messages = session, session.messages
        self._placed = session.sent.place_all(messages.said[:])
        self._times = [each.seen for each in self._placed]
        step = round(usual_step(self._times), 6) if messages.is_steady() else None
        self._settings = replace(settings, step=step, hold=settings.hold if step else 0)
        # A verdict counts at its window's end, which is this long after its newest frame.
        frames = settings.window_frames
        self._lead = settings.window / (2 * frames) if frames else 0
        self._shows_sight = any(each.raised or each.frames for each in self._placed)
        self._alarms = [] if step else self._lasting_alarms()

    def no_result(self, playing: Playing) -> str | None:
        """Why this drive says nothing about the pipeline, or None if it does."""
        session, start, end = self._session, playing.start, playing.end
        if why := playing.failure or session.messages.why_nothing():
            return why
        if trouble := next((why for at, why in session.troubles if start <= at <= end), None):
            return trouble
        return self._why_dead(playing) or session.messages.why_misread() or self._why_unseen()

    def _why_dead(self, playing: Playing) -> str | None:
        start, end, during = playing.start, playing.end, self._during(playing)
        step = self._settings.step
        longest = max(_SILENT_SECONDS, _SILENT_STEPS * (step or 0))
        counting = [each for each in during if each.frames is not None]
        for _, same in groupby(counting, key=lambda each: each.frames):
            times = [each.known for each in same]
            is_long = len(times) == len(counting) or times[-1] - times[0] > longest
            if len(times) > _SILENT_STEPS and is_long:
                return "the pipeline's count of frames stood still."
        if step:
            after = self._times[bisect_left(self._times, end) :][:1]
            times = [start + self._settings.window, *(each.seen for each in during)]
            for before, later in pairwise([*sorted(times), *after]):
                if min(later, end) - before > longest:
                    span = f"{before - start:.1f} to {min(later, end) - start:.1f} s"
                    return f"the pipeline was silent from {span}."
            if not after:
                return f"the pipeline fell silent at {max(0, self._times[-1] - start):.1f} s."
        elif not self._session.is_alive_after(end):
            return "the pipeline never spoke again, even to footage that had raised its alarm."
        return None

    def _why_unseen(self) -> str | None:
        """A pipeline that watches another camera, or none, is as calm as one that watches ours."""
        if self._session.saw_subscriber or self._shows_sight:
            return None
        return (
            f"nothing shows that the pipeline got the frames on {self._session.sink.name}; list a "
            "drive that raises its alarm, or have it count its frames."
        )

    def log_of(self, playing: Playing) -> AlarmLog:
        if self._settings.step:
            entries = one_for_each_time([self._entry(each) for each in self._during(playing)])
        else:
            entries = [
                alarm._replace(time=max(alarm.time, playing.start))
                for alarm in self._alarms
                if alarm.time - self._lead < playing.end and (alarm.until or 0) > playing.start
            ]
        own = [entry.shifted(-playing.start) for entry in entries]
        return replace(self._settings, entries={RELATIVE: {"": own}})

    def latencies_ms(self, playing: Playing) -> list[float]:
        return [1000 * each.latency for each in self._during(playing) if each.latency is not None]

    def cautions(self) -> list[str]:
        session, totals = self._session, self._session.totals
        notes = session.messages.cautions()
        if self._placed and all(each.latency is None for each in self._placed):
            notes.append(
                "The pipeline's latency is unknown, so its verdicts count for the frame that was "
                "being sent when they came. Have it repeat the stamp of its newest frame, or "
                "give latency_ms."
            )
        got, sent = session.sent.share_received(session.messages.said[:]) or (0, 0)
        if sent - got > _UNCOUNTED:
            notes.append(f"The pipeline counted only {max(0, got)} of {counted(sent, 'frame')}.")
        if totals.late > 0.01 * totals.frames:
            notes.append(
                f"{totals.late} of {counted(totals.frames, 'frame')} went out over {ON_TIME_MS} ms "
                f"late, the latest by {totals.latest_ms:.0f} ms."
            )
        return notes

    def _during(self, playing: Playing) -> list[Placed]:
        first, after = (bisect_left(self._times, time) for time in (playing.start, playing.end))
        return self._placed[first:after]

    def _entry(self, placed: Placed) -> LogEntry:
        time = placed.seen + self._lead
        return LogEntry(time, placed.raised, placed.known - time, until=time)

    def _lasting_alarms(self) -> list[LogEntry]:
        """An alarm lasts until a calm message. With none, it lasts while it is repeated."""
        entries = [self._entry(each) for each in self._placed if each.raised is not None]
        if not self._session.messages.marks_ends:
            return merge_alarms(entries, self._settings.window)
        changes = [next(same) for _, same in groupby(entries, key=lambda entry: entry.raised)]
        ends = [*(change.time for change in changes[1:]), self._session.sent.reached + self._lead]
        return [
            own._replace(until=end) for own, end in zip(changes, ends, strict=True) if own.raised
        ]
