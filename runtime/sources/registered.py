"""Reading frames from a function or a class in the registry, whether it is ours or a user's.

A function takes the address, and is called for each connection. A class is built once, from the
address and the device profile's camera, and its `frames()` is called for each connection. Either
gives pairs of seconds and an RGB picture. Ours give a `Frame`, which is converted only if needed.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from cabinbench.core.errors import CabinbenchError, InputError, StreamError, cause_of
from cabinbench.core.registry import look_up
from cabinbench.core.secrets import redact, redact_message
from cabinbench.core.user_code import running_user_code
from cabinbench.core.video.playback import Frame
from cabinbench.device_profiles.profiles import Camera
from cabinbench.runtime.sources.base import Source, TimeMark


class BrokenSourceError(InputError):
    """A source's own code is at fault, so connecting again wouldn't help."""


def registered_source(scheme: str, address: str, camera: Camera) -> Source:
    found = look_up(scheme, "source")
    if isinstance(found, type):
        with running_user_code(f"the source {redact(address)}"):
            connect = found(address, camera).frames
    else:
        connect = partial(found, address)
    return Source(redact(address), partial(_checked_frames, connect, address), live=True)


def _checked_frames(
    connect: Callable[[], Iterable[Any]], address: str
) -> Iterator[Frame | TimeMark]:
    """An `OSError` means that the source is lost, and may come back. Other errors are bugs."""
    try:
        for item in connect():
            yield item if isinstance(item, Frame | TimeMark) else _as_frame(item, address)
    except CabinbenchError as error:
        raise type(error)(redact_message(str(error), [address])) from None
    except Exception as error:  # a user's code may raise anything
        cause = cause_of(Exception(redact_message(str(error), [address]) or type(error).__name__))
        if isinstance(error, OSError):
            raise StreamError(cause) from None
        raise BrokenSourceError(
            f"the source {redact(address)} raised {type(error).__name__}: {cause}"
        ) from None


def _as_frame(item: object, address: str) -> Frame:
    match item:
        case (Real() as seconds, np.ndarray(shape=(height, width, 3)) as picture) if (
            math.isfinite(seconds) and picture.dtype == np.uint8 and picture.size
        ):
            kept = picture.copy()  # it is read later, when the source may have reused its buffer
            exact = Fraction(round(float(seconds) * 1e6), 10**6)
            return Frame(exact, kept.view, width / height, arrived=time.monotonic())
    raise BrokenSourceError(
        f"the source {redact(address)} must yield pairs of seconds and an RGB picture, which is a "
        "uint8 array of shape (height, width, 3)"
    )
