"""Between a codec's colours and the 8-bit RGB that a model sees."""

from functools import cache
from typing import NamedTuple

import av
import numpy as np
from av.video.codeccontext import VideoCodecContext
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter
from numpy.typing import NDArray

from cabinbench.core.protocols import Image

# Tags are the code points of ITU-T H.273, which FFmpeg uses too.
_BT709, _BT601, _BT2020, _PQ, _HLG = 1, 6, 9, 16, 18
_UNTAGGED = (2, 3)
_TALLEST_SD = 576  # GStreamer's rule, from set_default_colorimetry in video-info.c

_WHITE = 203  # cd/m2: where ITU-R BT.2408 puts a white page in HDR
_KNEE = 0.75  # of white; brighter light is compressed into what is left
_BT2020_LUMA = np.array([0.2627, 0.6780, 0.0593], np.float32)
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


class Colours(NamedTuple):
    """What a frame's numbers are taken to mean."""

    matrix: int
    full_range: bool
    hdr_curve: int | None


def colours_of(frame: av.VideoFrame) -> Colours:
    curve = frame.color_trc if frame.color_trc in (_PQ, _HLG) else None
    matrix = frame.colorspace
    if matrix in _UNTAGGED and not frame.format.is_rgb:
        matrix = _BT2020 if curve else _BT709 if frame.height > _TALLEST_SD else _BT601
    return Colours(matrix, frame.color_range == ColorRange.JPEG, curve)


def to_rgb(frame: av.VideoFrame, converter: VideoReformatter) -> Image:
    # On the frame, since PyAV 17 can't be asked to convert from BT.2020.
    frame.colorspace, _, curve = colours_of(frame)
    form = "rgb48le" if curve else "rgb24"
    rgb = converter.reformat(frame, format=form, threads=1).to_ndarray()
    if curve:
        return _tone_mapped(rgb.astype(np.uint16), curve, frame.color_primaries != _BT709)
    return np.asarray(rgb, np.uint8)


def to_yuv(picture: Image, converter: VideoReformatter) -> av.VideoFrame:
    """Convert with BT.601 at any size, which also suits a reader that ignores tags."""
    return converter.reformat(
        av.VideoFrame.from_ndarray(picture, format="rgb24"),
        format="yuv420p",
        dst_colorspace=Colorspace.ITU601,
        dst_color_range=ColorRange.MPEG,
        threads=1,
    )


def tag_yuv(encoder: VideoCodecContext) -> None:
    """Tag a stream with the colours of `to_yuv`, or readers would guess them from its size."""
    encoder.pix_fmt, encoder.color_range = "yuv420p", ColorRange.MPEG
    encoder.colorspace = encoder.color_primaries = encoder.color_trc = _BT601


def _tone_mapped(signal: NDArray[np.uint16], curve: int, wide: bool) -> Image:
    """HDR as 8-bit BT.709, by a fixed curve so that no frame depends on those before it."""
    light = _to_light(curve)[signal]
    if curve == _HLG:  # as on BT.2100's reference display: 1000 cd/m2, with a gamma of 1.2
        light *= (1000 / _WHITE * (light @ _BT2020_LUMA) ** 0.2)[..., None]
    if wide:
        light = np.maximum(light.reshape(-1, 3) @ _BT2020_TO_BT709.T, 0).reshape(light.shape)
    # The three channels are scaled alike, which keeps the hue.
    peak = np.maximum(np.maximum(light[..., 0], light[..., 1]), np.maximum(light[..., 2], _KNEE))
    over, room = peak - _KNEE, 1 - _KNEE
    light *= ((_KNEE + room * over / (over + room)) / peak)[..., None]
    return np.asarray(255 * light ** (1 / 2.4) + 0.5, np.uint8)


@cache
def _to_light(curve: int) -> NDArray[np.float32]:
    """BT.2100's curves for each 16-bit value: PQ in units of white, and HLG from 0 to 1."""
    signal = np.linspace(0, 1, 1 << 16)
    if curve == _HLG:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(signal <= 0.5, signal**2 / 3, bright).astype(np.float32)
    root = signal ** (1 / 78.84375)
    ratio = np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)
    return np.asarray(10_000 / _WHITE * ratio ** (1 / 0.1593017578125), np.float32)
