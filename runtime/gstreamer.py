"""OpenCV's GStreamer support, which only some builds have."""

import re
import shutil
import subprocess
from typing import Any

from cabinbench.core.errors import MissingPartError
from cabinbench.core.extras import require
from cabinbench.core.secrets import redact

_QUOTED = re.compile(r"""(['"]).*?\1""")
_ELEMENT = re.compile(r"(?:^|\s!)\s*([a-z][\w-]*)(?=\s|$)")


def quiet_opencv() -> Any:
    """Import OpenCV and turn its log off, since that would print a pipeline with its password."""
    require("cv2", "a camera")
    import cv2

    getattr(cv2.utils, "logging", cv2).setLogLevel(0)
    return cv2


def require_gstreamer(purpose: str, pipeline: str) -> None:
    """Raise unless OpenCV has GStreamer, and GStreamer has each element of the pipeline."""
    cv2 = quiet_opencv()
    if not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
        raise MissingPartError(
            f"{purpose} needs an OpenCV with GStreamer, and pip's has none; uninstall that, and "
            "use JetPack's or Debian's python3-opencv from a venv with --system-site-packages"
        )
    # OpenCV hangs for good on an element that doesn't exist.
    inspect = shutil.which("gst-inspect-1.0")
    shown = redact(f"gst:{pipeline}").removeprefix("gst:")  # or a password may be named below
    for element in _ELEMENT.findall(_QUOTED.sub("", shown)) if inspect else ():
        # Alone, --exists demands GStreamer's own version, and NVIDIA's plug-ins state older ones.
        question = [str(inspect), "--exists", "--atleast-version=0.0", element]
        if subprocess.run(question, capture_output=True).returncode:
            raise MissingPartError(
                f"{purpose} needs the element '{element}', which isn't installed"
            )
