"""The ways in which an install is known to go wrong, each with its mend."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module, metadata

from cabinbench.core.errors import cause_of
from cabinbench.device_profiles.host import Host

_OPENCV_WHEELS = [
    f"opencv{contrib}-python{headless}"
    for contrib in ("", "-contrib")
    for headless in ("", "-headless")
]
LIBRARIES = ["cabinbench", "numpy", "av", "onnx", "onnxruntime", "onnxruntime-gpu", "torch"]
LIBRARIES += ["tensorrt", "tensorrt-cu12", "tensorrt-cu13", "pycuda", *_OPENCV_WHEELS]
_SHARE_SYSTEM = "make the environment again with: python3 -m venv --system-site-packages"


@dataclass(frozen=True)
class Problem:
    what: str
    mend: str


def installed_versions() -> dict[str, str]:
    """Read versions from the packages' metadata, so one that can't be imported is listed too."""
    versions = {"python": sys.version.split()[0]}
    for name in LIBRARIES:
        for package in metadata.distributions(name=name):
            versions.setdefault(name, package.version)
    return versions


def find_problems(host: Host, versions: dict[str, str]) -> Iterator[Problem]:
    jetson, wheels = host.jetson, [name for name in _OPENCV_WHEELS if name in versions]
    if jetson and jetson.is_jetpack_6 and not versions["numpy"].startswith("1."):
        yield Problem(
            f"numpy is {versions['numpy']}, but JetPack 6's OpenCV is built for numpy 1",
            'pip install "numpy<2"',
        )
    if "onnxruntime" in versions and "onnxruntime-gpu" in versions:
        yield Problem(
            "onnxruntime and onnxruntime-gpu overwrite each other, and CUDA may be lost",
            "pip uninstall onnxruntime onnxruntime-gpu && pip install onnxruntime-gpu",
        )
    if wheels[1:] and not jetson:
        yield Problem(
            f"{' and '.join(wheels)} overwrite each other",
            f"pip uninstall {' '.join(wheels)} && pip install {wheels[0]}",
        )
    try:
        cv2 = import_module("cv2")
    except (ImportError, OSError) as error:
        mend = _SHARE_SYSTEM if jetson else 'in the checkout, run: pip install ".[lite]"'
        mend = 'pip install "numpy<2"' if "numpy" in str(error) else mend
        yield Problem(f"OpenCV can't be imported: {cause_of(error, 120)}", mend)
        return
    # getBackends() lists GStreamer whether or not it was built in.
    if jetson and not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
        if wheels:
            what = "pip's OpenCV has no GStreamer, and hides JetPack's"
            yield Problem(what, f"pip uninstall {' '.join(wheels)}")
        else:
            yield Problem("OpenCV has no GStreamer", "sudo apt install python3-opencv")
