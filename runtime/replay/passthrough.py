"""Sending an H.264 file's own packets, which spares a board the encoding."""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import av
from av.video.stream import VideoStream

from cabinbench.core import video
from cabinbench.core.errors import UnreadableVideoError
from cabinbench.core.tracks import split_track
from cabinbench.runtime.replay.player import Shot
from cabinbench.runtime.replay.playlist import Playlist, Showing


def can_pass_through(path: Path) -> bool:
    """A stream can't say that it is rotated or trimmed, and AVI times no frame."""
    if not split_track(path)[0].is_file():
        return False
    with video.open_video(path) as (container, stream):
        timed = container.format.name not in (*video.RAW_STREAMS, "avi")
        if stream.codec_context.name != "h264" or not timed:
            return False
        for packet in container.demux(stream):
            if packet.is_discard:
                break
            if frames := stream.decode(packet):
                return video.quarter_turns(frames[0]) == 0
        return False


def packets_of(path: Path, playlist: Playlist, target: VideoStream) -> Iterator[Shot]:
    showing, end = None, Fraction(0)
    for part in playlist.turns():
        showing = showing.then(part, end) if showing else Showing(part)
        for packet, shown, due, length in _timed_packets(path):
            cue, due = showing.cue(shown, length), showing.start + due
            if playlist.is_over(max(due, Fraction(0))):
                return
            tick, end = Fraction(packet.time_base), max(end, cue.time + length)
            packet.pts, packet.dts, packet.stream = (
                round(cue.time / tick),
                round(due / tick),
                target,
            )
            yield Shot(cue, due, packet)


def _timed_packets(
    path: Path,
) -> Iterator[tuple["av.Packet[VideoStream]", Fraction, Fraction, Fraction]]:
    """Each with when it is shown, when it must be decoded, and how long it lasts."""
    with video.open_video(path) as (container, stream):
        usual, first, due = 1 / Fraction(stream.guessed_rate or 25), None, None
        delay = stream.codec_context.reorder_depth * usual
        for packet in container.demux(stream):
            if packet.is_corrupt:
                raise UnreadableVideoError(f"{path} is cut off or damaged")
            if packet.pts is None or (first is None and not packet.is_keyframe):
                continue
            tick, first = Fraction(packet.time_base), packet.pts if first is None else first
            if packet.dts is not None:
                due = (packet.dts - first) * tick
            else:  # Matroska leaves the first few to be worked out
                due = -delay if due is None else due + usual
            yield packet, (packet.pts - first) * tick, due, (packet.duration or 0) * tick or usual
        if first is None:
            raise UnreadableVideoError(f"{path} has no key frame")
