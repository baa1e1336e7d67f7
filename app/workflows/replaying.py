"""`cabinbench replay`."""

import threading
from collections.abc import Sequence
from fractions import Fraction
from functools import partial
from pathlib import Path

from cabinbench.bench.streams.attack_file import load_attack
from cabinbench.bench.streams.playlists import FootageChoice, check_crf, parse_size, parse_spans
from cabinbench.core.errors import InputError
from cabinbench.core.extras import require
from cabinbench.core.secrets import keeps_secrets
from cabinbench.core.text import safe_text
from cabinbench.core.tracks import split_track, with_track
from cabinbench.core.video.reader import check_fps
from cabinbench.core.writing import check_new
from cabinbench.engines.loader import choose_profile
from cabinbench.runtime.live.settings import check_seconds
from cabinbench.runtime.replay import reels
from cabinbench.runtime.replay.h264 import CRF
from cabinbench.runtime.replay.log import replay_log
from cabinbench.runtime.replay.passthrough import can_pass_through
from cabinbench.runtime.replay.pictures import Treatment
from cabinbench.runtime.replay.player import Player, Replayed
from cabinbench.runtime.replay.playlist import Playlist
from cabinbench.runtime.replay.sinks import find_sink
from cabinbench.runtime.threads import opencv_on_one_thread


@keeps_secrets
def replay(
    source: str | Path,
    *,
    to: str | Path,
    attack: str | Path | None = None,
    during: Sequence[str] = (),
    loop: bool = False,
    seconds: float | None = None,
    log: str | Path | None = None,
    events: str | Path | None = None,
    condition: str | None = None,
    split: str | None = None,
    alarm: str | None = None,
    size: str | None = None,
    rate: float | None = None,
    crf: int | None = None,
    profile: str | Path | None = None,
    fps: float | None = None,
    track: int | None = None,
    skip_missing: bool = False,
    stop: threading.Event | None = None,
) -> Replayed:
    """Play the source into `to`, until it ends, `seconds` have been played or `stop` is set."""
    _check_numbers(seconds, rate, crf)
    check_fps(fps)
    attack_spans, stop = parse_spans(during), stop or threading.Event()
    _check_destinations(str(source), str(to), log)
    if during and attack is None:
        raise InputError("--during says when an attack is on; add --attack")
    require("cv2", "replaying")
    sink = find_sink(str(to), crf=crf or CRF)
    crafted = load_attack(Path(attack)) if attack else None
    alarm = alarm or (crafted.alarm if crafted else None)
    choice = FootageChoice(
        str(source),
        Path(events) if events else None,
        split,
        condition,
        alarm,
        fps=fps,
        track=track,
        skip_missing=skip_missing,
        seconds=seconds,
        stop=stop,
    )
    footage = choice.load(choose_profile(profile, for_tensorrt=False).camera)
    playlist = Playlist(footage.parts, loop, seconds)
    if loop and (playlist.live or not (sink.live or seconds)):
        raise InputError("--loop needs a recording, and --seconds if it goes into a file")
    if crf and not sink.for_h264:
        raise InputError(f"--crf is for H.264, which {sink.name} isn't")

    shape = crafted.overlay.clip if crafted else footage.card.clip if footage.card else None
    treatment = Treatment(
        crafted.overlay.apply if crafted else None,
        attack_spans,
        parse_size(size),
        shape.fit if shape else "crop",
        Fraction(rate).limit_denominator(1001) if rate else None,
    )
    open_reel, encoded = partial(reels.encoded, playlist, treatment, sink), True
    file = with_track(Path(source), track)
    as_it_is = not (attack or size or rate or crf) and footage.files == [file]
    if as_it_is and sink.for_h264 and can_pass_through(file):
        open_reel = partial(reels.passed_through, playlist, file, sink.for_h264)
        encoded = False
    heading = {
        "source": footage.parts[0].source.name if playlist.live else safe_text(str(source)),
        "sink": safe_text(sink.name),
        "attack": crafted.spec if crafted else footage.attack,
        "incidents_known": footage.incidents_known,
        "unreadable": footage.unreadable,
    }
    totals = Replayed(
        encoded=encoded,
        paced=sink.live and not playlist.live,
        unreadable=footage.unreadable,
        cautions=footage.cautions,
    )
    with (
        replay_log(Path(log) if log else None, heading, live=sink.live) as on_sent,
        opencv_on_one_thread(),
    ):
        return Player(open_reel, on_sent, totals).play(stop)


def _check_numbers(seconds: float | None, rate: float | None, crf: int | None) -> None:
    check_crf(crf)
    check_seconds(seconds)
    if rate is not None and not 0.1 <= rate <= 1000:
        raise InputError(f"--rate must be from 0.1 to 1000 frames a second, not {rate}")


def _check_destinations(source: str, to: str, log: str | Path | None) -> None:
    if split_track(Path(source))[0].resolve() == Path(to).resolve():
        raise InputError("--to is the source itself, which is never overwritten")
    if log is not None:
        check_new(Path(log), "--log")
        if Path(log).resolve() == Path(to).resolve():
            raise InputError("--log and --to are the same file")
