"""Pictures as a ROS camera's messages. Bags and live topics are both written by this."""

import io
import logging
from dataclasses import replace
from fractions import Fraction
from typing import Any

import av
import numpy as np
from av.video.frame import PictureType
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter
from PIL import Image as Pillow
from PIL.JpegImagePlugin import get_sampling

from cabinbench.core.bags import messages
from cabinbench.core.bags.storage import DamageError, Data
from cabinbench.core.errors import InputError
from cabinbench.core.protocols import Image
from cabinbench.core.video.ros_cameras import CameraFrame, CameraMessage, camera_info_topics
from cabinbench.core.video.ros_pixels import raw_encoding, rows_of
from cabinbench.runtime.replay.h264 import TICK, H264Encoder, camera_options
from cabinbench.runtime.replay.pictures import VideoFormat
from cabinbench.runtime.replay.playlist import FrameInfo

COMPRESSED = ("jpeg", "png", "h264")
_JPEG_QUALITY = 95  # as in image_transport
_COPY_CRF = 18
_BT709 = 1


class CameraEncoder:
    """Makes a new camera's messages, each with a stamp of 0 that `restamped` replaces."""

    def __init__(self, topic: str, encoding: str | None, video: VideoFormat, crf: int) -> None:
        first = video.ros.frame.message if video.ros else None
        own = first.format if first and first.codec == "raw" else "rgb8"
        self._encoding = encoding or ("jpeg" if topic.endswith("/compressed") else own)
        is_compressed = self._encoding in COMPRESSED
        self.type = messages.COMPRESSED_IMAGE if is_compressed else messages.IMAGE
        self.info_topic = camera_info_topics(topic)[0]
        self._header = messages.header(0, first.frame_id if first else "camera")
        self._video, self._origin = video, video.ros
        self._info: Data | None = None
        if self._encoding == "h264":
            self._h264 = H264Encoder(av.CodecContext.create("libx264", "w"), video, crf)

    def encode(self, info: FrameInfo, picture: Image) -> Data:
        fields: dict[str, Any]
        if self._encoding == "h264":
            fields = {"format": "h264", "data": _as_array(self._h264.encode(info, picture))}
        elif self._encoding in COMPRESSED:
            data = _still(picture, self._encoding, quality=_JPEG_QUALITY)
            fields = {"format": f"bgr8; {self._encoding} compressed bgr8", "data": data}
        else:
            fields = self._raw_fields(picture)
        kind = messages.type_named(self.type)
        return kind.serialise(kind.make(header=self._header, **fields))

    def camera_info(self) -> Data | None:
        """The source's calibration at the stream's size, once the source has given one."""
        if self._origin and (found := self._origin.camera_info()):
            size, video, self._origin = self._origin.frame.size, self._video, None
            if abs(video.height * size.width / size.height - video.width) > 2:
                said = "camera_info is left out, since --size changes the picture's shape"
                logging.getLogger(__name__).warning(said)
                return None
            scaled = _scaled(found, video.width / size.width, video.height / size.height)
            kind = messages.type_named(messages.CAMERA_INFO)
            self._info = kind.serialise(replace(scaled, header=self._header))
        return self._info

    def _raw_fields(self, picture: Image) -> dict[str, Any]:
        (height, width, _), encoding = picture.shape, raw_encoding(self._encoding)
        assert encoding is not None
        try:
            encoding.shape(height, width)
        except DamageError:
            raise InputError(f"{self._encoding} needs an even size; give one with --size") from None
        rows = encoding.encode(picture)
        rows = np.ascontiguousarray(rows if encoding.bits == 8 else rows.astype("<u2") * 257)
        layout = {"height": height, "width": width, "step": rows[0].nbytes, "is_bigendian": 0}
        return layout | {"encoding": self._encoding, "data": rows.view(np.uint8).ravel()}


