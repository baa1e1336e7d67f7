"""Copying a whole bag, with an attack on one camera's pictures and no other change."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, pairwise
from pathlib import Path

from cabinbench.core.bags.storage import Data, Message
from cabinbench.core.bags.writing import BagWriter, new_bag
from cabinbench.core.errors import InputError
from cabinbench.core.video.bags import BagVideo
from cabinbench.core.video.ros_cameras import is_camera
from cabinbench.runtime.replay.pictures import FrameTransform
from cabinbench.runtime.replay.player import PICTURES_AHEAD, FrameFeed, ScheduledFrame
from cabinbench.runtime.replay.playlist import Playlist
from cabinbench.runtime.replay.ros_messages import CameraRewriter

_Rewritten = tuple[tuple[int, int], Data | None, bool]
"""A message's place, its new bytes if it has changed, and whether it is the camera's last."""
_MOST_WAITING = 16


@contextmanager
def bag_copy_feed(
    playlist: Playlist, transform: FrameTransform, source: Path, target: Path, crf: int | None
) -> Iterator[FrameFeed]:
    video = BagVideo(source)
    bag, frames = video.bag, _rewritten(playlist, transform, crf)
    with new_bag(target) as writer:
        for channel in bag.channels():
            writer.add_channel(channel)
        for record in bag.extras():
            writer.add_extra(record)
        copier = _Copier(bag.messages(), video.topic, writer)
        yield FrameFeed(frames, copier.add, PICTURES_AHEAD)
        copier.finish()


def _rewritten(
    playlist: Playlist, transform: FrameTransform, crf: int | None
) -> Iterator[ScheduledFrame]:
    rewriter, attack = CameraRewriter(crf), transform.attack
    whole = replace(playlist, seconds=None).frames()
    for (info, frame), following in pairwise(chain(whole, [None])):  # type: ignore[misc]
        if playlist.is_over(info.time):
            return
        assert frame.ros is not None
        own, is_attacked, data = frame.ros.frame, bool(attack) and transform.is_due(info), None
        if own.is_reordered and attack:
            raise InputError(
                f"{playlist.parts[0].source.name} has B-frames, so its messages can't keep their "
                "stamps; for a bag of this camera alone, name a topic, as in --to out.mcap#/cabin"
            )
        if attack and (is_attacked or own.colours):  # a video's frames build on one another
            before = frame.picture()
            after = attack(before, float(info.time), frame.aspect) if is_attacked else before
            data = rewriter.rewrite(own, info.time, before, after)
        info = replace(info, attacked=True) if is_attacked else info
        yield ScheduledFrame(info, info.time, (own.message.stored.place, data, following is None))


class _Copier:
    """Copies messages in the bag's order, each as soon as the camera's frames have come so far."""

    def __init__(self, stored: Iterator[Message], topic: str, writer: BagWriter) -> None:
        self._stored, self._topic, self._writer = stored, topic, writer
        self._next = next(stored, None)
        self._waiting: dict[tuple[int, int], Data | None] = {}
        self._is_whole = False

    def add(self, frame: _Rewritten) -> None:
        place, data, self._is_whole = frame
        self._waiting[place] = data
        self._copy(while_more_than=_MOST_WAITING)

    def finish(self) -> None:
        """A copy that ends early stops before the first frame that wasn't played."""
        self._copy(while_more_than=-1 if self._is_whole else 0)

    def _copy(self, while_more_than: int) -> None:
        """A message of the camera that gives no frame, as before the first key frame, is kept."""
        while message := self._next:
            is_frame = message.channel.topic == self._topic and is_camera(message.channel)
            is_ready = not is_frame or message.place in self._waiting
            if not is_ready and len(self._waiting) <= while_more_than:
                return
            self._writer.write(message, self._waiting.pop(message.place, None))
            self._next = next(self._stored, None)
