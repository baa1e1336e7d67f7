"""`cabinbench score` and `cabinbench round-trip`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from cabinbench.bench.report.publishing import add_stream, check_takes_streams
from cabinbench.bench.runs.results import timestamp
from cabinbench.bench.streams.alarm_logs import AlarmLog
from cabinbench.bench.streams.alarm_tables import read_alarm_log
from cabinbench.bench.streams.attack_file import load_attack
from cabinbench.bench.streams.logs import at_rate
from cabinbench.bench.streams.playlists import Footage, FootageChoice, check_crf, parse_size
from cabinbench.bench.streams.results import Score, StreamResults
from cabinbench.bench.streams.round_trip import RoundTrip
from cabinbench.bench.streams.scoring import events_of, score_log
from cabinbench.bench.streams.source_names import same_source, shown, some_shown
from cabinbench.bench.streams.truth import read_truth
from cabinbench.core.errors import InputError
from cabinbench.core.extras import require
from cabinbench.core.hashes import hash_path
from cabinbench.core.progress import Progress, no_progress
from cabinbench.core.secrets import keeps_secrets
from cabinbench.core.text import counted, safe_text
from cabinbench.core.video.reader import check_fps
from cabinbench.engines.loader import EngineLoader
from cabinbench.runtime.live.settings import RATE, LoopSettings, faults_named
from cabinbench.runtime.replay.h264 import CRF
from cabinbench.runtime.replay.pictures import Treatment
from cabinbench.runtime.replay.playlist import Playlist


@keeps_secrets
def score(
    alarms: str | Path,
    events: str | Path,
    *,
    out: str | Path | None = None,
    hours: float | None = None,
    window: float | None = None,
    offset: float = 0,
    alarm: str | None = None,
    camera: str | None = None,
    window_frames: int | None = None,
    hold: float | None = None,
    fps: float | None = None,
) -> StreamResults:
    """Score any pipeline's alarm log. With `out`, add the result to that run and its report."""
    for option, value in (
        ("--hours", hours),
        ("--window", window),
        ("--window-frames", window_frames),
    ):
        if value is not None and not 0 < value < 1e7:
            raise InputError(f"{option} must be above 0, not {value}")
    if hold is not None and not 0 <= hold < 1e7:
        raise InputError(f"--hold must be 0 or more seconds, not {hold}")
    check_fps(fps)
    if not math.isfinite(offset):
        raise InputError(f"--offset must be a number of seconds, not {offset}")
    if out is not None:
        check_takes_streams(Path(out))
    log = read_alarm_log(Path(alarms), alarm, fps=fps)
    log = _narrowed(
        _with_settings(log, window=window, window_frames=window_frames, hold=hold), camera
    )
    happened = read_truth(Path(events), alarm or log.alarm_label, at_rate(fps))
    if camera is not None:
        own = {base: events_of(camera, truths) for base, truths in happened.truths.items()}
        if not all(own.values()):
            raise InputError(f"{events} has no event for --camera {shown(camera)}")
        happened = replace(happened, truths=own)
    results = StreamResults(
        finished=timestamp(),
        title=f"{Path(alarms).name} against {Path(events).name}",
        model=log.model,
        engine=log.engine,
        window_seconds=log.window,
        scores=score_log(log, happened, hours=hours, offset=offset),
        cautions=[*log.cautions, *happened.cautions],
        unreadable=happened.unreadable,
    )
    if out is not None:
        add_stream(Path(out), results)
    return results


