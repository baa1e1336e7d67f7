"""ROS finds its peers by multicast, so it may start only where nothing else can hear it."""

import fcntl
import socket
import struct

_GET_FLAGS, _UP = 0x8913, 1


def require_isolation():
    if others := sorted(devices_up() - {"lo"}):
        raise SystemExit(f"ROS could be heard on {', '.join(others)}; run it with scripts/with-ros")


def devices_up():
    """Even a new namespace may have tunnel devices, but they are down."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        asked = {name: struct.pack("40s", name.encode()) for _, name in socket.if_nameindex()}
        answers = {name: fcntl.ioctl(probe, _GET_FLAGS, request) for name, request in asked.items()}
    return {
        name for name, answer in answers.items() if struct.unpack_from("H", answer, 16)[0] & _UP
    }
