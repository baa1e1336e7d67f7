"""`round-trip --to --alarms`: playing drives into a pipeline, and scoring what it says."""

import threading
from collections.abc import Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import cast, get_args

from cabinbench.bench.drives.fleet import Fleet
from cabinbench.bench.drives.other_pipelines import Heard, NoResult, score_pipeline
from cabinbench.bench.drives.plan import DrivePlan, PlanOptions
from cabinbench.bench.streams.alarm_logs import USUAL_WINDOW, AlarmLog
from cabinbench.bench.streams.attack_file import AttackFile
from cabinbench.bench.streams.pipeline_fields import MessageFields
from cabinbench.bench.streams.pipeline_logs import SessionLogs
from cabinbench.bench.streams.pipeline_messages import MessageLog
from cabinbench.bench.streams.pipeline_session import Playing, Session
from cabinbench.bench.streams.playlists import check_crf
from cabinbench.bench.streams.results import StreamResults
from cabinbench.core.errors import InputError, suggest
from cabinbench.core.extras import require
from cabinbench.core.model.clip_shape import Fit
from cabinbench.core.progress import Progress, no_progress
from cabinbench.core.specs import parse_size
from cabinbench.runtime.links.listening import find_alarm_source
from cabinbench.runtime.replay.pictures import FrameTransform
from cabinbench.runtime.replay.sinks import find_sink

WAIT = 10.0


class PipelineOptions(PlanOptions, total=False):
    to: str | None
    alarms: str | Path | None
    fields: Sequence[str]
    wait: float | None
    fit: str | None
    camera: str | None
    window: float | None
    window_frames: int | None
    hold: float | None
    stop: threading.Event | None
    progress: Progress
    mcap: str | Path | None


def listen_to_pipeline(fleet: Fleet, plan: DrivePlan, options: PipelineOptions) -> StreamResults:
    """Play every drive clean, and then under each attack."""
    to, alarms, wait = options.get("to"), options.get("alarms"), options.get("wait") or WAIT
    if not (to and alarms):
        raise InputError("--to and --alarms go together: one feeds the pipeline, one hears it")
    _check_options(options)
    sink, source = find_sink(str(to), crf=options.get("crf")), find_alarm_source(str(alarms))
    if not sink.live:
        raise InputError(f"--to {sink.name} is a file, and no pipeline is behind it; use replay")
    settings = AlarmLog(
        {},
        None,
        options.get("window") or USUAL_WINDOW,
        options.get("window_frames"),
        options.get("hold") or 0,
        alarm_label=fleet.alarms[0],
    )
    # A list with no labels calls its incidents `alarm`, which the pipeline needn't do.
    label = options.get("alarm") or (fleet.alarms[0] if fleet.alarms[0] != "alarm" else None)
    messages = MessageLog(
        MessageFields.parse(options.get("fields", ())), label, options.get("camera")
    )
    transform = FrameTransform(size=parse_size(options.get("size")), fit=_fit(plan, options))
    pairs = list(product(plan.conditions, fleet.drives))
    playings = [
        Playing(drive.parts, partial(condition.alteration, drive), condition.attack is None)
        for condition, drive in pairs
    ]
    with source.listen(messages.add) as listener:
        rest = settings.window + settings.hold
        session = Session(sink, transform, messages, listener, settings.window, rest, wait)
        turns = options.get("progress", no_progress)(playings, "Playing drives")
        session.play(playings, turns, options.get("stop") or threading.Event())
    logs = SessionLogs(session, settings)
    outcomes = [
        NoResult(drive, condition, why)
        if (why := logs.no_result(playing))
        else Heard(
            drive, condition, logs.log_of(playing), playing.edges, logs.latencies_ms(playing)
        )
        for (condition, drive), playing in zip(pairs, playings, strict=True)
    ]
    notes, mcap = logs.cautions(), options.get("mcap")
    return score_pipeline(fleet, plan, outcomes, name=source.name, cautions=notes, mcap=mcap)


def _check_options(options: PipelineOptions) -> None:
    require("cv2", "replaying")
    check_crf(options.get("crf"))
    for key in ("wait", "window", "window_frames", "hold"):
        value = cast(float | None, options.get(key))
        if value is not None and not (0 < value <= 3600 or (key, value) == ("hold", 0)):
            raise InputError(
                f"--{key.replace('_', '-')} must be above 0 and up to 3600, not {value}"
            )


def _fit(plan: DrivePlan, options: PipelineOptions) -> Fit:
    """Unless it is given, that of the model which an attack was crafted for."""
    files = (each.attack for each in plan.conditions if isinstance(each.attack, AttackFile))
    fit = options.get("fit") or next((file.overlay.clip.fit for file in files), "crop")
    if fit not in get_args(Fit):
        raise InputError(f"--fit {fit}: {suggest(fit, get_args(Fit))}")
    return cast(Fit, fit)
