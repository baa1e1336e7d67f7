"""Scaling a picture as OpenCV, Pillow or torchvision does, with no need for PyTorch."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from cabinbench.core import area_scaling
from cabinbench.core.extras import require

Resize = Literal[
    "area",
    "bilinear",
    "bicubic",
    "nearest",
    "pil-bilinear",
    "pil-bicubic",
    "pil-lanczos",
    "pil-nearest",
    "torchvision-bilinear",
    "torchvision-bicubic",
]

_OPENCV = {"area": "AREA", "bilinear": "LINEAR", "bicubic": "CUBIC", "nearest": "NEAREST"}


def is_opencv(method: Resize) -> bool:
    return method in _OPENCV


def resize(picture: NDArray[np.uint8], size: tuple[int, int], method: Resize) -> NDArray[np.uint8]:
    """Scale an RGB picture to `size`, a width and a height."""
    if is_opencv(method):
        require("cv2", "scaling video")
        import cv2

        if method == "area" and area_scaling.is_worthwhile(picture, size):
            return area_scaling.shrink_by_area(picture, size)
        flag = getattr(cv2, f"INTER_{_OPENCV[method]}")
        return np.asarray(cv2.resize(picture, size, interpolation=flag), np.uint8)

    from PIL import Image

    # torchvision's antialiased filters are Pillow's.
    kernel = Image.Resampling[method.partition("-")[2].upper()]
    if method != "torchvision-bicubic":
        return np.array(Image.fromarray(picture).resize(size, kernel), np.uint8)
    # On bytes, Pillow clips a cubic's overshoot between its two passes. torchvision doesn't.
    planes = (Image.fromarray(picture[..., channel].astype(np.float32)) for channel in range(3))
    scaled = np.stack([np.asarray(plane.resize(size, kernel)) for plane in planes], axis=-1)
    return np.asarray(scaled.round().clip(0, 255), np.uint8)
