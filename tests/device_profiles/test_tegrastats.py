import os
import sys
import time

import pytest

from cabinbench import workflows
from cabinbench.device_profiles.sampling import sampling, summarise
from cabinbench.device_profiles.tegrastats import parse_line

LINES = [
    "RAM 900/7000MB CPU [10%@729,30%@729,off] GR3D_FREQ 40%@[600] cv0@-256C gpu@50.5C/41C "
    "PMIC@100C VDD_IN 6000mW/1mW/2mW",
    "RAM 950/7000MB CPU [40%@729] GR3D_FREQ 60% gpu@52C VDD_IN 8000mW/3mW",
]


def test_the_first_value_counts_and_offline_zones_do_not():
    reading = parse_line(LINES[0])
    assert (reading.watts, reading.hottest, reading.cpu_loads) == (6, 50.5, [10, 30])
    assert "cv0" not in reading.celsius
    assert parse_line("Error: permission denied") is None


def test_a_thor_with_no_sensor_on_its_input_adds_up_its_rails():
    rails = "VDD_GPU 2000mW/1mW VDD_CPU_SOC_MSS 6000mW/1mW VIN_SYS_5V0 5500mW/1mW"
    assert parse_line(rails).watts == 13.5
    assert parse_line(f"{rails} VIN 20000mW/1mW").watts == 20
    assert parse_line(rails.rpartition(" VIN")[0]).watts is None


def test_every_published_line_parses(shared):
    lines = (shared / "data/tegrastats.txt").read_text().splitlines()
    readings = [parse_line(line) for line in lines if line and not line.startswith("#")]
    watts = [1.931, None, None, None, 22.43, 12.479, 4.824, 8.726, None, 13.907, 19.78, 16.67]
    assert [reading.watts for reading in readings] == [*watts, 87.426]
    loads = [0, 0, 39, 99, 14, 63, 0, 0, 0, 12, None, None, None]
    assert [reading.gpu_load for reading in readings] == loads
    assert all(r.ram_mb and r.cpu_loads and 30 < r.hottest < 80 for r in readings)


@pytest.fixture
def tegrastats(tmp_path, monkeypatch):
    """Prints two lines and half of a third, then waits. Returns the file with its process id."""
    text = "\n".join([*LINES, "RAM 9999/7000MB VDD_IN 9"])
    script = f"""#!{sys.executable}
import os, pathlib, time
print({text!r}, end="", flush=True)
pathlib.Path({str(tmp_path / "pid")!r}).write_text(str(os.getpid()))
time.sleep(600)
"""
    (tmp_path / "tegrastats").write_text(script)
    (tmp_path / "tegrastats").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    return tmp_path / "pid"


def wait_for(file):
    while not (file.exists() and file.read_text()):
        time.sleep(0.01)


def test_sampling_sums_up_whole_lines_and_ends_its_process(tegrastats):
    with sampling() as readings:
        wait_for(tegrastats)
    assert summarise(readings).model_dump() == {
        "samples": 2,
        "mean_watts": 7,
        "peak_watts": 8,
        "peak_celsius": 52,
        "mean_gpu_percent": 50,
        "mean_cpu_percent": 30,
        "peak_ram_mb": 950,
    }
    with pytest.raises(ProcessLookupError):
        os.kill(int(tegrastats.read_text()), 0)


def test_a_run_reports_the_load_while_it_timed(tegrastats, brightness, grey_clips, tmp_path):
    def progress(items, title):
        if title.startswith("Timing"):
            wait_for(tegrastats)
        return iter(items)

    workflows.evaluate(brightness, grey_clips, out=tmp_path / "run", progress=progress)
    assert "mean 7.0 W, peak 52 °C, GPU 50%" in (tmp_path / "run/report.html").read_text()
