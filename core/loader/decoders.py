"""The ways in which a loader's decoder may read a video otherwise than ours."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import av
from av.video.reformatter import VideoReformatter

from cabinbench.core.errors import UnreadableVideoError
from cabinbench.core.protocols import Image
from cabinbench.core.video.colours import colours_of
from cabinbench.core.video.containers import open_video
from cabinbench.core.video.decoding import decode_all
from cabinbench.core.video.reader import is_mirrored, quarter_turns, read_pictures, upright_rgb
from cabinbench.core.video.timeline import Timeline

_BT709, _BT601 = 1, (5, 6)  # the code points of ITU-T H.273


def decodings(
    file: Path, timeline: Timeline, indices: Collection[int]
) -> Iterator[tuple[int, list[Image]]]:
    """These frames as we decode them and, if they are YUV, with the other of BT.601 and BT.709.

    Decoders disagree on that, above all where a video isn't tagged.
    """
    first = _first_frame(file)
    if first is None or first.format.is_rgb:
        yield from ((index, [picture]) for index, picture in read_pictures(file, timeline, indices))
        return
    ours, other = VideoReformatter(), VideoReformatter()
    with open_video(file) as (container, stream):
        frames = islice(decode_all(file, container, stream), max(indices) + 1)
        for index, (frame, *_) in enumerate(frames):
            if index in indices:
                picture = upright_rgb(frame, ours)
                frame.colorspace = _BT709 if colours_of(frame).matrix in _BT601 else _BT601[1]
                yield index, [picture, upright_rgb(frame, other)]


def players_care(file: Path, timeline: Timeline) -> str | None:
    """Why cabinbench changes this video as a player does, and many decoders don't."""
    if timeline.size_at(0).pixel_aspect != 1:
        return "its pixels aren't square"
    if (frame := _first_frame(file)) is None:
        return None
    if quarter_turns(frame) or is_mirrored(frame):
        return "it is tagged to be shown turned"
    return "it is HDR" if colours_of(frame).hdr_curve else None


def _first_frame(file: Path) -> av.VideoFrame | None:
    if file.is_file():
        with suppress(UnreadableVideoError), open_video(file) as (container, stream):
            return next((item.frame for item in decode_all(file, container, stream)), None)
    return None
