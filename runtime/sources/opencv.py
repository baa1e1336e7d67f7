"""V4L2 cameras, Jetson CSI cameras and GStreamer pipelines, through OpenCV."""

import re
import time
from collections.abc import Iterator
from fractions import Fraction
from functools import partial
from pathlib import Path

from cabinbench.core.errors import InputError, StreamError
from cabinbench.core.registry import register
from cabinbench.core.secrets import redact
from cabinbench.core.video.playback import Frame
from cabinbench.device_profiles.profiles import Camera
from cabinbench.runtime.gstreamer import quiet_opencv, require_gstreamer

_SINK = "videoconvert ! video/x-raw,format=BGR ! appsink"
_NO_BACKLOG = "drop=true max-buffers=2"


@register("source", "v4l2")
class V4l2Camera:
    """A camera such as /dev/video0, which is asked for the profile's size and rate."""

    def __init__(self, address: str, camera: Camera) -> None:
        if not Path(address).exists():
            raise InputError(f"{address}: no such camera; list them with: v4l2-ctl --list-devices")
        self.frames = partial(_read_frames, address, camera)


@register("source", "csi")
class CsiCamera:
    """A Jetson's CSI camera, read through NVIDIA's GStreamer elements."""

    def __init__(self, address: str, camera: Camera) -> None:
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
        self.frames = partial(_read_frames, text, None)


@register("source", "gst")
class GstreamerPipeline:
    def __init__(self, address: str, camera: Camera) -> None:
        text = address[len("gst:") :]
        require_gstreamer("a GStreamer source", text)
        self.frames = partial(_read_frames, _with_sink(text), None)


def _with_sink(text: str) -> str:
    """Make a pipeline give BGR frames at the pace at which they were filmed.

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


def _read_frames(address: str, v4l2: Camera | None) -> Iterator[Frame]:
    """`v4l2` is the format to ask a V4L2 camera for. Without it, `address` is a pipeline."""
    cv2 = quiet_opencv()
    capture = cv2.VideoCapture(address, cv2.CAP_V4L2 if v4l2 else cv2.CAP_GSTREAMER)
    try:
        if not capture.isOpened():
            hint = "is it in use?" if v4l2 else "gst-launch-1.0 can show why"
            raise StreamError(f"it won't open; {hint}")
        if v4l2:  # over USB, only MJPEG is fast enough for most sizes; a camera may refuse
            capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))
            capture.set(cv2.CAP_PROP_FRAME_WIDTH, v4l2.width)
            capture.set(cv2.CAP_PROP_FRAME_HEIGHT, v4l2.height)
            capture.set(cv2.CAP_PROP_FPS, v4l2.fps)
        seconds, last_stamp, last_arrival = 0.0, 0.0, None
        while capture.grab():
            arrived = time.monotonic()
            # With GStreamer, OpenCV gives the pipeline's position and not the frame's time.
            stamp = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000 if v4l2 else arrived
            if last_arrival is not None:  # not every driver stamps its frames
                seconds += stamp - last_stamp if stamp > last_stamp else arrived - last_arrival
            last_arrival, last_stamp = arrived, stamp
            read, image = capture.retrieve()
            if read:
                grey = image.ndim == 2 or image.shape[2] == 1
                conversion = cv2.COLOR_GRAY2RGB if grey else cv2.COLOR_BGR2RGB
                picture = partial(cv2.cvtColor, image, conversion)
                exact = Fraction(round(seconds * 1e6), 10**6)
                yield Frame(exact, picture, image.shape[1] / image.shape[0], arrived=arrived)
    except cv2.error:
        raise StreamError("OpenCV can't read its frames; have it give BGR") from None
    finally:
        capture.release()
