"""Checking URLs and tuning connections, for both network sources and network sinks."""

import socket
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import av

from cabinbench.core.errors import InputError
from cabinbench.core.secrets import redact


def checked_url(address: str) -> str:
    """Check that a URL has a host, and put its scheme in lower case, as FFmpeg wants it."""
    try:
        parts = urlsplit(address)
        is_complete = (
            (parts.port or parts.scheme != "udp") and parts.hostname and "@" not in parts.path
        )
    except ValueError:
        is_complete = False
    if not is_complete:
        raise InputError(
            f"{redact(address)}: give a host and a port, as in rtsp://HOST:8554/NAME or "
            "udp://HOST:5000; in a password, write / as %2F, ? as %3F and # as %23"
        )
    return parts.scheme + address[len(parts.scheme) :]


def send_without_delay(port: int) -> None:
    """Turn Nagle's algorithm off on this process's connections to `port`.

    It holds the end of a frame back for up to 40 ms, and FFmpeg's RTSP has no option for it.
    """
    for entry in Path("/dev/fd").glob("*"):
        with suppress(OSError):  # closed since, or no TCP connection
            if entry.is_socket():
                with socket.fromfd(int(entry.name), socket.AF_INET, socket.SOCK_STREAM) as link:
                    if link.getpeername()[1:2] == (port,):
                        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def reason_for(error: av.FFmpegError) -> str:
    """FFmpeg's error message, without the URL, which may hold a password."""
    return "it timed out" if isinstance(error, av.ExitError) else str(error.strerror)
