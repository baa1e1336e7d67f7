"""Sampling a Jetson's power, heat and load while something is measured."""

import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from statistics import fmean

from pydantic import BaseModel

from cabinbench.core.cleanup import running_program
from cabinbench.device_profiles.tegrastats import TegrastatsLine, parse_line

INTERVAL_MS = 100


class DeviceLoad(BaseModel):
    """The load of the whole device, not of this process. What the device doesn't report is None."""

    samples: int
    mean_watts: float | None
    peak_watts: float | None
    peak_celsius: float | None
    mean_gpu_percent: float | None
    mean_cpu_percent: float | None
    peak_ram_mb: float | None


@contextmanager
def sampling() -> Iterator[list[TegrastatsLine]]:
    """The list is filled when the block ends. It stays empty where there is no `tegrastats`."""
    readings: list[TegrastatsLine] = []
    program = shutil.which("tegrastats")
    if program is None:
        yield readings
        return
    # Into a file, since a thread reading a pipe would compete with what is being timed.
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        command = [program, "--interval", str(INTERVAL_MS)]
        with running_program(command, stdout=log, stderr=subprocess.DEVNULL):
            yield readings
        log.seek(0)
        readings.extend(filter(None, (parse_line(line) for line in log if line.endswith("\n"))))


def summarise(readings: list[TegrastatsLine]) -> DeviceLoad | None:
    if not readings:
        return None
    return DeviceLoad(
        samples=len(readings),
        mean_watts=_over(fmean, (reading.watts for reading in readings)),
        peak_watts=_over(max, (reading.watts for reading in readings)),
        peak_celsius=_over(max, (reading.hottest for reading in readings)),
        mean_gpu_percent=_over(fmean, (reading.gpu_load for reading in readings)),
        mean_cpu_percent=_over(fmean, (_over(fmean, r.cpu_loads) for r in readings)),
        peak_ram_mb=_over(max, (reading.ram_mb for reading in readings)),
    )


def _over(combine: Callable[[list[float]], float], values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return combine(known) if known else None
