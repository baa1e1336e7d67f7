"""Joining a playlist to a sink, by encoding its pictures or by passing its packets on."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cabinbench.core.video.containers import open_video
from cabinbench.runtime.replay.passthrough import packets_of
from cabinbench.runtime.replay.pictures import Treatment
from cabinbench.runtime.replay.player import FrameFeed, ScheduledFrame
from cabinbench.runtime.replay.playlist import Playlist
from cabinbench.runtime.replay.sinks import OpenContainer, Sink, start_stream

_PACKETS_AHEAD, _PICTURES_AHEAD = 60, 8


@contextmanager
def encoding_feed(playlist: Playlist, transform: Treatment, sink: Sink) -> Iterator[FrameFeed]:
    form, pictures = transform.start(playlist, even=not sink.lossless, steady=sink.steady)
    with sink.open(form) as writer:
        frames = (
            ScheduledFrame(info, info.time, writer.prepare(info, rgb)) for info, rgb in pictures
        )
        yield FrameFeed(frames, writer.send, _PACKETS_AHEAD if sink.for_h264 else _PICTURES_AHEAD)


@contextmanager
def packet_feed(playlist: Playlist, path: Path, open_sink: OpenContainer) -> Iterator[FrameFeed]:
    with open_sink() as container:
        with open_video(path) as (_, stream):
            target = container.add_stream_from_template(stream)
        start_stream(container)
        yield FrameFeed(packets_of(path, playlist, target), container.mux, _PACKETS_AHEAD)
