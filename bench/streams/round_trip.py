"""A stream through replay and our own loop, in memory, and its score."""

from collections.abc import Iterator
from dataclasses import dataclass

from cabinbench.bench.streams.alarm_logs import from_our_events
from cabinbench.bench.streams.logs import Rows
from cabinbench.bench.streams.results import Score
from cabinbench.bench.streams.scoring import score_log
from cabinbench.bench.streams.truth import from_replay
from cabinbench.core.video.playback import Frame
from cabinbench.engines.engine import Engine
from cabinbench.runtime.live.capture import Stretch
from cabinbench.runtime.live.loop import decide, start_event
from cabinbench.runtime.live.monitor import Monitor
from cabinbench.runtime.live.settings import LoopSettings
from cabinbench.runtime.replay.h264 import through_h264
from cabinbench.runtime.replay.log import frame_line
from cabinbench.runtime.replay.pictures import Treatment
from cabinbench.runtime.replay.playlist import Cue, Playlist


@dataclass(frozen=True)
class RoundTrip:
    """The loop's own windows, checks and alarm rule, on one thread since nothing is timed."""

    engine: Engine
    settings: LoopSettings
    playlist: Playlist

    def score(self, treatment: Treatment, crf: int | None) -> list[Score]:
        """With no `crf`, the stream is lossless."""
        said, played = self.logs(treatment, crf)
        return score_log(from_our_events(said), from_replay(played))

    def logs(self, treatment: Treatment, crf: int | None) -> tuple[Rows, Rows]:
        """What `run` would print, and what `replay` would log."""
        said: Rows = []
        monitor = Monitor("", self.settings, lambda event: said.append(("the loop", event)))
        said.append(("the loop", start_event(self.settings, self.engine.info, [""], live=False)))
        played: Rows = [("the replay", {"incidents_known": True})]
        stretch = Stretch(self.settings, monitor)
        for cue, frame in self._frames(treatment, crf):
            played.append(("the replay", frame_line(cue)))
            stretch.show(frame, live=False)
            for job in stretch.jobs(frame.time + frame.length, len(played)):
                decide(self.engine.backend, self.engine.rule, monitor, job)
        return said, played

    def _frames(self, treatment: Treatment, crf: int | None) -> Iterator[tuple[Cue, Frame]]:
        form, pictures = treatment.start(self.playlist, even=crf is not None, steady=False)
        if crf is not None:
            yield from through_h264(form, pictures, crf)
            return
        for cue, picture in pictures:
            yield cue, Frame(cue.time, picture.view, form.aspect, cue.length)
