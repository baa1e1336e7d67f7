"""How much of the machine this process may use. A container often has less than it can see."""

import math
import os

from cabinbench.device_profiles.host import describe_host, read_system_file

_MEMORY_LIMITS = "sys/fs/cgroup/memory.max", "sys/fs/cgroup/memory/memory.limit_in_bytes"


def usable_cores() -> int:
    quota, _, period = read_system_file("sys/fs/cgroup/cpu.max").partition(" ")
    cores = describe_host().cores
    return min(cores, math.ceil(int(quota) / int(period))) if quota.isdigit() else cores


def usable_memory() -> int:
    """In bytes. It leaves out what is in use now, so that it is the same on every day."""
    limits = [int(text) for text in map(read_system_file, _MEMORY_LIMITS) if text.isdigit()]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *limits])
