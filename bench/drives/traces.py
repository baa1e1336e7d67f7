"""What the loop said of each window of a drive. A run keeps it, so no drive is played twice."""

import zipfile
from array import array
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from cabinbench.bench.stats.intervals import Floats
from cabinbench.bench.streams.matching import Flags, Verdicts
from cabinbench.core.writing import whole_file
from cabinbench.runtime.live.queues import Event
from cabinbench.runtime.live.settings import LoopSettings

Thresholds = Mapping[str, float | None]


@dataclass(frozen=True)
class Trace:
    """One drive under one condition, on one engine. It holds no footage and no incidents."""

    time: Floats
    """Each window's end, in seconds from the first frame that was played."""
    delay: Floats
    """When its newest frame came, less its end."""
    faulty: Flags
    probability: Floats
    """(windows, alarms). NaN where the engine failed."""
    raised: Flags
    thresholds: Floats
    """Those that `raised` went by. NaN for an alarm that had none."""
    edges: Floats
    """When each joined video began, and then the end."""
    timing: Floats
    """The seconds of a window, and those from one to the next."""
    onset: Floats
    """When the condition began, where it was put off to time a fault. Otherwise it is empty."""

    @property
    def engine_failures(self) -> int:
        return int(np.isnan(self.probability[:, 0]).sum())

    def serves(self, thresholds: Thresholds) -> bool:
        """Any threshold can be applied afterwards, but not the rule that the top class wins."""
        pairs = zip(thresholds.values(), self.thresholds, strict=True)
        return not self.engine_failures and all(new or np.isnan(old) for new, old in pairs)

    def verdicts(self, alarm: int, threshold: float | None, start: float) -> Verdicts:
        probability, raised = self.probability[:, alarm], self.raised[:, alarm]
        if threshold is not None and threshold != self.thresholds[alarm]:
            raised = probability >= threshold
        never, restart = np.broadcast_to(np.nan, raised.shape), np.zeros_like(raised)
        time = self.time + start
        return Verdicts(time, raised, self.faulty, self.delay, never, restart, probability)

    def save(self, file: Path) -> None:
        with whole_file(file) as draft, draft.open("wb") as opened:
            np.savez_compressed(opened, **vars(self))

    @classmethod
    def load(cls, file: Path) -> "Trace | None":
        """None if it is missing or damaged, and so has to be made again."""
        try:
            with file.open("rb") as opened, np.load(opened) as stored:
                return cls(*(stored[field.name] for field in fields(cls)))
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            return None


class TraceRecorder:
    """Takes the loop's events, and keeps about 30 bytes of each verdict."""

    def __init__(self, settings: LoopSettings) -> None:
        self._alarms = settings.card.alarms
        self._timing = float(settings.window or 0), float(settings.step or 0)
        self._times, self._probabilities = array("d"), array("d")
        self._faulty, self._raised = array("b"), array("b")

    def __call__(self, event: Event) -> None:
        if event["event"] != "verdict":
            return
        self._times.extend((event["time"], event["frame_time"] - event["time"]))
        self._faulty.append(event["status"] != "ok")
        for label in self._alarms:
            said = event["alarms"][label]
            self._raised.append(bool(said["raised"]))
            self._probabilities.append(
                np.nan if said["probability"] is None else said["probability"]
            )
        if "window_seconds" in event:  # with a stride, it depends on the video
            self._timing = event["window_seconds"], event["step_seconds"]

    def finish(self, edges: list[float], onset: float | None) -> Trace:
        time, delay = np.asarray(self._times).reshape(-1, 2).T
        return Trace(
            time,
            delay,
            np.asarray(self._faulty, bool),
            np.asarray(self._probabilities).reshape(-1, len(self._alarms)),
            np.asarray(self._raised, bool).reshape(-1, len(self._alarms)),
            np.array(list(self._alarms.values()), np.float64),
            np.array(edges),
            np.array(self._timing),
            np.array([] if onset is None else [onset]),
        )
