"""A round trip's verdicts as a bag, to view beside the drives."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path

from cabinbench.bench.drives.scoring import Watched
from cabinbench.core.bags.files import require_ros_messages
from cabinbench.core.writing import check_new, check_writable
from cabinbench.runtime.live.queues import Event


def check_mcap(path: Path) -> None:
    """Raise now for what would fail after the drives have been played."""
    check_new(path, "--mcap")
    check_writable(path)
    require_ros_messages("--mcap")


def write_verdicts(path: Path, watched: Iterable[tuple[str, Watched]]) -> None:
    """Each drive has a topic for each name, timed as its own bag is."""
    from cabinbench.core.bags.writing import new_bag
    from cabinbench.runtime.links.verdict_bag import start_of, write_event

    with new_bag(path) as bag:
        for name, each in watched:
            start = start_of(next(iter(each.drive.files)))
            for event in sorted(_events_of(each), key=lambda event: event["time"]):
                write_event(bag, event, start + round(event["time"] * 1e9), each.drive.name, name)


def _events_of(watched: Watched) -> Iterator[Event]:
    """The verdicts that were scored, and the incidents that they were scored against."""
    for start, end in watched.truth.incidents:
        yield {"event": "incident_start", "time": start}
        yield {"event": "incident_end", "time": end}
    matcher = watched.matcher()
    verdicts = matcher.verdicts
    columns = (
        verdicts.time,
        verdicts.until,
        verdicts.blind,
        verdicts.probability,
        matcher.alarm_is_on,
    )
    for time, until, blind, probability, is_on in zip(*(c.tolist() for c in columns), strict=True):
        status = "blind" if blind else "ok"
        verdict = {
            "event": "verdict",
            "status": status,
            "label": None,
            "alarm_probability": probability,
        }
        yield verdict | {"time": time, "alarm": is_on}
        if not math.isnan(until):
            yield verdict | {"time": until, "alarm": False}
