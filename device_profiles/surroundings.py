"""What goes on around a measurement: memory, throttling, and other programs."""

import os
import re
from contextlib import suppress
from pathlib import Path

from cabinbench.device_profiles import host

_LEAST_CORES = 0.02


def peak_memory_mb() -> float | None:
    """Of this process. None where there is no /proc."""
    return _megabytes("proc/self/status", "VmHWM")


def available_memory_mb() -> float | None:
    return _megabytes("proc/meminfo", "MemAvailable")


def overcurrent_events() -> int | None:
    """Since boot. Each slows a Jetson's clocks for a moment."""
    counts = [_text(file) for file in host.ROOT.glob("sys/class/hwmon/*/oc*_event_cnt")]
    return sum(map(int, filter(str.isdigit, counts))) if counts else None


def is_throttled() -> bool | None:
    """Whether the kernel is holding a clock down to shed heat. A fan doesn't count."""
    states = [
        _text(device / "cur_state")
        for device in host.ROOT.glob("sys/class/thermal/cooling_device*")
        if re.search("freq|throttle", _text(device / "type"))
    ]
    return any(state not in ("", "0") for state in states) if states else None


def processor_seconds() -> dict[tuple[str, str], float]:
    """Used so far by each other process, by its id and name."""
    used = {}
    for folder in host.ROOT.glob("proc/[0-9]*"):
        name, _, rest = _text(folder / "stat").partition("(")[2].rpartition(")")
        if len(fields := rest.split()) > 12 and folder.name != str(os.getpid()):
            used[folder.name, name] = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    return used


def others_since(before: dict[tuple[str, str], float], seconds: float) -> dict[str, float]:
    """The cores that each program used meanwhile, busiest first. One that has ended is missed."""
    cores: dict[str, float] = {}
    for key, used in processor_seconds().items():
        cores[key[1]] = cores.get(key[1], 0) + (used - before.get(key, 0)) / seconds
    busy = sorted(cores.items(), key=lambda item: -item[1])
    return {name: round(share, 2) for name, share in busy if share >= _LEAST_CORES}


def _megabytes(file: str, key: str) -> float | None:
    match = re.search(rf"^{key}:\s*(\d+) kB", _text(host.ROOT / file), re.MULTILINE)
    return match and int(match[1]) / 1024


def _text(file: Path) -> str:
    with suppress(OSError):  # processes end, and some sensors refuse to be read
        return file.read_text(errors="replace").strip()
    return ""