class CameraRewriter:
    """Puts other pictures into a camera's own messages, and leaves their other fields alone."""

    def __init__(self, crf: int | None) -> None:
        self._crf, self._converter = crf or _COPY_CRF, VideoReformatter()
        self._encoder: Any = None

    def rewrite(self, frame: CameraFrame, time: Fraction, before: Image, after: Image) -> Data:
        message = frame.message
        if message.codec == "raw" and (encoding := raw_encoding(message.format)):
            data = message.parsed.data.copy()
            rows = rows_of(message.parsed, encoding, data)
            rows[:] = encoding.changed(rows, before, after)
        elif frame.colours:
            data = self._as_video(frame, time, after)
        else:
            data = _like_still(message, before, after)
        return messages.type_of(message.stored.channel).serialise(
            replace(message.parsed, data=data)
        )

    def _as_video(self, frame: CameraFrame, time: Fraction, picture: Image) -> Any:
        """In the source's codec and colours, with key frames where it has them."""
        assert frame.colours is not None
        (matrix, is_full, _), (height, width, _) = frame.colours.meant, picture.shape
        levels = ColorRange.JPEG if is_full else ColorRange.MPEG
        if not self._encoder or (self._encoder.width, self._encoder.height) != (width, height):
            name = "x264" if frame.message.codec == "h264" else "x265"
            self._encoder = encoder = av.CodecContext.create(f"lib{name}", "w")
            self._encoder.width, self._encoder.height, encoder.time_base = width, height, TICK
            self._encoder.pix_fmt, self._encoder.color_range = "yuv420p", levels
            self._encoder.colorspace, self._encoder.framerate = frame.colours.tag, Fraction(30)
            encoder.thread_count, encoder.options = 1, camera_options(name, self._crf)
        converted = self._converter.reformat(
            av.VideoFrame.from_ndarray(picture, format="rgb24"),
            format="yuv420p",
            dst_colorspace=Colorspace.ITU709 if matrix == _BT709 else Colorspace.ITU601,
            dst_color_range=levels,
            threads=1,
        )
        converted.pts, converted.time_base = round(time / TICK), TICK
        converted.pict_type = PictureType.I if frame.is_key else PictureType.NONE
        (packet,) = self._encoder.encode(converted)
        return _as_array(packet)


def _like_still(message: CameraMessage, before: Image, after: Image) -> Any:
    """A JPEG or PNG with the channels, the depth and the quality of the message's own."""
    import cv2

    layout, data = message.still_layout(), message.parsed.data
    if message.codec == "png":
        stored = cv2.imdecode(data, cv2.IMREAD_UNCHANGED)
        assert stored is not None
        order = {1: "mono", 3: "bgr", 4: "bgra"}[stored[0, 0].size]
        if layout:
            order = "rgb" if len(layout.order) == 3 else f"bayer_{layout.order}"
        encoding = raw_encoding(f"{order}{8 * stored.itemsize}")
        assert encoding is not None
        changed = encoding.changed(stored.reshape(len(stored), -1), before, after)
        return cv2.imencode(".png", changed.astype(stored.dtype).reshape(stored.shape))[1].ravel()
    with Pillow.open(io.BytesIO(data.tobytes())) as own:
        layout = layout or raw_encoding("mono8" if own.mode == "L" else "rgb8")
        assert layout is not None
        pixels = layout.encode(after).reshape(*after.shape[:2], -1).squeeze()
        tables = getattr(own, "quantization", None)
        return _still(pixels, "jpeg", qtables=tables, subsampling=get_sampling(own))


def _still(pixels: Image, kind: str, **options: Any) -> Any:
    Pillow.fromarray(pixels).save(content := io.BytesIO(), kind, compress_level=1, **options)
    return _as_array(content.getvalue())


def _as_array(data: Any) -> Any:
    return np.frombuffer(bytes(data), np.uint8)


def _scaled(info: Any, across: float, down: float) -> Any:
    if (across, down) == (1, 1):
        return info
    factors, roi = np.array([[across], [down], [1]]), info.roi
    return replace(
        info,
        width=round(info.width * across),
        height=round(info.height * down),
        k=(info.k.reshape(3, 3) * factors).ravel(),
        p=(info.p.reshape(3, 4) * factors).ravel(),
        roi=replace(
            roi,
            **{key: round(getattr(roi, key) * across) for key in ("x_offset", "width")},
            **{key: round(getattr(roi, key) * down) for key in ("y_offset", "height")},
        ),
    )
