"""Reading a line of `tegrastats`, in which every field is optional."""

import re
from dataclasses import dataclass

_OFFLINE = -256
_WHOLE_MODULE = ("VDD_IN", "VIN", "POM_5V_IN")
# An AGX Orin has no rail for its whole input. Its memory rail is a part of the last of these.
_AGX_ORIN = ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0")
# A Thor's VIN is measured on the carrier board, and not every carrier has the sensor.
_THOR = ("VDD_GPU", "VDD_CPU_SOC_MSS", "VIN_SYS_5V0")


@dataclass(frozen=True)
class TegrastatsLine:
    ram_mb: int | None
    cpu_loads: list[int]
    """The load in percent of each core that is on."""
    gpu_load: int | None
    celsius: dict[str, float]
    milliwatts: dict[str, int]

    @property
    def watts(self) -> float | None:
        """The whole module's draw, where the rails give it."""
        for rails in (*((rail,) for rail in _WHOLE_MODULE), _AGX_ORIN, _THOR):
            if all(rail in self.milliwatts for rail in rails):
                parts = [self.milliwatts[rail] for rail in rails]
                return sum(parts) / 1000 if min(parts) >= 0 else None
        return None

    @property
    def hottest(self) -> float | None:
        # The power chip's zone shows a constant, not a measurement.
        return max((heat for zone, heat in self.celsius.items() if zone != "pmic"), default=None)


def parse_line(line: str) -> TegrastatsLine | None:
    """Return None if the line has no readings. Of several values in a field, the first is used."""
    ram = re.search(r"\bRAM (\d+)/\d+MB", line)
    cores = re.search(r"\bCPU \[([^]]*)\]", line)
    gpu = re.search(r"\bGR3D(?:_FREQ)? (\d+)%", line)
    zones = re.findall(r"(?<!\S)([A-Za-z]\w*)@(-?[\d.]+)C", line)
    rails = re.findall(r"(?<!\S)([A-Z]\w*) (-?\d+)(?:mW)?(?:/-?\d+(?:mW)?)+(?!\S)", line)
    if not (ram or cores or gpu or zones or rails):
        return None
    return TegrastatsLine(
        ram_mb=int(ram[1]) if ram else None,
        cpu_loads=[int(load) for load in re.findall(r"(\d+)%", cores[1])] if cores else [],
        gpu_load=int(gpu[1]) if gpu else None,
        celsius={zone.lower(): float(heat) for zone, heat in zones if float(heat) > _OFFLINE},
        milliwatts={rail: int(power) for rail, power in rails},
    )
