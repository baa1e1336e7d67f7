"""Optional libraries, and the extra that brings each."""

import sys
from importlib.util import find_spec

from cabinbench.core.errors import MissingPartError

_EXTRA_OF = dict.fromkeys(("cv2", "onnxruntime"), "lite")
_EXTRA_OF |= dict.fromkeys(
    ("captum", "onnx2pytorch", "pytorchvideo", "safetensors", "timm", "torch"), "cpu"
)
_EXTRA_OF |= {"transformers": "captions", "distributed": "cluster", "ruptures": "history"}
_EXTRA_OF |= {"mcap": "ros", "rosbags": "ros", "paho": "mqtt"}


def require(module: str, purpose: str) -> None:
    """Raise, with the command that mends it, unless `module` is installed."""
    # `find_spec` raises on a module that another thread is still importing.
    if sys.modules.get(module) is None and find_spec(module) is None:
        raise MissingPartError(
            f"{purpose} needs {module}, which isn't installed; "
            f'in the cabinbench checkout, run: pip install ".[{_EXTRA_OF[module]}]"'
        )
