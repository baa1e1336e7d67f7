"""Playing a drive through the live loop's own windows and checks, under all conditions at once.

The drive is decoded once, a few frames at a time. While one thread decodes, others attack and
scale the frames before, and the thread that opened the engines judges the windows before those.
"""

import threading
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain
from typing import NamedTuple

from cabinbench.bench.drives.fleet import Recording
from cabinbench.bench.drives.plan import Condition
from cabinbench.bench.drives.traces import Trace, TraceRecorder
from cabinbench.core.errors import AttackError, UnreadableVideoError
from cabinbench.core.heap import release_freed_memory
from cabinbench.core.protocols import Image
from cabinbench.core.read_ahead import read_ahead
from cabinbench.core.text import safe_text
from cabinbench.core.video.playback import Frame
from cabinbench.core.video.timeline import LazyPicture
from cabinbench.engines.engine import Engine
from cabinbench.runtime.live.capture import Segment
from cabinbench.runtime.live.monitor import ClosedWindow, SourceMonitor
from cabinbench.runtime.live.settings import LoopSettings
from cabinbench.runtime.replay.h264 import H264Link
from cabinbench.runtime.replay.pictures import FrameTransform
from cabinbench.runtime.replay.playlist import FrameInfo, Playlist
from cabinbench.runtime.threads import opencv_on_one_thread

FAULT_WAIT = 20
"""The seconds that a fault is waited for, once a condition has begun."""
_FRAMES_AT_ONCE = 12

Frames = list[tuple[FrameInfo, Frame]]


class Setup(NamedTuple):
    engine: str
    defence: str | None


class Route(NamedTuple):
    """What a drive's frames go through on their way to the loop."""

    condition: str
    crf: int | None = None
    times_fault: bool = False
    """The condition then begins after the first window, and lasts only for `FAULT_WAIT`."""


class Task(NamedTuple):
    drive: Recording
    wanted: Mapping[Route, Sequence[Setup]]


class Played(NamedTuple):
    drive: str
    traces: dict[tuple[Route, Setup], Trace]
    unreadable: str | None = None


@dataclass(frozen=True)
class DrivePlayer:
    engines: Mapping[Setup, Engine]
    conditions: Mapping[str, Condition]
    settings: LoopSettings
    transform: FrameTransform
    threads: int

    def map(self, tasks: Iterable[Task]) -> Generator[Played, None, None]:
        yield from map(self.judge, tasks)

    def judge(self, task: Task) -> Played:
        try:
            with opencv_on_one_thread():
                return Played(task.drive.name, self._play(task))
        except UnreadableVideoError as error:
            return Played(task.drive.name, {}, safe_text(str(error)))
        finally:
            release_freed_memory()

    def _play(self, task: Task) -> dict[tuple[Route, Setup], Trace]:
        lanes = [_Lane(self, task.drive, *wanted) for wanted in task.wanted.items()]
        edges: list[float] = []
        frames = _noting_edges(task.drive, edges)
        # The file is opened on this thread, as glibc gives back little of what another has freed.
        frames = chain([next(frames)], frames)
        if lanes[1:]:
            frames = _converted_once(frames)
        windows: list[list[ClosedWindow]] = [[] for _ in lanes]
        with (
            closing(read_ahead(frames, size=_FRAMES_AT_ONCE, ahead=3)) as batches,
            ThreadPoolExecutor(min(len(lanes), self.threads)) as pool,
        ):
            for decoded in chain(batches, [[]]):  # the last turn only judges
                cutting = [pool.submit(lane.cut_windows, decoded) for lane in lanes]
                for lane, own in zip(lanes, windows, strict=True):
                    lane.judge(own)
                windows = [each.result() for each in cutting]
        return {key: trace for lane in lanes for key, trace in lane.traces(edges)}


def _noting_edges(drive: Recording, edges: list[float]) -> Iterator[tuple[FrameInfo, Frame]]:
    """The drive's frames. `edges` gets the start of each joined video, and then the end."""
    for info, frame in Playlist(drive.parts).frames():
        while len(edges) <= info.part:
            edges.append(float(info.time))
        yield info, replace(frame, time=info.time) if drive.parts[1:] else frame
    if not edges:
        raise UnreadableVideoError(f"{drive.name} has no frame to play")
    edges.append(float(info.time + info.length))


def _converted_once(frames: Iterator[tuple[FrameInfo, Frame]]) -> Iterator[tuple[FrameInfo, Frame]]:
    lock = threading.Lock()  # a stream's frames share one converter

    def picture(convert: LazyPicture) -> Image:
        with lock:
            return convert()

    for info, frame in frames:
        yield info, replace(frame, picture=partial(picture, cache(frame.picture)))


class _Lane:
    """One route. Its windows are cut once, and judged on each setup."""

    def __init__(
        self, player: DrivePlayer, drive: Recording, route: Route, setups: Sequence[Setup]
    ) -> None:
        settings, condition = player.settings, player.conditions[route.condition]
        self._route, self._engines, self._transform = route, player.engines, player.transform
        self._alter, self._alters_all = condition.alteration(drive), condition.needs_every_frame
        # One file is judged at its own size, as `run` would, even where that changes.
        self._one_size = bool(route.crf or drive.parts[1:] or player.transform.size)
        self._recorders = {setup: TraceRecorder(settings) for setup in setups}
        self._monitors = {s: SourceMonitor("", settings, to) for s, to in self._recorders.items()}
        self._segment = Segment(settings, self._monitors[setups[0]])
        self._frames = 0
        self._onset: float | None = None

    def cut_windows(self, frames: Frames) -> list[ClosedWindow]:
        windows: list[ClosedWindow] = []
        for info, frame in frames:
            if self._onset is not None and info.time > self._onset + FAULT_WAIT:
                break
            end, self._frames = info.time + info.length, self._frames + 1
            self._segment.add_frame(self._as_received(info, frame), live=False)
            windows += self._segment.close_windows(end, self._frames)
            if windows and self._route.times_fault and self._onset is None:
                self._onset = float(end)
        return windows

    def judge(self, windows: list[ClosedWindow]) -> None:
        for setup, monitor in self._monitors.items():
            for window in windows:
                monitor.judge(window, self._engines[setup].backend, self._engines[setup].rule)

    def traces(self, edges: list[float]) -> Iterator[tuple[tuple[Route, Setup], Trace]]:
        for setup, recorder in self._recorders.items():
            yield (self._route, setup), recorder.finish(edges, self._onset)

    def _as_received(self, info: FrameInfo, frame: Frame) -> Frame:
        """With no codec on the way, a frame is touched only if a window asks for its picture."""
        crf = self._route.crf
        if self._one_size:
            if self._frames == 1:
                self._video = self._transform.format_of(frame, even=bool(crf))
                self._link = H264Link(self._video, crf) if crf else None
            fitted = partial(self._transform.fitted, frame, self._video)
            frame = Frame(frame.time, fitted, self._video.aspect, frame.length)
        if self._alter and not (self._route.times_fault and self._onset is None):
            altered = partial(self._altered, frame)
            frame = replace(frame, picture=altered().view if self._alters_all else altered)
        return self._link.send(info, frame.picture()) if crf and self._link else frame

    def _altered(self, frame: Frame) -> Image:
        assert self._alter
        try:
            return self._alter(frame.picture(), float(frame.time), frame.aspect)
        except AttackError as error:
            raise AttackError(f"{self._route.condition}: {error}") from None
