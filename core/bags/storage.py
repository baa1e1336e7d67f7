"""What the three formats of a bag's file have in common."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

Data = bytes | memoryview
LARGEST_RECORD = 1 << 30


class DamageError(Exception):
    """The file can't be read beyond this point."""


@dataclass(frozen=True)
class Channel:
    """A topic and the type of its messages, in MCAP's terms."""

    topic: str
    type: str
    encoding: str = "cdr"
    schema_encoding: str = ""
    schema: bytes = b""
    metadata: tuple[tuple[str, str], ...] = ()


class Message(NamedTuple):
    channel: Channel
    data: Data
    log_time: int
    """When it was recorded, in nanoseconds."""
    place: tuple[int, int] = (0, 0)
    """A position from which it can be read, and its position counted from there."""
    publish_time: int | None = None
    sequence: int = 0


@dataclass
class Contents:
    """What one file holds."""

    channels: dict[int, Channel] = field(default_factory=dict)
    used: set[int] = field(default_factory=set)
    """The channels that have messages."""
    is_cut_off: bool = False


class BagFile(Protocol):
    """One file of a bag. Reading it needs no index, and keeps one chunk in memory."""

    def contents(self) -> Contents: ...

    def messages(self, channels: Mapping[int, Channel], start: int) -> Iterator[Message]:
        """The messages of these channels as they were written, from the position `start` on."""

    def extras(self) -> Iterator[Any]:
        """Its metadata and attachments, as MCAP records."""


def decompress_part(compression: str, data: Data) -> Data:
    """As much as can be decompressed, so that a chunk that was cut off gives its first messages."""
    import bz2

    import lz4.frame
    import zstandard

    if compression in ("", "none"):
        return data
    kinds: dict[str, Any] = {
        "bz2": bz2.BZ2Decompressor,
        "lz4": lz4.frame.LZ4FrameDecompressor,
        "zstd": lambda: zstandard.ZstdDecompressor().decompressobj(),
    }
    if compression not in kinds:
        raise DamageError(f"a chunk has the unknown compression {compression[:20]!r}")
    try:
        return bytes(kinds[compression]().decompress(data))
    except (OSError, RuntimeError, zstandard.ZstdError):
        raise DamageError("a chunk doesn't decompress") from None
