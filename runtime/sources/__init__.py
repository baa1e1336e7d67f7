"""Cameras, network streams and files, each as a stream of timed frames."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from cabinbench.core.errors import InputError
from cabinbench.core.options import VideoOptions
from cabinbench.core.secrets import redact, source_names
from cabinbench.core.text import safe_text
from cabinbench.core.tracks import video_exists, with_track
from cabinbench.core.video.playback import check_playable, play, play_excerpt
from cabinbench.core.video.timeline import Excerpt
from cabinbench.device_profiles.profiles import Camera
from cabinbench.runtime.sources import network, opencv, ros  # noqa: F401 (they register our sources)
from cabinbench.runtime.sources.base import Source
from cabinbench.runtime.sources.registered import registered_source


def scheme_of(address: str) -> str | None:
    """The kind of live source or sink that an address names, or None for a file's path."""
    if address.startswith(("/dev/video", "/dev/v4l/")):
        return "v4l2"
    match = re.match(r"(gst|ros2):|([a-z][a-z0-9+-]+)://", address, re.IGNORECASE)
    return match and (match[1] or match[2]).lower()


def find_source(address: str, camera: Camera, options: VideoOptions | None = None) -> Source:
    """Check an address, and raise if it can never work. Nothing is connected to yet."""
    if scheme := scheme_of(address):
        return registered_source(scheme, address, camera)
    if " ! " in address and not video_exists(Path(address)):
        raise InputError(f"{redact(address)}: no such file; start a GStreamer pipeline with gst:")
    options = options or {}
    return file_source(str(with_track(Path(address), options.get("track"))), options.get("fps"))


def find_sources(addresses: Sequence[str], camera: Camera, options: VideoOptions) -> list[Source]:
    """Find several sources, and give each a name that no other has."""
    if not addresses:
        raise InputError("give at least one source")
    return [
        replace(find_source(address, camera, options), name=safe_text(name))
        for address, name in zip(addresses, source_names(addresses), strict=True)
    ]


def file_source(address: str, fps: float | None, excerpt: Excerpt | None = None) -> Source:
    path = Path(address)
    check_playable(path, fps)
    frames = partial(play_excerpt, path, excerpt) if excerpt else partial(play, path)
    return Source(safe_text(address), partial(frames, fps=fps), live=False, file=path)
