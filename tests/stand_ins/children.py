"""Planting stand-ins and faults in the fresh processes that a command starts."""

import os

from tests.support import ROOT

WITHOUT_TORCH = """
import sys
class NoTorch:
    def find_spec(self, name, *_):
        if name == "torch":
            raise ModuleNotFoundError("No module named 'torch'", name=name)
sys.meta_path.insert(0, NoTorch())
"""


def plant(monkeypatch, folder, code):
    """Every Python that starts from now on runs `code` first."""
    (folder / "planted").mkdir()
    (folder / "planted/sitecustomize.py").write_text(code)
    monkeypatch.setenv("PYTHONPATH", f"{folder / 'planted'}{os.pathsep}{ROOT}", prepend=os.pathsep)


def on_board(root):
    """Code that gives a process this board's files, and the stand-in GPU."""
    return f"""
import pathlib, sys, types
from cabinbench.device_profiles import host
from tests.stand_ins.cuda import Cuda
from tests.stand_ins.tensorrt import TensorRt
host.ROOT, cuda = pathlib.Path({str(root)!r}), Cuda()
sys.modules["tensorrt"], sys.modules["pycuda.driver"] = TensorRt("10.3.0", cuda), cuda
sys.modules["pycuda"] = types.SimpleNamespace(driver=cuda)
{WITHOUT_TORCH}"""


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


def write_memory(root, *, resident=200, available=6000):
    """In megabytes, of 8000."""
    meminfo = f"MemTotal: {8000 << 10} kB\nMemAvailable: {available << 10} kB"
    write_files(root, {"proc/meminfo": meminfo, "proc/self/status": f"VmHWM: {resident << 10} kB"})


def write_clocks(root, *, lowest_mhz, gpu="17000000.gpu"):
    """The GPU's clock goes up to 1020 MHz."""
    hertz = {"min": lowest_mhz * 10**6, "cur": lowest_mhz * 10**6, "max": 1020 * 10**6}
    write_files(root, {f"sys/class/devfreq/{gpu}/{end}_freq": n for end, n in hertz.items()})
