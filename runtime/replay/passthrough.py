"""Sending an H.264 file's own packets, which spares a board the encoding."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
from av.container import InputContainer
from av.video.stream import VideoStream

from cabinbench.core.errors import UnreadableVideoError
from cabinbench.core.tracks import names_a_bag, split_track
from cabinbench.core.video.colours import colours_of
from cabinbench.core.video.completeness import can_be_joined, packets_to_the_end
from cabinbench.core.video.containers import RAW_STREAMS, demux, open_video
from cabinbench.core.video.decoding import JumpDetector
from cabinbench.core.video.reader import is_mirrored, quarter_turns
from cabinbench.runtime.replay.player import PACKETS_AHEAD, FrameFeed, ScheduledFrame
from cabinbench.runtime.replay.playlist import PlacedPart, Playlist
from cabinbench.runtime.replay.sink import OpenContainer
from cabinbench.runtime.replay.sinks import start_stream


def can_pass_through(path: Path) -> bool:
    """Whether its packets alone give the frames and times that the file does."""
    if names_a_bag(path) or not split_track(path)[0].is_file():
        return False
    with open_video(path) as (container, stream):
        timed = container.format.name not in (*RAW_STREAMS, "avi")
        if not (stream.codec_context.name == "h264" and timed and _stands_alone(container, stream)):
            return False
    with open_video(path) as (container, stream):
        return _is_one_recording(path, container, stream)


def _stands_alone(container: InputContainer, stream: VideoStream) -> bool:
    """Whether the packets look right without their container.

    Bare H.264 can't say that it is rotated, and may lack the container's colours or pixel shape.
    """
    bare = av.CodecContext.create("h264", "r")
    bare.extradata, bare.thread_count = stream.codec_context.extradata, 1
    packet = next((packet for packet in demux(container, stream) if packet.is_keyframe), None)
    if packet is None:
        return False
    frames, alone = (d.decode(packet) + d.decode(None) for d in (stream.codec_context, bare))
    return (
        len(frames) == len(alone) == 1
        and not (quarter_turns(frames[0]) or is_mirrored(frames[0]))
        and colours_of(frames[0]) == colours_of(alone[0])
        and (stream.sample_aspect_ratio or 1) == (bare.sample_aspect_ratio or 1)
    )


def _is_one_recording(path: Path, container: InputContainer, stream: VideoStream) -> bool:
    """Whether the file is neither trimmed nor joined. It raises for one that is cut off."""
    clock, began = JumpDetector.of(container, stream), False
    for packet in packets_to_the_end(path, container, stream):
        began = began or packet.is_keyframe
        if packet.is_corrupt and not can_be_joined(container):
            raise UnreadableVideoError(f"{path} is cut off or damaged")
        if began and (packet.is_discard or packet.is_corrupt or packet.pts is None):
            return False
        if clock.jumps(packet.dts):
            return False
    return True


@contextmanager
def packet_feed(playlist: Playlist, path: Path, open_sink: OpenContainer) -> Iterator[FrameFeed]:
    """Open the sink, and give the file's own packets."""
    with open_sink() as container:
        with open_video(path) as (_, stream):
            target = container.add_stream_from_template(stream)
        start_stream(container)
        yield FrameFeed(_packets_of(path, playlist, target), container.mux, PACKETS_AHEAD)


def _packets_of(path: Path, playlist: Playlist, target: VideoStream) -> Iterator[ScheduledFrame]:
    """Yield the file's packets for `target`, timed to follow on each time that it is played."""
    placed, end = None, Fraction(0)
    for part in playlist.parts_in_turn():
        placed = placed.followed_by(part, end) if placed else PlacedPart(part)
        for packet, shown, decoded, length in _timed_packets(path):
            info, due = placed.frame_info(shown, length), placed.start + decoded
            if playlist.is_over(max(due, Fraction(0))):
                return
            tick, end = Fraction(packet.time_base), max(end, info.time + length)
            packet.pts, packet.dts = round(info.time / tick), round(due / tick)
            packet.stream = target
            yield ScheduledFrame(info, due, packet)


def _timed_packets(
    path: Path,
) -> Iterator[tuple["av.Packet[VideoStream]", Fraction, Fraction, Fraction]]:
    """Yield each packet with when it is shown, when it must be decoded, and how long it lasts."""
    with open_video(path) as (container, stream):
        usual, first, due = 1 / Fraction(stream.guessed_rate or 25), None, None
        delay = stream.codec_context.reorder_depth * usual
        for packet in demux(container, stream):
            if packet.pts is None or (first is None and not packet.is_keyframe):
                continue
            tick, first = Fraction(packet.time_base), packet.pts if first is None else first
            if packet.dts is not None:
                due = (packet.dts - first) * tick
            else:  # Matroska leaves the first few to be worked out
                due = -delay if due is None else due + usual
            yield packet, (packet.pts - first) * tick, due, (packet.duration or 0) * tick or usual
