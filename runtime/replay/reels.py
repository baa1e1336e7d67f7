"""Joining a playlist to a sink, by encoding its pictures or by passing its packets on."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cabinbench.core.video.containers import open_video
from cabinbench.runtime.replay.passthrough import packets_of
from cabinbench.runtime.replay.pictures import Treatment
from cabinbench.runtime.replay.player import Reel, Shot
from cabinbench.runtime.replay.playlist import Playlist
from cabinbench.runtime.replay.sinks import OpenContainer, Sink, begin

_PACKETS_AHEAD, _PICTURES_AHEAD = 60, 8


@contextmanager
def encoded(playlist: Playlist, treatment: Treatment, sink: Sink) -> Iterator[Reel]:
    form, pictures = treatment.start(playlist, even=not sink.lossless, steady=sink.steady)
    with sink.open(form) as outlet:
        shots = (Shot(cue, cue.time, outlet.prepare(cue, picture)) for cue, picture in pictures)
        yield Reel(shots, outlet.send, _PACKETS_AHEAD if sink.for_h264 else _PICTURES_AHEAD)


@contextmanager
def passed_through(playlist: Playlist, path: Path, open_sink: OpenContainer) -> Iterator[Reel]:
    with open_sink() as container:
        with open_video(path) as (_, stream):
            target = container.add_stream_from_template(stream)
        begin(container)
        yield Reel(packets_of(path, playlist, target), container.mux, _PACKETS_AHEAD)
