"""The camera scenario: the real loop, on a recording that is played at its own pace."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from cabinbench.bench.timing.child import MeteredEngine
from cabinbench.bench.timing.results import CameraSamples, SensorReading, TimedWindow
from cabinbench.core.errors import EngineError, InputError
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.protocols import Clips, Image
from cabinbench.core.video.encoding import write_h264
from cabinbench.core.video.playback import Frame, play
from cabinbench.device_profiles import sampling, surroundings
from cabinbench.device_profiles.memory import MemoryMeter
from cabinbench.device_profiles.profiles import Camera
from cabinbench.engines.engine import Engine
from cabinbench.runtime.live.health import FrameChecker
from cabinbench.runtime.live.loop import LiveLoop
from cabinbench.runtime.live.queues import Event
from cabinbench.runtime.live.settings import LoopSettings
from cabinbench.runtime.sources.base import Source
from cabinbench.runtime.threads import SupervisedThread, opencv_on_one_thread

_CLIPS_RECORDED = 2
_SENSOR_NOISE = 4
_FRAMES_TIMED = 60


def record_camera(path: Path, clips: Clips, shape: ClipShape, camera: Camera) -> None:
    """Write the clips as H.264 at the camera's size and rate. Noise makes it as slow to decode."""
    import cv2

    frames, rng = np.concatenate(list(clips[:_CLIPS_RECORDED])), np.random.default_rng(0)
    size = (camera.width + camera.width % 2, camera.height + camera.height % 2)
    shown = max(
        1, round(float(shape.seconds_at(camera.fps) or 1) * camera.fps * len(frames) / shape.frames)
    )

    def pictures() -> Iterator[Image]:
        for index in range(shown):
            noise = rng.integers(2 * _SENSOR_NOISE, size=(*size[::-1], 3), dtype=np.uint8)
            yield np.asarray(cv2.add(cv2.resize(frames[index * len(frames) // shown], size), noise))

    write_h264(path, pictures(), fps=camera.fps)


def watch_camera(metered: MeteredEngine, recording: Path, settings: LoopSettings) -> CameraSamples:
    """Run the live loop on the recording, and sample the device meanwhile."""
    events: list[Event] = []
    source = Source(recording.name, partial(_play_for_ever, recording), live=False)

    @contextmanager
    def open_engine() -> Iterator[Engine]:
        with metered.open(spare_cores=1):
            yield metered.engine

    loop = LiveLoop(open_engine, [source], settings, events.append)
    others, overcurrent = surroundings.processor_seconds(), surroundings.overcurrent_events()
    began = time.time()
    with opencv_on_one_thread():
        with _reading_sensors(metered.memory) as readings:
            totals = loop.run(threading.Event(), lambda _: None)
        busy = surroundings.others_since(others, time.time() - began)
        stages = _time_frame_stages(recording, settings.card.clip)
    for event in events:
        if event["event"] == "fault" and event["fault"] in ("lost", "engine_failed"):
            raise EngineError(event["reason"])
    for reading in readings:
        reading.time = round(reading.time - events[0]["clock"], 2)
    if overcurrent is not None:
        overcurrent = (surroundings.overcurrent_events() or 0) - overcurrent
    first = next(play(recording))
    height, width, _ = first.picture().shape
    fps = 1 / (first.length or Fraction(1))
    first_end, step = _schedule(settings, fps)
    # With a stride, windows follow the recording's frames, which needn't come evenly.
    due = totals.windows + totals.windows_dropped
    if settings.window:
        due = (Fraction(str(settings.seconds)) - first_end) // step + 1
    if due < 1:
        raise InputError(f"--seconds {settings.seconds:g} is shorter than the model's clip")
    peak = metered.memory.peak_alone()
    return CameraSamples(
        camera=Camera(width=width, height=height, fps=float(fps)),
        rate=float(1 / step),
        windows=windows_in(events, due, first_end, step),
        stages=stages,
        readings=sorted((r for r in readings if r.time >= 0), key=lambda r: r.time),
        overcurrent_events=overcurrent,
        peak_memory_mb=peak.megabytes,
        unseen_memory_mb=peak.unseen_megabytes,
        other_programs=busy,
    )


@contextmanager
def _reading_sensors(memory: MemoryMeter) -> Iterator[list[SensorReading]]:
    """The list is complete when the block ends. Its times are those of `time.time`."""
    readings, ended, began = list[SensorReading](), threading.Event(), time.time()

    def read_each_second() -> None:
        while not ended.wait(1):
            memory.sample()
            throttled, gpu_mhz = surroundings.is_throttled(), surroundings.gpu_mhz()
            readings.append(SensorReading(time=time.time(), throttled=throttled, gpu_mhz=gpu_mhz))

    with sampling.sampling() as lines:
        reader = SupervisedThread(read_each_second)
        try:
            yield readings
        finally:
            ended.set()
            reader.join()
    for moment, line in zip(np.linspace(began, time.time(), len(lines)), lines, strict=True):
        readings.append(SensorReading(time=moment, watts=line.watts, celsius=line.hottest))


def windows_in(events: list[Event], due: int, first: Fraction, step: Fraction) -> list[TimedWindow]:
    """Every window that was due, whether or not the loop got to it."""
    latencies = {e["window"]: e["latency_ms"] for e in events if e["event"] == "verdict"}
    return [TimedWindow(time=float(first + n * step), latency=latencies.get(n)) for n in range(due)]


def _schedule(settings: LoopSettings, fps: Fraction) -> tuple[Fraction, Fraction]:
    """When the first window ends, and the time from one to the next."""
    clip = settings.card.clip
    first = clip.seconds_at(fps)
    assert first is not None, "the loop's settings have checked it"
    return first, settings.step or first * settings.new_frames / clip.frames


def _play_for_ever(recording: Path) -> Iterator[Frame]:
    offset = Fraction(0)
    while True:
        for frame in play(recording):
            yield replace(frame, time=offset + frame.time)
        offset += frame.time + (frame.length or 1)


def _time_frame_stages(recording: Path, shape: ClipShape) -> dict[str, list[float]]:
    """Time decoding and scaling a frame, apart from the loop, whose threads would disturb that."""
    stages: dict[str, list[float]] = {"decode": [], "scale": []}
    checker, ready = FrameChecker(shape), time.perf_counter()
    for frame in islice(_play_for_ever(recording), _FRAMES_TIMED):
        decoded = time.perf_counter()
        checker(frame)
        stages["decode"].append(1000 * (decoded - ready))
        ready = time.perf_counter()
        stages["scale"].append(1000 * (ready - decoded))
    return stages
