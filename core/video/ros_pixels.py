"""The raw encodings of `sensor_msgs/Image`, to and from RGB. Colours are as in `cv_bridge`."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cabinbench.core.bags.storage import DamageError
from cabinbench.core.extras import require
from cabinbench.core.protocols import Image

Rows = NDArray[Any]
"""A picture's samples as the message orders them, a row for each of its rows, without padding."""

_OPENCV_NAMES = {"8UC1": "mono8", "8UC3": "bgr8", "8UC4": "bgra8", "16UC1": "mono16"}
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_TO_YUV = np.array(
    [219 * _LUMA, 112 * (np.eye(3)[2] - _LUMA) / 0.886, 112 * (np.eye(3)[0] - _LUMA) / 0.701]
)
_YUV_OF_BLACK = np.array([16, 128, 128])


@dataclass(frozen=True)
class RawEncoding(ABC):
    order: str
    """A letter for each sample of the smallest group that repeats."""
    bits: int = 8

    def shape(self, height: int, width: int) -> tuple[int, int]:
        """The number of rows, and of samples in each."""
        return height, width

    @abstractmethod
    def decode(self, rows: Rows) -> Image:
        """From 8-bit samples."""

    @abstractmethod
    def encode(self, picture: Image) -> Rows:
        """To 8-bit samples."""

    def to_rgb(self, rows: Rows) -> Image:
        return self.decode(rows if self.bits == 8 else (rows >> 8).astype(np.uint8))

    def changed(self, rows: Rows, before: Image, after: Image) -> Rows:
        """The samples with only the change from `before` to `after` added.

        So what RGB can't hold stays as the camera gave it, such as alpha and the low 8 bits.
        """
        change = self.encode(after).astype(np.int32) - self.encode(before)
        return np.clip(rows + change * (1 if self.bits == 8 else 256), 0, 2**self.bits - 1)


class _Channels(RawEncoding):
    def shape(self, height: int, width: int) -> tuple[int, int]:
        return height, width * len(self.order)

    def decode(self, rows: Rows) -> Image:
        pixels = rows.reshape(len(rows), -1, len(self.order))
        return pixels.copy() if self.order == "rgb" else _convert(pixels, f"{self.order}2RGB")

    def encode(self, picture: Image) -> Rows:
        pixels = picture if self.order == "rgb" else _convert(picture, f"RGB2{self.order}")
        return pixels.reshape(len(pixels), -1)


class _Grey(RawEncoding):
    def decode(self, rows: Rows) -> Image:
        return _convert(rows, "GRAY2RGB")

    def encode(self, picture: Image) -> Rows:
        return _convert(picture, "RGB2GRAY")


class _Bayer(RawEncoding):
    def decode(self, rows: Rows) -> Image:
        # OpenCV names a pattern by its second row, from the second column on.
        return _convert(rows, f"BAYER_{self.order[3]}{self.order[2]}2RGB")

    def encode(self, picture: Image) -> Rows:
        rows = np.empty(picture.shape[:2], np.uint8)
        for index, colour in enumerate(self.order):
            top, left = divmod(index, 2)
            rows[top::2, left::2] = picture[top::2, left::2, "rgb".index(colour)]
        return rows


class _Yuv422(RawEncoding):
    def shape(self, height: int, width: int) -> tuple[int, int]:
        _check_even(width)
        return height, 2 * width

    def decode(self, rows: Rows) -> Image:
        return _convert(rows.reshape(len(rows), -1, 2), f"YUV2RGB_{self.order}")

    def encode(self, picture: Image) -> Rows:
        luma, chroma = _to_yuv(picture, rows_shared=1)
        planes = luma, chroma.reshape(luma.shape)
        return np.dstack(planes if self.order[0] == "y" else planes[::-1]).reshape(len(luma), -1)


class _Yuv420(RawEncoding):
    def shape(self, height: int, width: int) -> tuple[int, int]:
        _check_even(height, width)
        return height * 3 // 2, width

    def decode(self, rows: Rows) -> Image:
        return _convert(rows, "YUV2RGB_NV12" if self.order == "uv" else "YUV2RGB_NV21")

    def encode(self, picture: Image) -> Rows:
        luma, chroma = _to_yuv(picture, rows_shared=2)
        ordered = chroma if self.order == "uv" else chroma[..., ::-1]
        return np.vstack([luma, ordered.reshape(len(chroma), -1)])


_YUV = {
    **dict.fromkeys(("yuv422", "uyvy"), _Yuv422("uyvy")),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), _Yuv422("yuyv")),
    "nv12": _Yuv420("uv"),
    "nv21": _Yuv420("vu"),
}


@cache
def raw_encoding(name: str) -> RawEncoding | None:
    """None if there is no such encoding, or it holds no picture that a model could take."""
    name = _OPENCV_NAMES.get(name, name).lower()
    if match := re.fullmatch(r"(rgba?|bgra?|mono|bayer_(rggb|bggr|gbrg|grbg))(8|16)", name):
        kind = _Bayer if match[2] else _Grey if match[1] == "mono" else _Channels
        return kind(match[2] or match[1], int(match[3]))
    return _YUV.get(name)


def rows_of(image: Any, encoding: RawEncoding, data: NDArray[np.uint8] | None = None) -> Rows:
    """A view of an `Image` message's samples, or of the same places in `data`."""
    data = image.data if data is None else data
    rows, samples = encoding.shape(image.height, image.width)
    sample = np.dtype(f"{'>' if image.is_bigendian else '<'}u{encoding.bits // 8}")
    length = samples * sample.itemsize
    step = image.step or length  # some publishers leave it out
    if not (rows and samples) or step < length or len(data) < step * (rows - 1) + length:
        size = f"{image.width} x {image.height}"
        raise DamageError(f"{len(data)} bytes in rows of {step} aren't {size} in {image.encoding}")
    return np.ndarray((rows, samples), sample, data, strides=(step, sample.itemsize))


def _check_even(*sides: int) -> None:
    if any(side % 2 for side in sides):
        raise DamageError("a YUV picture has an odd size")


def _convert(pixels: Rows, conversion: str) -> Image:
    require("cv2", "reading a ROS camera")
    import cv2

    return np.asarray(cv2.cvtColor(pixels, getattr(cv2, f"COLOR_{conversion.upper()}")), np.uint8)


def _to_yuv(picture: Image, rows_shared: int) -> tuple[Rows, Rows]:
    """BT.601's brightness of each pixel, and the U and V of the pixels that share them."""
    import cv2

    height, width, _ = picture.shape
    yuv = cv2.transform(picture, np.column_stack([_TO_YUV / 255, _YUV_OF_BLACK]))
    size = width // 2, height // rows_shared
    return yuv[..., 0], cv2.resize(yuv, size, interpolation=cv2.INTER_AREA)[..., 1:]
