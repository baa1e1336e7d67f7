"""Playing a stream through replay and our own loop, in memory, and scoring the alarms."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

from cabinbench.bench.streams.alarm_logs import from_our_events
from cabinbench.bench.streams.attack_file import load_attack
from cabinbench.bench.streams.logs import Rows
from cabinbench.bench.streams.playlists import PlaybackOptions, ReplayInputReader, check_crf
from cabinbench.bench.streams.results import Score, StreamResults
from cabinbench.bench.streams.scoring import score_log
from cabinbench.bench.streams.truth import from_replay
from cabinbench.core.errors import InputError
from cabinbench.core.extras import require
from cabinbench.core.hashes import hash_path
from cabinbench.core.model.description import ModelCard
from cabinbench.core.options import EngineOptions
from cabinbench.core.progress import no_progress
from cabinbench.core.specs import parse_size
from cabinbench.core.text import counted, safe_text
from cabinbench.core.video.playback import Frame
from cabinbench.device_profiles.profiles import Camera
from cabinbench.engines.engine import Engine
from cabinbench.runtime.live.capture import Segment
from cabinbench.runtime.live.loop import start_event
from cabinbench.runtime.live.monitor import SourceMonitor
from cabinbench.runtime.live.settings import LoopOptions, LoopSettings
from cabinbench.runtime.replay.h264 import CRF, through_h264
from cabinbench.runtime.replay.log import frame_line
from cabinbench.runtime.replay.pictures import FrameTransform
from cabinbench.runtime.replay.playlist import Playlist


class RoundTripOptions(EngineOptions, PlaybackOptions, LoopOptions, total=False):
    attacks: Sequence[str | Path]


class RoundTrip:
    """Building one checks the options and reads the source, so that a mistake costs no export."""

    def __init__(self, source: str, card: ModelCard, options: RoundTripOptions) -> None:
        attacks = {Path(path): load_attack(Path(path)) for path in options.get("attacks", ())}
        self._settings = LoopSettings.from_options(card, options, real_time=False)
        if card.alarm is None:
            raise InputError(f"{card.name} has no 'alarm' label, so there are no alarms to score")
        require("cv2", "scaling video")
        check_crf(options.get("crf"))
        self._crf, self._progress = options.get("crf") or CRF, options.get("progress", no_progress)
        split = f", split {options['split']}" if options.get("split") else ""
        self._title = f"{Path(source).name}{split}, H.264 at CRF {self._crf}"
        clean = FrameTransform(size=parse_size(options.get("size")), fit=card.clip.fit)
        self._input = ReplayInputReader(source, options, next(iter(card.alarms)), card.labels).read(
            Camera()
        )
        if not (self._input.files and self._input.incidents_known):
            raise InputError(
                "give labelled clips, or a recording with --events (a header alone if none)"
            )
        self._conditions = {self._input.attack or "clean": clean}
        self._cautions = cautions = list(self._input.cautions)
        hashes = {hash_path(file) for file in self._input.files} if attacks else set()
        for path, attack in attacks.items():
            name = attack.spec if attack.spec not in self._conditions else str(path)
            self._conditions[name] = replace(clean, attack=attack.overlay.apply)
            if seen := len(hashes.intersection(attack.crafted_on)):
                cautions.append(f"{name} was crafted on {counted(seen, 'clip')} of these.")
            if (attack.model, attack.overlay.clip) != (card.name, card.clip):
                cautions.append(f"{name} was crafted for another model; its own may do more harm.")

    def score(self, engine: Engine) -> StreamResults:
        """Score each condition twice: lossless, and after H.264."""
        playlist, scores = Playlist(self._input.parts), []
        passes = list(product(self._conditions.items(), (None, self._crf)))
        for (name, transform), crf in self._progress(passes, "Playing"):
            events, frames = play_through_loop(playlist, transform, crf, engine, self._settings)
            found = score_log(from_our_events(events), from_replay(frames))
            self._check_all_played(found)
            for score in found:
                own = score.name if len(found) > 1 else name
                score.name = safe_text(f"{own}, {'H.264' if crf else 'lossless'}")
            scores += found
        return StreamResults(
            title=self._title,
            model=engine.card.name,
            engine=engine.info,
            window_seconds=float(self._settings.window),
            scores=scores,
            cautions=self._cautions + [f"{engine.info.name}: {c}" for c in engine.cautions],
            unreadable=self._input.unreadable,
        )

    def _check_all_played(self, scores: list[Score]) -> None:
        played = sum(s.too_short + (s.missed_alarms.of if s.missed_alarms else 0) for s in scores)
        if lost := sum(len(part.incidents) for part in self._input.parts) - played:
            events = counted(lost, "event")
            raise InputError(f"{events} can't be found in the video; check the times")


def play_through_loop(
    playlist: Playlist,
    transform: FrameTransform,
    crf: int | None,
    engine: Engine,
    settings: LoopSettings,
) -> tuple[Rows, Rows]:
    """Return what `run` would print, and what `replay` would log. With no `crf` it is lossless.

    It uses the loop's own windows, checks and alarm rule, on one thread since nothing is timed.
    """
    events: Rows = [("the loop", start_event(settings, engine.info, [""], live=False))]
    logged: Rows = [("the replay", {"incidents_known": True})]
    monitor = SourceMonitor("", settings, lambda event: events.append(("the loop", event)))
    segment = Segment(settings, monitor)
    video, pictures = transform.start(playlist, even=crf is not None, steady=False)
    exact = (
        (info, Frame(info.time, rgb.view, video.aspect, info.length)) for info, rgb in pictures
    )
    for info, frame in exact if crf is None else through_h264(video, pictures, crf):
        logged.append(("the replay", frame_line(info)))
        segment.add_frame(frame, live=False)
        for window in segment.close_windows(frame.time + frame.length, len(logged)):
            monitor.judge(window, engine.backend, engine.rule)
    return events, logged
