"""Cameras, network streams and files, each as a stream of timed frames."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from cabinbench.core.errors import InputError, suggest
from cabinbench.core.secrets import redact
from cabinbench.core.text import safe_text
from cabinbench.core.tracks import video_exists, with_track
from cabinbench.core.video.playback import check_playable, play, play_excerpt
from cabinbench.core.video.timeline import Excerpt
from cabinbench.device_profiles.profiles import Camera
from cabinbench.runtime.sources import network, opencv
from cabinbench.runtime.sources.base import Source

_SCHEMES: dict[str, Callable[[str, Camera], Source]] = {
    "csi": opencv.csi_camera,
    "gst": opencv.pipeline,
    "rtsp": network.stream,
    "rtsps": network.stream,
    "udp": network.stream,
}


def scheme_of(address: str) -> str | None:
    """None for a path."""
    match = re.match(r"(gst):|([a-z][a-z0-9+]+)://", address, re.IGNORECASE)
    return match and (match[1] or match[2]).lower()


def is_v4l2(address: str) -> bool:
    return address.startswith(("/dev/video", "/dev/v4l/"))


def is_live(address: str) -> bool:
    return scheme_of(address) is not None or is_v4l2(address)


def find_source(
    address: str, camera: Camera, *, fps: float | None = None, track: int | None = None
) -> Source:
    """Raises for what can never work. Nothing is connected to yet. `track` is for files."""
    if is_v4l2(address):
        return opencv.v4l2_camera(address, camera)
    if scheme := scheme_of(address):
        if scheme not in _SCHEMES:
            raise InputError(f"{redact(address)}: unknown source; {suggest(scheme, _SCHEMES)}")
        return _SCHEMES[scheme](address, camera)
    if " ! " in address and not video_exists(Path(address)):
        raise InputError(f"{redact(address)}: no such file; start a GStreamer pipeline with gst:")
    source = file_source(str(with_track(Path(address), track)), fps)
    return replace(source, name=safe_text(address))


def file_source(address: str, fps: float | None, excerpt: Excerpt | None = None) -> Source:
    check_playable(path := Path(address), fps)
    frames = partial(play_excerpt, path, excerpt) if excerpt else partial(play, path)
    return Source(safe_text(address), partial(frames, fps=fps), live=False)
