"""Fleets whose alarms are made up, as if another pipeline had raised them."""

from cabinbench.bench.drives.fleet import Fleet, Recording
from cabinbench.bench.drives.other_pipelines import Heard, NoResult, score_pipeline
from cabinbench.bench.drives.plan import plan_drives
from cabinbench.bench.streams.alarm_logs import AlarmLog, LogEntry
from cabinbench.core.data.times import RELATIVE
from cabinbench.runtime.replay.playlist import PlaylistItem

HOUR, INCIDENT = 3600, (100, 110)


def fleet_of(count, *, grouped=True, split=""):
    """Drives of an hour, each with one incident."""
    drives = [
        Recording(
            f"{number}.mp4",
            [PlaylistItem(None, group=f"{number}.mp4")],
            {},
            {"fight": [[INCIDENT]]},
            str(number),
            frozenset([split]),
        )
        for number in range(count)
    ]
    return Fleet("fleet", drives, ("fight",), is_list=True, grouped=grouped)


def alarms(false=0, delay=1.0):
    """One drive's alarms, as (start, end). With no `delay`, its incident is missed."""
    caught = [] if delay is None else [(INCIDENT[0] + delay, INCIDENT[1])]
    return caught + [(200 + 10 * number, 201 + 10 * number) for number in range(false)]


def scored(fleet, said, **options):
    """`said(drive's number, condition's name)` gives its alarms, or why there is no result."""
    plan, outcomes = plan_drives(fleet, options), []
    for condition in plan.conditions:
        for number, drive in enumerate(fleet.drives):
            if isinstance(spans := said(number, condition.name), str):
                outcomes.append(NoResult(drive, condition, spans))
                continue
            entries = [LogEntry(start, True, until=end) for start, end in spans]
            log = AlarmLog({RELATIVE: {"": entries}}, None)
            outcomes.append(Heard(drive, condition, log, [0, HOUR]))
    return score_pipeline(fleet, plan, outcomes, name="theirs")
