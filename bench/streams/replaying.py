"""Putting a replay together from its options: the source, the attack, the sink and the log."""

import threading
from collections.abc import Sequence
from fractions import Fraction
from functools import partial
from pathlib import Path

from cabinbench.bench.streams.attack_file import load_attack
from cabinbench.bench.streams.playlists import (
    PlaybackOptions,
    ReplayInputReader,
    check_crf,
    parse_spans,
)
from cabinbench.core.errors import InputError
from cabinbench.core.extras import require
from cabinbench.core.specs import parse_size
from cabinbench.core.text import safe_text
from cabinbench.core.tracks import names_a_bag, split_track, with_track
from cabinbench.core.video.reader import check_fps
from cabinbench.core.writing import check_new
from cabinbench.device_profiles.profiles import Camera
from cabinbench.runtime.live.settings import check_seconds
from cabinbench.runtime.replay.log import replay_log
from cabinbench.runtime.replay.passthrough import can_pass_through, packet_feed
from cabinbench.runtime.replay.pictures import FrameTransform
from cabinbench.runtime.replay.player import Player, ReplaySummary
from cabinbench.runtime.replay.playlist import Playlist
from cabinbench.runtime.replay.sinks import encoding_feed, find_sink
from cabinbench.runtime.sources import scheme_of
from cabinbench.runtime.threads import opencv_on_one_thread


class ReplayOptions(PlaybackOptions, total=False):
    attack: str | Path | None
    during: Sequence[str]
    loop: bool
    seconds: float | None
    log: str | Path | None
    alarm: str | None
    rate: float | None


def replay_into(
    source: str, to: str, camera: Camera, options: ReplayOptions, stop: threading.Event
) -> ReplaySummary:
    _check_options(source, to, options)
    during, size = parse_spans(options.get("during", ())), parse_size(options.get("size"))
    crf, rate, seconds = options.get("crf"), options.get("rate"), options.get("seconds")
    require("cv2", "replaying")
    file = with_track(Path(source), options.get("track"))
    copies_bag = not scheme_of(to) and to.lower().endswith(".mcap") and names_a_bag(file)
    sink = find_sink(to, crf=None if copies_bag else crf)
    attack = load_attack(Path(path)) if (path := options.get("attack")) else None
    alarm = options.get("alarm") or (attack.alarm if attack else None)
    played = ReplayInputReader(source, options, alarm, seconds=seconds, stop=stop).read(camera)
    playlist = Playlist(played.parts, options.get("loop", False), seconds)
    if playlist.loop and (playlist.live or not (sink.live or seconds)):
        raise InputError("--loop needs a recording, and --seconds if it goes into a file")

    transform = FrameTransform(
        attack.overlay.apply if attack else None,
        during,
        size,
        attack.overlay.clip.fit if attack else played.fit,
        Fraction(rate).limit_denominator(1001) if rate else None,
    )
    open_feed, encoded = partial(encoding_feed, playlist, transform, sink), True
    if copies_bag:
        from cabinbench.runtime.replay.bag_copy import bag_copy_feed

        _check_copy(to, options)
        open_feed = partial(bag_copy_feed, playlist, transform, file, Path(to), crf)
    is_unchanged = not (attack or size or rate or crf) and played.files == [file]
    if is_unchanged and sink.for_h264 and can_pass_through(file):
        open_feed, encoded = partial(packet_feed, playlist, file, sink.for_h264), False
    heading = {
        "source": played.parts[0].source.name if playlist.live else safe_text(source),
        "sink": safe_text(sink.name),
        "attack": attack.spec if attack else played.attack,
        "incidents_known": played.incidents_known,
        "unreadable": played.unreadable,
    }
    paced = sink.live and not playlist.live
    totals = ReplaySummary(
        encoded=encoded, paced=paced, unreadable=played.unreadable, cautions=played.cautions
    )
    with replay_log(options.get("log"), heading, live=sink.live) as on_sent, opencv_on_one_thread():
        return Player(open_feed, on_sent, totals).play(stop)


def _check_copy(to: str, options: ReplayOptions) -> None:
    for key in filter(options.get, ("size", "rate", "loop")):
        raise InputError(
            f"--{key} can't apply to a copy of a whole bag; for a bag of this camera alone, "
            f"name its topic, as in --to {to}#/cabin/image"
        )


def _check_options(source: str, to: str, options: ReplayOptions) -> None:
    check_crf(options.get("crf"))
    check_seconds(options.get("seconds"))
    check_fps(options.get("fps"))
    rate, log = options.get("rate"), options.get("log")
    if rate is not None and not 0.1 <= rate <= 1000:
        raise InputError(f"--rate must be from 0.1 to 1000 frames a second, not {rate}")
    if split_track(Path(source))[0].resolve() == Path(to).resolve():
        raise InputError("--to is the source itself, which is never overwritten")
    if log is not None:
        check_new(Path(log), "--log")
        if Path(log).resolve() == Path(to).resolve():
            raise InputError("--log and --to are the same file")
    if options.get("during") and options.get("attack") is None:
        raise InputError("--during says when an attack is on; add --attack")
