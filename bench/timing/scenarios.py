"""The three scenarios of `bench`: a single clip, a camera, and batches."""

import platform
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from cabinbench.bench.runs.results import timestamp
from cabinbench.bench.timing.budgets import judge_budgets
from cabinbench.bench.timing.camera import record_camera, watch_camera
from cabinbench.bench.timing.camera_figures import camera_figures
from cabinbench.bench.timing.pace import time_fixed_work
from cabinbench.bench.timing.percentiles import spread_of
from cabinbench.bench.timing.results import (
    FORMAT,
    BatchFigures,
    BenchResult,
    CameraFigures,
    SingleClipFigures,
)
from cabinbench.bench.timing.target import AS_IN_RUN, TimingProcess, TimingTarget
from cabinbench.core.children import ChildProcess
from cabinbench.core.cleanup import scratch_folder
from cabinbench.core.errors import InputError, suggest
from cabinbench.core.model.first_format import fits_first_format
from cabinbench.device_profiles.host import describe_host
from cabinbench.runtime.backends.timing import Calls
from cabinbench.runtime.live.settings import LoopSettings

SCENARIOS = ("single", "camera", "throughput")
SECONDS, SECONDS_ON_A_JETSON = 120, 600
PROCESSES, CALLS = 8, 500
_SHARE_OF_SECONDS = 0.1  # of the camera's seconds, the most that any other process gets


def parse_scenarios(listed: str | Sequence[str]) -> list[str]:
    written = listed.split(",") if isinstance(listed, str) else listed
    names = [name.strip().lower() for name in written]
    for name in names or [""]:
        if name not in SCENARIOS:
            raise InputError(f"unknown scenario '{name}'; {suggest(name, SCENARIOS)}")
    return names


def run_scenarios(
    target: TimingTarget,
    scenarios: Sequence[str] | None,
    seconds: float | None,
    rate: float | None = None,
    video: Path | None = None,
) -> BenchResult:
    """Run these scenarios, or else all that the model can run, and judge the profile's budgets."""
    if scenarios is None:
        scenarios = SCENARIOS if target.card.clip.has_length else ("single", "throughput")
    host, camera = describe_host(), None
    seconds = seconds or (SECONDS_ON_A_JETSON if host.jetson else SECONDS)
    if "camera" in scenarios:  # first, so that the others meet a warm device
        budget = target.profile.budgets.latency_ms
        settings = LoopSettings(target.card, rate, seconds=seconds, budget_ms=budget)
        camera = _time_camera(target, settings, video)
    brief = _SHARE_OF_SECONDS * seconds
    result = BenchResult(
        format=FORMAT if camera or not fits_first_format(target.card) else 2 if host.jetson else 1,
        single=_time_single_clips(target, brief) if "single" in scenarios else None,
        throughput=_time_batches(target, brief / 4) if "throughput" in scenarios else [],
        camera=camera,
        finished=timestamp(),
        model=target.card,
        engine=target.engine,
        variant=target.variant,
        host=host,
        profile=target.profile,
        versions={"python": platform.python_version(), "cabinbench": version("cabinbench")},
        clips=target.clips_in_words,
        cautions=list(target.cautions),
        budgets=[],
    )
    if camera and camera.peak_celsius is None:
        result.cautions.append("This machine tells no temperature, so a long run may be slower.")
    if camera and (camera.throttled_share or camera.raw.overcurrent_events):
        result.cautions.append("The device slowed its clocks for heat or current during the run.")
    result.budgets = judge_budgets(result)
    return result


def _time_single_clips(target: TimingTarget, seconds: float) -> SingleClipFigures:
    samples, calls, paces = [], Calls(), [time_fixed_work()]
    for _ in target.progress(range(PROCESSES), "Timing one clip"):
        with TimingProcess(target) as process:
            process.warm_up()
            samples.append(process.make_sample(process.time(CALLS, seconds)))
        paces.append(time_fixed_work())
        calls.extend(samples[-1].calls)
    stages = {stage: spread_of(times) for stage, times in calls.stages.items()}
    return SingleClipFigures(
        latency=spread_of(calls.total), stages=stages, blocks=samples, pace_ms=paces
    )


def _time_batches(target: TimingTarget, seconds: float) -> list[BatchFigures]:
    largest, found = target.profile.build.batch, []
    batches = [size for size in (1, 2, 4, 8, 16) if size < largest] + [largest]
    with TimingProcess(target) as process:
        process.warm_up()
        for batch in target.progress(batches, "Timing batches"):
            process.time(2, seconds, batch)  # a new size needs its own warm-up
            calls = process.time(CALLS, seconds, batch).total
            rate, latency = 1000 * batch * len(calls) / sum(calls), spread_of(calls)
            found.append(
                BatchFigures(batch=batch, clips_per_second=rate, latency=latency, calls=calls)
            )
    return found


def _time_camera(target: TimingTarget, settings: LoopSettings, video: Path | None) -> CameraFigures:
    seconds = settings.seconds or 0
    if seconds < (settings.window or 0):
        raise InputError(f"--seconds {seconds:g} is shorter than the model's clip")
    with scratch_folder() as scratch, ChildProcess(preload=AS_IN_RUN) as child:
        if video is None:
            video = scratch / "camera.mp4"
            record_camera(video, target.clips, target.card.clip, target.profile.camera)
        for _ in target.progress([video], f"Watching a camera for {seconds:g} s"):
            samples = child.call(watch_camera, target.metered, video, settings)
    return camera_figures(samples, settings.deadline_ms)
