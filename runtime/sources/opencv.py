"""V4L2 cameras, Jetson CSI cameras and GStreamer pipelines, through OpenCV."""

import re
import time
from collections.abc import Iterator
from fractions import Fraction
from functools import partial
from pathlib import Path

from cabinbench.core.errors import InputError, StreamError
from cabinbench.core.secrets import redact
from cabinbench.core.video.playback import Frame
from cabinbench.device_profiles.profiles import Camera
from cabinbench.runtime.gstreamer import quiet_opencv, require_gstreamer
from cabinbench.runtime.sources.base import Source

_SINK = "videoconvert ! video/x-raw,format=BGR ! appsink"
_NO_BACKLOG = "drop=true max-buffers=2"


def v4l2_camera(address: str, camera: Camera) -> Source:
    if not Path(address).exists():
        raise InputError(f"{address}: no such camera; list them with: v4l2-ctl --list-devices")
    return Source(address, partial(_connect, address, camera), live=True)


def csi_camera(address: str, camera: Camera) -> Source:
    sensor = address.partition("://")[2]
    if not re.fullmatch(r"\d{1,3}", sensor):
        raise InputError(f"{redact(address)}: give the sensor's number, as in csi://0")
    rate = Fraction(camera.fps).limit_denominator(1001)
    text = (
        f"nvarguscamerasrc sensor-id={sensor} ! video/x-raw(memory:NVMM),width={camera.width},"
        f"height={camera.height},framerate={rate.numerator}/{rate.denominator},format=NV12 ! "
        f"nvvidconv ! video/x-raw,format=BGRx ! {_SINK} {_NO_BACKLOG} sync=false"
    )
    require_gstreamer("a CSI camera", text)
    return Source(address, partial(_connect, text, None), live=True)


def pipeline(address: str, camera: Camera) -> Source:
    text = address[len("gst:") :]
    require_gstreamer("a GStreamer source", text)
    return Source(redact(address), partial(_connect, _with_sink(text), None), live=True)


def _with_sink(text: str) -> str:
    """The pipeline, made to give BGR frames at the pace at which they were filmed.

    OpenCV would hand planar YUV over as a tall grey picture. And frames are timed as they arrive,
    so they must not pile up in the sink, nor come from a file as fast as it decodes.
    """
    before, *after = re.split(r"!\s*appsink(?=\s|\Z)", text, maxsplit=1)
    settings = "".join(after)
    if not re.search(r"\s(drop|max-buffers)\s*=", settings):
        settings = f" {_NO_BACKLOG}{settings}"
    if re.search(r"filesrc|file://", before):
        settings = re.sub(r"\ssync\s*=\s*\S+", "", settings, count=1)
    return f"{before.rstrip()} ! {_SINK}{settings}"


def _connect(address: str, v4l2: Camera | None) -> Iterator[Frame]:
    cv2 = quiet_opencv()
    capture = cv2.VideoCapture(address, cv2.CAP_V4L2 if v4l2 else cv2.CAP_GSTREAMER)
    try:
        if not capture.isOpened():
            hint = "is it in use?" if v4l2 else "gst-launch-1.0 can show why"
            raise StreamError(f"it won't open; {hint}")
        if v4l2:  # over USB, only MJPEG is fast enough for most sizes; one without it says no
            capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))
            capture.set(cv2.CAP_PROP_FRAME_WIDTH, v4l2.width)
            capture.set(cv2.CAP_PROP_FRAME_HEIGHT, v4l2.height)
            capture.set(cv2.CAP_PROP_FPS, v4l2.fps)
        seconds, before = 0.0, None
        while capture.grab():
            arrived = time.monotonic()
            # With GStreamer, OpenCV gives the pipeline's position and not the frame's time.
            stamp = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000 if v4l2 else arrived
            if before:  # not every driver stamps its frames
                seconds += stamp - before[1] if stamp > before[1] else arrived - before[0]
            before, (read, image) = (arrived, stamp), capture.retrieve()
            if read:
                grey = image.ndim == 2 or image.shape[2] == 1
                picture = partial(
                    cv2.cvtColor, image, cv2.COLOR_GRAY2RGB if grey else cv2.COLOR_BGR2RGB
                )
                exact = Fraction(round(seconds * 1e6), 10**6)
                yield Frame(exact, picture, image.shape[1] / image.shape[0], arrived=arrived)
    except cv2.error:
        raise StreamError("OpenCV can't read its frames; have it give BGR") from None
    finally:
        capture.release()
