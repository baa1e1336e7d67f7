"""A camera topic of a bag as a video."""

import heapq
from array import array
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import Any

import numpy as np

from cabinbench.core.bags import messages
from cabinbench.core.bags.bag import Bag, open_bag
from cabinbench.core.bags.storage import DamageError, Message
from cabinbench.core.errors import InputError, UnreadableVideoError, some_of
from cabinbench.core.tracks import split_track
from cabinbench.core.video import ros_cameras
from cabinbench.core.video.ros_cameras import CameraClock, CameraDecoder, CameraFrame, RosOrigin
from cabinbench.core.video.timeline import Edges, KeyFrame, LazyPicture, Place, Size, Timeline
from cabinbench.core.video.timeline_cache import TIMELINES

_KEYS_APART = 10  # frames
_REORDERED = 4  # messages; a recorder with several threads may write them a little out of order
_TICK = Fraction(1, 10**6)


@dataclass(frozen=True)
class BagVideo:
    """The `VideoReader` of a bag. `path` may name a topic."""

    path: Path

    @property
    def bag(self) -> Bag:
        return open_bag(split_track(self.path)[0])

    @property
    def cameras(self) -> list[str]:
        return sorted({c.topic for c in self.bag.channels(used=True) if ros_cameras.is_camera(c)})

    @property
    def topic(self) -> str:
        """The camera that is meant. It raises if that isn't clear."""
        (file, track), bag = split_track(self.path), self.bag
        cameras = self.cameras
        if not cameras:
            others = some_of(sorted({channel.topic for channel in bag.channels(used=True)}), 8)
            has = f"only {others}" if others else "no message that can be read"
            raise UnreadableVideoError(f"{file} has no camera topic; it has {has}")
        if track is None:
            pictures = [topic for topic in cameras if not (cameras[1:] and _is_depth(bag, topic))]
            if len(pictures) == 1:
                return pictures[0]
            raise InputError(
                f"{file} has {len(cameras)} camera topics: {some_of(cameras, 16)}; "
                f"name one as {file.name}#/{cameras[0].lstrip('/')}"
            )
        for number, topic in enumerate(cameras):
            if track in (number, "/" + topic.lstrip("/")):
                return topic
        raise InputError(f"{file} has no camera topic {track}; it has {some_of(cameras, 16)}")

    def has_timestamps(self) -> bool:
        with suppress(UnreadableVideoError):  # that is reported when it is decoded
            return bool(self.topic)
        return True

    def timeline(self) -> Timeline:
        return TIMELINES.get(self.path, self._read_timeline)

    def pictures_from(self, timeline: Timeline, first: int) -> Iterator[LazyPicture]:
        return (frame.picture for frame in self.frames_from(timeline, first))

    def frames_from(self, timeline: Timeline, first: int) -> Iterator[CameraFrame]:
        if before := bisect_right(timeline.keys, first, key=lambda key: key.frame):
            key = timeline.keys[before - 1]
            frames = self._frames(key.place[:2])
            # A video's settings may be in its first message alone, and a seek then finds nothing.
            with suppress(UnreadableVideoError):
                found = next(frames)
                if found.message.stored.place == key.place[:2]:
                    return islice(chain([found], frames), first - key.frame, None)
        return islice(self._frames(), first, None)

    def timed_frames(self) -> Iterator[tuple[CameraFrame, Fraction, Fraction]]:
        """Every frame, with its start and its end in seconds from the first."""
        clock, frames = CameraClock(), self._frames()
        shown = next(frames)
        start = clock.time_of(shown.message)
        for following in frames:
            end = clock.time_of(following.message)
            yield shown, start, end
            shown, start = following, end
        yield shown, start, clock.end

    def origin_of(self, frame: CameraFrame) -> RosOrigin:
        return RosOrigin(frame, self._camera_info)

    def _camera_info(self) -> Any:
        bag = self.bag
        known = {c.topic for c in bag.channels(used=True) if c.type.endswith("/CameraInfo")}
        for topic in filter(known.__contains__, ros_cameras.camera_info_topics(self.topic)):
            for stored in bag.messages([topic]):
                with suppress(DamageError):
                    return messages.type_of(stored.channel).parse(stored.data)
        return None

    def _frames(self, start: tuple[int, int] = (0, 0)) -> Iterator[CameraFrame]:
        """It gives at least one frame, or raises."""
        decoder, count = CameraDecoder(self._unreadable), 0
        stored = self.bag.messages([self.topic], start[0])
        wanted = (m for m in dropwhile(lambda m: m.place < start, stored) if _is_picture(m))
        try:
            for message in _in_order(wanted):
                for frame in decoder.decode(message):
                    count += 1
                    yield frame
            for frame in decoder.flush():
                count += 1
                yield frame
        except DamageError as error:
            raise self._unreadable(f"after {count} frames, {error}" if count else error) from None
        if not count:
            raise self._unreadable("no frame decodes")

    def _unreadable(self, reason: object) -> UnreadableVideoError:
        return UnreadableVideoError(f"{self.path} is not a readable video: {reason}")

    def _read_timeline(self) -> Timeline:
        ticks, clock, last, can_seek = array("d"), CameraClock(), (-1, -1), True
        keys: list[KeyFrame] = []
        sizes: list[tuple[int, Size]] = []
        for index, frame in enumerate(self._frames()):
            ticks.append(float(clock.time_of(frame.message) / _TICK))
            if not sizes or frame.size != sizes[-1][1]:
                sizes.append((index, frame.size))
            place = frame.message.stored.place
            can_seek, last = can_seek and place > last and not frame.is_reordered, place
            if frame.is_key and index >= _KEYS_APART + (keys[-1].frame if keys else 0):
                keys.append(KeyFrame(index, Place(*place, None), 0))
        edges = Edges(np.append(ticks, float(clock.end / _TICK)), _TICK)
        width, height, _ = sizes[0][1]
        return Timeline(len(ticks), width, height, edges, None, keys if can_seek else (), sizes)


def _is_picture(message: Message) -> bool:
    return ros_cameras.is_camera(message.channel)


def _is_depth(bag: Bag, topic: str) -> bool:
    with suppress(DamageError):
        for stored in filter(_is_picture, bag.messages([topic])):
            return ros_cameras.parse_camera(stored).is_depth
    return False


def _in_order(stored: Iterator[Message]) -> Iterator[Message]:
    """By log time. One that goes back by over a second is from a clock that was set."""
    waiting: list[tuple[int, tuple[int, int], Message]] = []
    pop = partial(heapq.heappop, waiting)
    for message in stored:
        is_set_back = bool(waiting) and message.log_time < waiting[0][0] - messages.SECOND
        while len(waiting) > (0 if is_set_back else _REORDERED):
            yield pop()[2]
        heapq.heappush(waiting, (message.log_time, message.place, message))
    while waiting:
        yield pop()[2]
