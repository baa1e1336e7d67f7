"""Writing an MCAP file that ROS 2, Foxglove, `mcap` and `rosbags` all open."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from mcap.records import Metadata
from mcap.writer import Writer

from cabinbench.core.bags.messages import for_ros2, type_of
from cabinbench.core.bags.storage import Channel, DamageError, Data, Message
from cabinbench.core.errors import InputError

PLAIN_START = 10**18
"""The time at which a bag starts if its video has no date. A stamp of 0 would read as unset."""


class BagWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._writer = Writer(file, chunk_size=4 << 20)
        self._writer.start(profile="ros2", library="cabinbench")
        self._schemas: dict[tuple[str, str, bytes], int] = {("", "", b""): 0}
        self._channels: dict[Channel, int] = {}
        self._stated: dict[Channel, int] = {}
        self.is_empty = True

    def add_channel(self, channel: Channel) -> int:
        """Channels that ROS 2 can't tell apart, such as one for each split file, become one."""
        if channel not in self._channels:
            stated = for_ros2(channel)
            schema = stated.type, stated.schema_encoding, stated.schema
            if schema not in self._schemas:
                self._schemas[schema] = self._writer.register_schema(*schema)
            if stated not in self._stated:
                metadata = {"offered_qos_profiles": ""} | dict(stated.metadata)
                self._stated[stated] = self._writer.register_channel(
                    stated.topic, stated.encoding, self._schemas[schema], metadata
                )
            self._channels[channel] = self._stated[stated]
        return self._channels[channel]

    def write(self, message: Message, replacement: Data | None = None) -> None:
        """Add a message, or else other CDR bytes in its place."""
        channel, data, logged, _, published, sequence = message
        if replacement is None and channel.encoding == "ros1":
            try:
                replacement = type_of(channel).as_cdr(data)
            except DamageError as error:
                raise InputError(f"{channel.topic} can't be written for ROS 2: {error}") from None
        content = bytes(data if replacement is None else replacement)
        published = logged if published is None else published
        self._writer.add_message(self.add_channel(channel), logged, content, published, sequence)
        self.is_empty = False

    def add_extra(self, record: Any) -> None:
        """Add another bag's metadata or attachment."""
        if isinstance(record, Metadata):
            self._writer.add_metadata(record.name, record.metadata)
        else:
            times = record.create_time, record.log_time
            self._writer.add_attachment(*times, record.name, record.media_type, record.data)

    def finish(self) -> None:
        self._writer.finish()


@contextmanager
def new_bag(path: Path) -> Iterator[BagWriter]:
    """The file is written in place, so that what came before a camera failed is kept.

    After a mistake in the command it is removed, so that the mended one can use its name again.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:
        writer = BagWriter(file)
        try:
            yield writer
        except BaseException as error:
            if isinstance(error, InputError) or writer.is_empty:
                path.unlink()
            raise
        finally:
            writer.finish()
