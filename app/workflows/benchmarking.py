"""`cabinbench bench`."""

import platform
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import get_args

from cabinbench.bench.report.page import render_bench
from cabinbench.bench.runs.results import timestamp
from cabinbench.bench.timing.budgets import judge_budgets, leave_unjudged
from cabinbench.bench.timing.camera import record
from cabinbench.bench.timing.camera_figures import camera_figures
from cabinbench.bench.timing.percentiles import spread_of
from cabinbench.bench.timing.processes import Ready, TimingOptions, fresh_process, get_ready
from cabinbench.bench.timing.results import (
    FORMAT,
    Batched,
    BenchResult,
    Calls,
    CameraFigures,
    Scenario,
    Single,
)
from cabinbench.core.cleanup import scratch_folder
from cabinbench.core.errors import InputError, suggest
from cabinbench.core.progress import Progress, no_progress
from cabinbench.core.secrets import keeps_secrets
from cabinbench.core.tracks import with_track
from cabinbench.core.video.playback import check_playable
from cabinbench.core.writing import check_new, check_writable, write_text
from cabinbench.device_profiles.host import describe_host
from cabinbench.runtime.live.settings import RATE, LoopSettings, check_seconds

SECONDS, SECONDS_ON_A_JETSON = 120, 600
PROCESSES, CALLS = 8, 500
_SHARE_OF_SECONDS = 0.1  # for each process of the other scenarios, at most


@keeps_secrets
def bench(
    model: str | Path,
    *,
    out: str | Path,
    scenarios: str | Sequence[str] | None = None,
    seconds: float | None = None,
    rate: float = RATE,
    video: str | Path | None = None,
    data: str | Path | None = None,
    condition: str | None = None,
    defence: str | None = None,
    backend: str | None = None,
    precision: str | None = None,
    profile: str | Path | None = None,
    pins: Sequence[str] = (),
    fps: float | None = None,
    track: int | None = None,
    progress: Progress = no_progress,
) -> BenchResult:
    """Time the model on this machine, and hold it against the profile's budgets. The result goes
    to the new file `out`, and its report beside it.
    """
    chosen, path = _scenarios(scenarios), Path(out)
    check_seconds(seconds)
    if path.suffix.lower() == ".html":
        raise InputError(
            f"--out {path}: name the result, such as bench.json; its report goes beside it"
        )
    for file in (path, page_beside(path)):
        check_new(file, "--out")
    check_writable(path)
    recording = with_track(Path(video), track) if video else None
    if recording:
        check_playable(recording, None)
    options = TimingOptions(backend, precision, profile, pins, defence, data, condition, fps, track)
    with scratch_folder() as scratch:
        ready = get_ready(model, options, scratch / "model", progress)
        if scenarios is None and ready.card.clip.seconds is None:
            chosen.remove("camera")
        result = measure(ready, chosen, seconds, progress, rate=rate, video=recording)
    if scenarios is not None and "camera" not in chosen:
        leave_unjudged(result)
    write_text(path, result.model_dump_json() + "\n")
    write_text(page_beside(path), render_bench(result))
    return result


def page_beside(result: Path) -> Path:
    return result.with_suffix(".html")


def measure(
    ready: Ready,
    scenarios: Sequence[str],
    seconds: float | None,
    progress: Progress,
    *,
    rate: float = RATE,
    video: Path | None = None,
) -> BenchResult:
    host = describe_host()
    seconds = seconds or (SECONDS_ON_A_JETSON if host.jetson else SECONDS)
    budget, brief = ready.profile.budgets.latency_ms, _SHARE_OF_SECONDS * seconds
    camera = None
    if "camera" in scenarios:  # first, so that the others meet a warm device
        settings = LoopSettings(ready.card, rate, seconds=seconds, budget_ms=budget)
        camera = _camera(ready, settings, video, progress)
    result = BenchResult(
        format=FORMAT if host.jetson else 1,
        single=_single(ready, brief, progress) if "single" in scenarios else None,
        throughput=_throughput(ready, brief / 4, progress) if "throughput" in scenarios else [],
        camera=camera,
        finished=timestamp(),
        model=ready.card,
        engine=ready.engine,
        variant=ready.variant,
        host=host,
        profile=ready.profile,
        versions={"python": platform.python_version(), "cabinbench": version("cabinbench")},
        clips=ready.clips_in_words,
        cautions=list(ready.cautions),
        budgets=[],
    )
    if camera and camera.peak_celsius is None:
        result.cautions.append("This machine tells no temperature, so a long run may be slower.")
    if camera and (camera.throttled_share or camera.raw.overcurrent_events):
        result.cautions.append("The device slowed its clocks for heat or current during the run.")
    result.budgets = judge_budgets(result)
    return result


def _single(ready: Ready, seconds: float, progress: Progress) -> Single:
    blocks, calls = [], Calls()
    for _ in progress(range(PROCESSES), "Timing one clip"):
        with fresh_process(ready.job) as process:
            process.warm_up()
            blocks.append(process.block(process.time(CALLS, seconds)))
        calls.extend(blocks[-1].calls)
    stages = {stage: spread_of(times) for stage, times in calls.stages.items()}
    return Single(latency=spread_of(calls.total), stages=stages, blocks=blocks)


def _throughput(ready: Ready, seconds: float, progress: Progress) -> list[Batched]:
    largest, found = ready.profile.build.batch, []
    with fresh_process(ready.job) as process:
        process.warm_up()
        for batch in progress(
            [*(n for n in (1, 2, 4, 8, 16) if n < largest), largest], "Timing batches"
        ):
            process.time(2, seconds, batch)
            calls = process.time(CALLS, seconds, batch).total
            rate = 1000 * batch * len(calls) / sum(calls)
            found.append(
                Batched(batch=batch, clips_per_second=rate, latency=spread_of(calls), calls=calls)
            )
    return found


def _camera(
    ready: Ready, settings: LoopSettings, video: Path | None, progress: Progress
) -> CameraFigures:
    seconds = settings.seconds or 0
    if seconds < settings.window:
        raise InputError(f"--seconds {seconds:g} is shorter than the model's clip")
    if video is None:
        video = ready.job.clips.with_name("camera.mp4")
        record(video, ready.clips, ready.card.clip, ready.profile.camera)
    for _ in progress([video], f"Watching a camera for {seconds:g} s"):
        with fresh_process(ready.job) as process:
            watched = process.watch(video, settings.rate, seconds)
    return camera_figures(watched, settings.deadline_ms)


def _scenarios(listed: str | Sequence[str] | None) -> list[str]:
    known = list(get_args(Scenario))
    if listed is None:
        return known
    names = [
        name.strip().lower() for name in (listed.split(",") if isinstance(listed, str) else listed)
    ]
    for name in names or [""]:
        if name not in known:
            raise InputError(f"unknown scenario '{name}'; {suggest(name, known)}")
    return names
