"""What goes on around a measurement: clocks, throttling, and other programs."""

import os
import re

from cabinbench.device_profiles import host
from cabinbench.device_profiles.host import read_system_file

_LEAST_CORES = 0.02


def gpu_mhz() -> int | None:
    """The GPU's clock now. Under a light load, such as a few verdicts a second, it stays low."""
    folder = host.gpu_clock_folder()
    hertz = read_system_file(folder / "cur_freq") if folder else ""
    return int(hertz) // 10**6 if hertz.isdigit() else None


def overcurrent_events() -> int | None:
    """Count the over-current events since boot. Each slows a Jetson's clocks for a moment."""
    counts = [read_system_file(file) for file in host.ROOT.glob("sys/class/hwmon/*/oc*_event_cnt")]
    return sum(map(int, filter(str.isdigit, counts))) if counts else None


def is_throttled() -> bool | None:
    """Whether the kernel is holding a clock down to shed heat. A fan doesn't count."""
    states = [
        read_system_file(device / "cur_state")
        for device in host.ROOT.glob("sys/class/thermal/cooling_device*")
        if re.search("freq|throttle", read_system_file(device / "type"))
    ]
    return any(state not in ("", "0") for state in states) if states else None


def processor_seconds() -> dict[tuple[str, str], float]:
    """The processor time that each other process has used so far, by its id and name."""
    used = {}
    for folder in host.ROOT.glob("proc/[0-9]*"):
        name, _, rest = read_system_file(folder / "stat").partition("(")[2].rpartition(")")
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
