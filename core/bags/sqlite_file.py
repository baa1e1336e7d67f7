"""A rosbag2 file in SQLite. `rosbags` ignores the write-ahead log that a crash leaves."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from mcap.records import Metadata

from cabinbench.core.bags.storage import Channel, Contents, DamageError, Message

_QOS = "offered_qos_profiles"


class SqliteFile(NamedTuple):
    path: Path

    def contents(self) -> Contents:
        contents, schemas = Contents(is_cut_off=self._is_cut_off()), {}
        with suppress(DamageError):  # Humble and earlier don't store them
            columns = "topic_type, encoding, CAST(encoded_message_definition AS BLOB)"
            rows = self._rows(f"SELECT {columns} FROM message_definitions")
            schemas = {name: (encoding, schema) for name, encoding, schema in rows}
        for row in map(
            dict, self._rows("SELECT id, name, type, serialization_format, * FROM topics")
        ):
            encoding, schema = schemas.get(row["type"], ("", b""))
            metadata = {_QOS: row.get(_QOS), "topic_type_hash": row.get("type_description_hash")}
            contents.channels[row["id"]] = Channel(
                str(row["name"]),
                str(row["type"]),
                row["serialization_format"],
                encoding if schema else "",
                schema,
                tuple((key, value) for key, value in metadata.items() if value is not None),
            )
        with suppress(*([DamageError] if contents.is_cut_off else [])):
            for (number,) in self._rows("SELECT topic_id FROM messages NOT INDEXED"):
                contents.used.add(number)
                if contents.used >= contents.channels.keys():
                    break
        return contents

    def messages(self, channels: Mapping[int, Channel], start: int) -> Iterator[Message]:
        numbers = ",".join(str(number) for number in channels if isinstance(number, int))
        query = (
            "SELECT id, topic_id, timestamp, data FROM messages "
            f"WHERE id >= {start} AND topic_id IN ({numbers}) ORDER BY id"
        )
        for position, number, logged, data in self._rows(query):
            if not (isinstance(logged, int) and isinstance(data, bytes)):
                raise DamageError("a message is malformed")
            yield Message(channels[number], data, logged, (position, 0))

    def extras(self) -> Iterator[Any]:
        """rosbag2 needs its own metadata to know in which form the QoS profiles are written."""
        with suppress(DamageError):
            for row in self._rows("SELECT metadata FROM metadata ORDER BY id DESC LIMIT 1"):
                yield Metadata("rosbag2", {"serialized_metadata": row[0]})

    def _beside(self, suffix: str) -> bool:
        file = self.path.with_name(self.path.name + suffix)
        return file.is_file() and file.stat().st_size > 0

    def _is_cut_off(self) -> bool:
        with self.path.open("rb") as file:
            header = file.read(32)
        page, pages = int.from_bytes(header[16:18], "big"), int.from_bytes(header[28:32], "big")
        is_short = self.path.stat().st_size < (65536 if page == 1 else page) * pages
        return is_short or self._beside("-wal") or self._beside("-journal")

    def _rows(self, query: str) -> Iterator[sqlite3.Row]:
        mode = "mode=ro" if self._beside("-wal") else "immutable=1"
        address = f"{self.path.absolute().as_uri()}?{mode}"
        try:
            with closing(sqlite3.connect(address, uri=True, check_same_thread=False)) as database:
                database.row_factory = sqlite3.Row
                database.execute("PRAGMA writable_schema = ON")  # or a short file is refused whole
                yield from database.execute(query)
        except (sqlite3.Error, UnicodeDecodeError) as error:
            raise DamageError(str(error)) from None