@keeps_secrets
def round_trip(
    model: str | Path,
    source: str | Path,
    *,
    out: str | Path,
    attacks: Sequence[str | Path] = (),
    events: str | Path | None = None,
    split: str | None = None,
    condition: str | None = None,
    rate: float = RATE,
    size: str | None = None,
    crf: int = CRF,
    ignore: Sequence[str] = (),
    backend: str | None = None,
    precision: str | None = None,
    profile: str | Path | None = None,
    pins: Sequence[str] = (),
    fps: float | None = None,
    track: int | None = None,
    skip_missing: bool = False,
    progress: Progress = no_progress,
) -> StreamResults:
    """Play the source through our own loop, clean and under each attack, lossless and after
    H.264. The scores are added to the run `out` and its report.
    """
    loader = EngineLoader.from_options(
        model,
        {
            "backend": backend,
            "precision": precision,
            "profile": profile,
            "pins": pins,
            "progress": progress,
        },
    )
    card, crafted = loader.model.card, {Path(path): load_attack(Path(path)) for path in attacks}
    settings = LoopSettings(card, rate, real_time=False, ignored=faults_named(ignore))
    if card.alarm is None:
        raise InputError(f"{model} has no 'alarm' label, so there are no alarms to score")
    require("cv2", "scaling video")
    check_crf(crf)
    check_takes_streams(Path(out))
    events = Path(events) if events else None
    clean = Treatment(size=parse_size(size), fit=card.clip.fit)
    choice = FootageChoice(
        str(source), events, split, condition, card.alarm, card.labels, fps, track, skip_missing
    )
    footage = choice.load(loader.profile.camera)
    if not (footage.files and footage.incidents_known):
        raise InputError(
            "give labelled clips, or a recording with --events (a header alone if none)"
        )

    cautions = [*footage.cautions]
    hashes = {hash_path(file) for file in footage.files} if crafted else set()
    treatments = {footage.attack or "clean": clean}
    for path, attack in crafted.items():
        name = attack.spec if attack.spec not in treatments else str(path)
        treatments[name] = replace(clean, attack=attack.overlay.apply)
        if seen := len(hashes.intersection(attack.crafted_on)):
            cautions.append(f"{name} was crafted on {counted(seen, 'clip')} of these.")
        if (attack.model, attack.overlay.clip) != (card.name, card.clip):
            cautions.append(f"{name} was crafted for another model; its own may do more harm.")
    with loader.open() as engine:
        trip, scores = RoundTrip(engine, settings, Playlist(footage.parts)), []
        for name, quality in progress(list(product(treatments, (None, crf))), "Playing"):
            found = trip.score(treatments[name], quality)
            _check_all_played(found, footage)
            for each in found:
                own = each.name if found[1:] else name
                each.name = safe_text(f"{own}, {'H.264' if quality else 'lossless'}")
            scores += found
        results = StreamResults(
            finished=timestamp(),
            title=f"{Path(source).name}{f', split {split}' if split else ''}, H.264 at CRF {crf}",
            model=card.name,
            engine=engine.info,
            window_seconds=float(settings.window),
            scores=scores,
            cautions=cautions + [f"{engine.info.name}: {c}" for c in engine.cautions],
            unreadable=footage.unreadable,
        )
    add_stream(Path(out), results)
    return results


def _check_all_played(scores: list[Score], footage: Footage) -> None:
    played = sum(s.too_short + (s.missed_alarms.of if s.missed_alarms else 0) for s in scores)
    if lost := sum(len(part.incidents) for part in footage.parts) - played:
        raise InputError(f"{counted(lost, 'event')} can't be found in the video; check the times")


def _with_settings(log: AlarmLog, **settings: Any) -> AlarmLog:
    """What a table of verdicts can't say of its pipeline."""
    given = {name: value for name, value in settings.items() if value is not None}
    if given and log.engine:
        option = next(iter(given)).replace("_", "-")
        raise InputError(f"this log states its own window and hold; leave out --{option}")
    if given.get("hold") and log.step is None:
        raise InputError("--hold needs a log of every verdict, and this one has alarms alone")
    return replace(log, **given)


def _narrowed(log: AlarmLog, camera: str | None) -> AlarmLog:
    if camera is None:
        return log
    names = {name: None for by_source in log.ticks.values() for name in by_source}
    found = [camera] if camera in names else [name for name in names if same_source(camera, name)]
    if len(found) != 1:
        raise InputError(
            f"--camera {shown(camera)}: the log has {some_shown(names) or 'no sources'}"
        )
    return replace(log, ticks={base: {found[0]: by[found[0]]} for base, by in log.ticks.items()})
