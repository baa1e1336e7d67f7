"""Finding the GPU, and making its CUDA context current."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

from cabinbench.core.errors import EngineError, MissingPartError, cause_of
from cabinbench.device_profiles.host import describe_host

# On a Jetson, then elsewhere.
_MENDS = {
    "tensorrt": (
        "JetPack supplies it, so make the environment with: python3 -m venv --system-site-packages",
        'with an NVIDIA GPU, run in the cabinbench checkout: pip install ".[tensorrt]"',
    ),
    "pycuda.driver": (
        'with /usr/local/cuda/bin on PATH, run in the checkout: pip install ".[jetson]"',
        'with the CUDA toolkit\'s nvcc on PATH, run in the checkout: pip install ".[tensorrt]"',
    ),
}
# JetPack's TensorRT links to this library, which some flashed images lack.
_DLA_COMPILER = "libnvdla_compiler"


@dataclass(frozen=True)
class Gpu:
    name: str
    compute_capability: str
    multiprocessors: int
    """Every Orin has one name and one compute capability, but not the same number of these."""
    memory_mb: int
    cuda: str
    """The version of CUDA that the driver provides."""
    tensorrt: str


def find_gpu() -> Gpu:
    """The first CUDA device. With no driver TensorRT crashes the process, so this comes first."""
    tensorrt, cuda = map(_load, _MENDS)
    try:
        cuda.init()
        if cuda.Device.count() == 0:
            raise MissingPartError("the tensorrt back end needs an NVIDIA GPU, and CUDA finds none")
        device, driver = cuda.Device(0), cuda.get_driver_version()
        return Gpu(
            name=device.name(),
            compute_capability="{}.{}".format(*device.compute_capability()),
            multiprocessors=device.get_attribute(cuda.device_attribute.MULTIPROCESSOR_COUNT),
            memory_mb=device.total_memory() >> 20,
            cuda=f"{driver // 1000}.{driver % 1000 // 10}",
            tensorrt=tensorrt.__version__,
        )
    except cuda.Error as error:
        raise MissingPartError(
            f"the tensorrt back end needs an NVIDIA GPU, and CUDA won't start: {cause_of(error)}"
        ) from None


@contextmanager
def on_gpu() -> Iterator[None]:
    """Make the GPU's context current on this thread, and report CUDA's errors as ours."""
    import pycuda.driver as cuda

    try:
        context = _primary_context()
        context.push()
        try:
            yield
        finally:
            context.pop()
    except cuda.Error as error:
        raise EngineError(f"CUDA failed: {cause_of(error)}") from error


@cache
def _primary_context() -> Any:
    """The context that PyTorch uses too; `pycuda.autoinit` would make another and break it.

    It is kept for the life of the process, since pycuda's `detach` leaves it pushed.
    """
    import pycuda.driver as cuda

    return cuda.Device(0).retain_primary_context()


def _load(module: str) -> Any:
    try:
        return import_module(module)
    except (ImportError, OSError) as error:
        mend = _MENDS[module][0 if describe_host().jetson else 1]
        if _DLA_COMPILER in str(error):
            mend = "run: sudo apt install nvidia-l4t-dla-compiler"
        raise MissingPartError(
            f"the tensorrt back end can't import {module} ({cause_of(error, 120)}); {mend}"
        ) from None
