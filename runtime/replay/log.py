"""Replay's log: JSON lines that say what each frame was, and when it went out."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cabinbench.core.errors import InputError
from cabinbench.runtime.replay.player import OnSent
from cabinbench.runtime.replay.playlist import FrameInfo

FORMAT = 1


def frame_line(info: FrameInfo, clock: float | None = None, late_ms: float = 0) -> dict[str, Any]:
    return {
        "event": "frame",
        "time": round(float(info.time), 6),
        "length": round(float(info.length), 6),
        "clock": clock and round(clock, 4),
        "late_ms": round(late_ms, 2),
        "attacked": info.attacked,
        "incident": info.incident,
        "part": info.part,
        "group": info.group,
    }


@contextmanager
def replay_log(log: str | Path | None, heading: dict[str, Any], *, live: bool) -> Iterator[OnSent]:
    """Give a function that logs each frame as it is sent.

    A log that gets no frames is removed, so that the mended command can use its name again.
    """
    if not log:
        yield lambda info, clock, late_ms: None
        return
    path = Path(log)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8", buffering=1) as file:
        print(json.dumps({"event": "replay", "format": FORMAT, **heading}), file=file)
        empty = file.tell()

        def log_frame(info: FrameInfo, clock: float, late_ms: float) -> None:
            file.write(json.dumps(frame_line(info, clock if live else None, late_ms)) + "\n")

        try:
            yield log_frame
        except InputError:
            if not live:  # the file that it describes is gone too
                path.unlink()
            raise
        finally:
            if file.tell() == empty:
                path.unlink(missing_ok=True)
