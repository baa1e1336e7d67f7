"""The camera scenario: the real loop, on a recording that is played at its own pace."""

import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from functools import partial
from itertools import count, islice
from pathlib import Path

import numpy as np

from cabinbench.bench.timing.results import Reading, Watched, Window
from cabinbench.core.errors import EngineError
from cabinbench.core.model.description import ClipShape
from cabinbench.core.protocols import Clips, Image
from cabinbench.core.video.encoding import write_h264
from cabinbench.core.video.playback import Frame, play
from cabinbench.device_profiles import sampling, surroundings
from cabinbench.device_profiles.profiles import Camera
from cabinbench.runtime.live.health import Viewer
from cabinbench.runtime.live.loop import Loop, OpenEngine
from cabinbench.runtime.live.queues import Event
from cabinbench.runtime.live.settings import LoopSettings
from cabinbench.runtime.sources.base import Source
from cabinbench.runtime.threads import Worker, opencv_on_one_thread

_CLIPS_RECORDED = 2
_SENSOR_NOISE = 4
_FRAMES_STAGED = 60


def record(path: Path, clips: Clips, shape: ClipShape, camera: Camera) -> None:
    """The clips at the camera's size and rate, with the noise that makes decoding cost."""
    import cv2

    frames, rng = np.concatenate(list(clips[:_CLIPS_RECORDED])), np.random.default_rng(0)
    size = (camera.width + camera.width % 2, camera.height + camera.height % 2)
    shown = max(1, round((shape.seconds or 1) * camera.fps * len(frames) / shape.frames))

    def pictures() -> Iterator[Image]:
        for index in range(shown):
            noise = rng.integers(2 * _SENSOR_NOISE, size=(*size[::-1], 3), dtype=np.uint8)
            yield np.asarray(cv2.add(cv2.resize(frames[index * len(frames) // shown], size), noise))

    write_h264(path, pictures(), fps=camera.fps)


def watch(open_engine: OpenEngine, recording: Path, settings: LoopSettings) -> Watched:
    events: list[Event] = []
    source = Source(recording.name, partial(_again_and_again, recording), live=False)
    ended, readings = threading.Event(), list[Reading]()
    others, overcurrent = surroundings.processor_seconds(), surroundings.overcurrent_events()
    began = time.time()

    def look() -> None:
        while not ended.wait(1):
            throttled, gpu_mhz = surroundings.is_throttled(), surroundings.gpu_mhz()
            readings.append(Reading(time=time.time(), throttled=throttled, gpu_mhz=gpu_mhz))

    with opencv_on_one_thread():
        with sampling.sampling() as sampled:
            looker = Worker(look)
            try:
                Loop(open_engine, [source], settings, events.append).run(
                    threading.Event(), lambda _: None
                )
            finally:
                ended.set()
                looker.join()
        finished = time.time()
        busy = surroundings.others_since(others, finished - began)
        stages = _stages(recording, settings.card.clip)
    for moment, line in zip(np.linspace(began, finished, len(sampled)), sampled, strict=True):
        readings.append(Reading(time=moment, watts=line.watts, celsius=line.hottest))
    for event in events:
        if event["event"] == "fault" and event["fault"] in ("lost", "engine_failed"):
            raise EngineError(event["reason"])
    first, start = next(play(recording)), events[0]["clock"]
    height, width, _ = first.picture().shape
    return Watched(
        camera=Camera(width=width, height=height, fps=float(1 / (first.length or 1))),
        rate=settings.rate,
        windows=windows_in(events, settings),
        stages=stages,
        readings=sorted(
            (
                r.model_copy(update={"time": round(r.time - start, 2)})
                for r in readings
                if r.time >= start
            ),
            key=lambda r: r.time,
        ),
        overcurrent_events=None
        if overcurrent is None
        else (surroundings.overcurrent_events() or 0) - overcurrent,
        peak_memory_mb=None,
        other_programs=busy,
    )


def windows_in(events: list[Event], settings: LoopSettings) -> list[Window]:
    """Every window that was due, whether or not the loop got to it."""
    first, step = settings.window, settings.step
    latencies = {
        round((event["time"] - first) / step): event["latency_ms"]
        for event in events
        if event["event"] == "verdict"
    }
    due = (Fraction(str(settings.seconds)) - first) // step + 1
    return [Window(time=float(first + n * step), latency=latencies.get(n)) for n in range(due)]


def _again_and_again(recording: Path) -> Iterator[Frame]:
    offset = Fraction(0)
    for _ in count():
        for frame in play(recording):
            yield replace(frame, time=offset + frame.time)
        offset += frame.time + (frame.length or 1)


def _stages(recording: Path, shape: ClipShape) -> dict[str, list[float]]:
    """For one frame. They are timed apart from the loop, whose threads would disturb them."""
    stages: dict[str, list[float]] = {"decode": [], "scale": []}
    viewer, ready = Viewer(shape), time.perf_counter()
    for frame in islice(_again_and_again(recording), _FRAMES_STAGED):
        decoded = time.perf_counter()
        viewer(frame)
        stages["decode"].append(1000 * (decoded - ready))
        ready = time.perf_counter()
        stages["scale"].append(1000 * (ready - decoded))
    return stages
