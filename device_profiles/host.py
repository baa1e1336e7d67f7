"""Describing the machine that this runs on."""

import os
import platform
import re
from functools import cache
from pathlib import Path

from pydantic import BaseModel

from cabinbench.device_profiles.profiles import Profile, load_profile, shipped_profiles

ROOT = Path("/")


class ClockRange(BaseModel):
    """The range in which the governor moves a clock with the load. `jetson_clocks` closes it."""

    lowest_mhz: int
    highest_mhz: int

    @property
    def is_fixed(self) -> bool:
        return self.lowest_mhz == self.highest_mhz

    def __str__(self) -> str:
        return f"{'fixed at' if self.is_fixed else f'{self.lowest_mhz} to'} {self.highest_mhz} MHz"


class Jetson(BaseModel):
    """A Jetson's module and settings. What couldn't be read is None."""

    module: str
    part_number: str | None
    profile: str
    l4t: str | None
    power_mode: str | None
    clocks: dict[str, ClockRange] = {}
    """The keys are `GPU` and `CPU`."""

    @property
    def clocks_in_words(self) -> str:
        return ", ".join(f"{part} {clock}" for part, clock in self.clocks.items()) or "unknown"

    @property
    def is_jetpack_6(self) -> bool:
        return (self.l4t or "").startswith("36.")


class Host(BaseModel):
    processor: str
    cores: int
    system: str
    jetson: Jetson | None

    @property
    def cpu_name(self) -> str:
        return f"CPU ({self.processor})"

    def is_jetson_gpu(self, device: str) -> bool:
        """Whether an engine on this device takes memory that the process's own size leaves out."""
        return self.jetson is not None and device != self.cpu_name


def describe_host() -> Host:
    usable = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    return Host(
        processor=_find(r"^model name\s*:\s*(.+)$", "proc/cpuinfo") or platform.machine(),
        cores=len(usable) if usable else os.cpu_count() or 1,
        system=f"{platform.system()} {platform.machine()}",
        jetson=_detect_jetson(),
    )


def _detect_jetson() -> Jetson | None:
    compatible, release = (
        read_system_file("proc/device-tree/compatible"),
        read_system_file("etc/nv_tegra_release"),
    )
    if "nvidia,tegra" not in compatible and not release:
        return None
    l4t = re.match(r"# R(\d+) \(release\), REVISION: ([\d.]+)", release)
    facts = {"l4t": l4t and f"{l4t[1]}.{l4t[2]}", "power_mode": _power_mode(), "clocks": _clocks()}
    # The model string is often the same for a whole family; the part number isn't.
    for profile in _modules():
        for part in profile.hardware.part_numbers:
            if part in compatible:
                module = profile.hardware.module or profile.name
                return Jetson(module=module, part_number=part, profile=profile.name, **facts)
    parts = re.findall(r"p\d{4}-\d{4}", compatible)  # the carrier board's, then the module's
    module = read_system_file("proc/device-tree/model").strip("\0\n ") or "an unknown Jetson"
    return Jetson(
        module=module, part_number=parts[-1] if parts else None, profile="jetson", **facts
    )


@cache
def _modules() -> list[Profile]:
    """The shipped profiles are read once, since a command describes its host several times."""
    return [load_profile(name) for name in shipped_profiles()]


def _power_mode() -> str | None:
    """The power mode's name. Its number means different modes on different modules."""
    number = _find(r"pmode:(\d+)", "var/lib/nvpmodel/status")
    if number is None:
        return None
    named = rf"^\s*<\s*POWER_MODEL\s+ID={int(number)}\s+NAME=(.+?)\s*>"
    return _find(named, "etc/nvpmodel.conf") or f"mode {int(number)}"


def find_camera() -> str | None:
    """The first camera that is plugged in, as a source for `run`."""
    for folder in sorted(ROOT.glob("sys/class/video4linux/video*")):
        if read_system_file(folder / "name").startswith("vi-output"):  # raw Bayer, without Argus
            return "csi://0"
        if (ROOT / "dev" / folder.name).exists():
            return f"/dev/{folder.name}"
    return None


def gpu_clock_folder() -> Path | None:
    """The sysfs folder of an Orin's or a Thor's GPU clock. It may appear only after first use."""
    folders = sorted(ROOT.glob("sys/class/devfreq/*"))
    return next((f for f in folders if re.search(r"\.(gpu|ga10b)$|^gpu-gpc", f.name)), None)


def _clocks() -> dict[str, ClockRange]:
    found = {"CPU": _clock("sys/devices/system/cpu/cpu0/cpufreq/scaling_", units_a_mhz=10**3)}
    if folder := gpu_clock_folder():
        found["GPU"] = _clock(f"{folder}/", units_a_mhz=10**6)
    return {part: clock for part, clock in found.items() if clock}


def _clock(prefix: str, *, units_a_mhz: int) -> ClockRange | None:
    lowest, highest = (read_system_file(f"{prefix}{end}_freq") for end in ("min", "max"))
    if read_system_file(f"{prefix}governor") == "performance":
        lowest = highest
    if not (lowest.isdigit() and highest.isdigit()):
        return None
    return ClockRange(
        lowest_mhz=int(lowest) // units_a_mhz, highest_mhz=int(highest) // units_a_mhz
    )


def _find(pattern: str, file: str) -> str | None:
    match = re.search(pattern, read_system_file(file), re.MULTILINE)
    return match[1] if match else None


def read_system_file(file: str | Path) -> str:
    """Return the file's text, or an empty text if it can't be read: some sensors refuse."""
    try:
        return (ROOT / file).read_text(errors="replace").strip()
    except OSError:
        return ""
