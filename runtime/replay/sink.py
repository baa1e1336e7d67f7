"""The types that every sink shares."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple

from av.container import OutputContainer

from cabinbench.core.protocols import Image
from cabinbench.runtime.replay.pictures import VideoFormat
from cabinbench.runtime.replay.playlist import FrameInfo

BAG_ADDRESS = re.compile(r"(?P<file>.+\.mcap)(?P<camera>[#?].*)?", re.IGNORECASE | re.DOTALL)
"""A new bag. It may name its camera, as in `out.mcap#/cabin/image?encoding=mono8`."""
OpenContainer = Callable[[], AbstractContextManager[OutputContainer]]


class SinkWriter(NamedTuple):
    """An open sink. `prepare` does the slow work ahead, so that `send` can be on time."""

    prepare: Callable[[FrameInfo, Image], Any]
    send: Callable[[Any], object]
    """It returns the frame's stamp in nanoseconds, if the sink gives its frames any."""
    subscribers: Callable[[], int] | None = None
    """How many are listening, if the sink can tell."""


@dataclass(frozen=True)
class Sink:
    """A destination that has been checked, and can be opened."""

    name: str
    """Its address without any password, so it is safe to print."""
    open: Callable[[VideoFormat], AbstractContextManager[SinkWriter]]
    live: bool
    lossless: bool = False
    steady: bool = False
    """It carries no timestamps, and so needs a constant rate."""
    for_h264: OpenContainer | None = None
    """If it carries H.264: opens its container, which can then take a file's own packets."""
