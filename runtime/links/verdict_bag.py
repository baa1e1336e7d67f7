"""The live loop's events as a bag, to view beside the drive."""

import json
import math
import re
from pathlib import Path

from cabinbench.core.bags import messages
from cabinbench.core.bags.storage import Channel, Message
from cabinbench.core.bags.writing import PLAIN_START, BagWriter
from cabinbench.core.video.reader import bag_video
from cabinbench.runtime.live.queues import Event


def start_of(video: Path) -> int:
    """When a bag's first frame was logged. A plain video starts when a bag made from it would."""
    bag = bag_video(video)
    return next(bag.timed_frames())[0].message.stored.log_time if bag else PLAIN_START


def write_event(bag: BagWriter, event: Event, time: int, *names: str) -> None:
    """Add an event at `time`, in nanoseconds. `names` tell cameras and conditions apart.

    A verdict has a type of its own, so that it can be plotted. With several alarms, each has a
    topic too. Any other event is JSON.
    """
    if event["event"] != "verdict":
        kind = messages.type_named(messages.STRING)
        data = kind.serialise(kind.make(data=json.dumps(event)))
        bag.write(Message(Channel(_topic(*names, "events"), kind.name), data, time))
        return
    alarms = event.get("alarms") or {}
    states: dict[tuple[str, ...], tuple[bool | None, float | None]]
    states = {("verdicts",): (event["alarm"], event["alarm_probability"])}
    if len(alarms) > 1:
        states |= {("verdicts", k): (own["on"], own["probability"]) for k, own in alarms.items()}
    kind = messages.type_named(messages.VERDICT)
    for topic, (is_on, probability) in states.items():
        verdict = kind.make(
            header=messages.header(time, event.get("source", "")),
            status=event.get("status", "ok"),
            label=event["label"] or "",
            alarm=bool(is_on),
            alarm_probability=math.nan if probability is None else probability,
        )
        bag.write(
            Message(Channel(_topic(*names, *topic), kind.name), kind.serialise(verdict), time)
        )


def _topic(*names: str) -> str:
    """A valid topic's name. ROS allows letters, digits and _, and no digit at a part's start."""
    spelt = (name.encode("ascii", "backslashreplace").decode() for name in names)
    parts = (re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_") or "x" for name in spelt)
    return "/".join(["/cabinbench", *(f"n{part}" if part[0].isdigit() else part for part in parts)])
