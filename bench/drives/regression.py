"""Whether a candidate does worse than its baseline on the same drives."""

from collections.abc import Iterator
from typing import NamedTuple

from cabinbench.bench.drives.scoring import Scored
from cabinbench.bench.stats.event_rates import median_interval
from cabinbench.bench.stats.intervals import difference_interval, rate_interval
from cabinbench.bench.streams.findings import LONG_ALARM, per_hour
from cabinbench.bench.streams.results import IncidentResult, StreamResults
from cabinbench.bench.timing.budgets import decide
from cabinbench.bench.timing.results import Gate
from cabinbench.core.errors import InputError, some_of
from cabinbench.core.text import counted, percent

METHOD = "Alarms on the same drives, incident by incident and group by group."
_MOST_RATIO = 1e6


class DriveMargins(NamedTuple):
    missed: float
    """The share of the incidents that the candidate may lose."""
    false_alarms: float
    """The share by which its false alarms an hour may grow."""
    seconds: float
    """How much later its alarms may come, at the median."""


def gates_for_drives(
    old: StreamResults, new: StreamResults | None, margins: DriveMargins
) -> list[Gate]:
    """The gates for each of the baseline's scores. A gate passes at once if nothing got worse."""
    if new is None:
        return [Gate(name="drives", outcome="inconclusive", detail="The candidate's run has none.")]
    footage = ([(d.name, d.fingerprint) for d in each.drives] for each in (old, new))
    is_whole = not any(r.unreadable or any(c.no_result for c in r.conditions) for r in (old, new))
    if is_whole and len({frozenset(each) for each in footage}) > 1:
        raise InputError("these runs played different drives; play the same in both")
    gates = []
    for before in map(Scored, old.scores, old.conditions):
        name, after = before.score.name, _counterpart(before, old, new)
        if after is None:
            gates.append(Gate(name=name, outcome="inconclusive", detail="The candidate lacks it."))
            continue
        if old.unreadable or new.unreadable or before.played.no_result or after.played.no_result:
            gates.append(
                Gate(name=name, outcome="inconclusive", detail="Some drives have no result.")
            )
            continue
        if before.played.code_hash != after.played.code_hash:
            raise InputError(
                f"{before.played.condition} differs between these runs; use one in both"
            )
        own = [*_incident_gates(before, after, margins), *_quiet_gates(before, after, margins)]
        for gate in own:
            gate.name = f"{name}: {gate.name}"
            if (
                gate.outcome == "pass"
                and gate.interval
                and not (old.independent or new.independent)
            ):
                gate.make_inconclusive("But the data names no groups, so that may be too narrow.")
        gates += own
    return gates or [Gate(name="drives", outcome="inconclusive", detail="Nothing was scored.")]


def _counterpart(before: Scored, old: StreamResults, new: StreamResults) -> Scored | None:
    """The candidate's same condition, on the engine of the same name unless each run has one."""
    any_engine = all(len({each.engine for each in run.conditions}) == 1 for run in (old, new))
    keys = ["condition", "alarm", "defence", "h264", *([] if any_engine else ["engine"])]
    for after in map(Scored, new.scores, new.conditions):
        if all(getattr(before.played, key) == getattr(after.played, key) for key in keys):
            return after
    return None


def _incident_gates(before: Scored, after: Scored, margins: DriveMargins) -> Iterator[Gate]:
    old, new = (
        {(i.source, i.start, i.end): i for i in s.played.incidents} for s in (before, after)
    )
    if old.keys() != new.keys():
        raise InputError("these runs have different incidents; give both the same list")
    if not (pairs := [(old[key], new[key]) for key in old]):
        return
    was, now = (
        [incident.delay is not None for incident in side] for side in zip(*pairs, strict=True)
    )
    lost = [_place(a) for a, b in pairs if a.delay is not None and b.delay is None]
    detail = f"It caught {sum(was)} of {len(pairs)} incidents before, and {sum(now)} now; "
    loss = (sum(was) - sum(now)) / len(pairs)
    gate = Gate(
        name="missed alarms", outcome="pass", detail=detail, value=loss, limit=margins.missed
    )
    if lost:
        gate.interval = low, high = difference_interval(was, now, [a.group for a, _ in pairs])
        has_lost_all = len(lost) == len(pairs) > 1 and margins.missed < 1
        gate.outcome = "fail" if has_lost_all else decide(low, high, margins.missed)
        gate.detail += (
            f"lost: {some_of(lost)}. The loss is {100 * low:+.0f} to {100 * high:+.0f} points, and "
            f"{100 * margins.missed:+g} is allowed."
        )
    else:
        gate.detail += "none was lost."
    yield gate
    later = [
        (b.delay - a.delay, a.group)
        for a, b in pairs
        if a.delay is not None and b.delay is not None
    ]
    if later:
        yield _delay_gate(later, margins.seconds)


def _delay_gate(later: list[tuple[float, str]], margin: float) -> Gate:
    changes, groups = [round(change, 3) for change, _ in later], [group for _, group in later]
    gate = Gate(name="seconds to alarm", outcome="pass", detail="", limit=margin)
    gate.value = sorted(changes)[len(changes) // 2]
    if not (slower := sum(change > margin for change in changes)):
        gate.detail = f"No alarm came over {margin:g} s later than before."
        return gate
    low, high = median_interval(changes, groups)
    gate.outcome, gate.interval = decide(low, high, margin), (max(low, -1e6), min(high, 1e6))
    gate.detail = (
        f"{slower} of {counted(len(changes), 'alarm')} came over {margin:g} s later than before. "
        f"The median change is {gate.value:+.1f} s ({low:+.1f} to {high:+.1f})."
    )
    return gate


def _quiet_gates(before: Scored, after: Scored, margins: DriveMargins) -> Iterator[Gate]:
    old, new = before.score, after.score
    if not old.quiet_hours:
        return
    rates = (per_hour(score.false_alarms_per_hour) for score in (old, new))
    gate = Gate(
        name="false alarms an hour", outcome="pass", detail="{} before, and {} now".format(*rates)
    )
    earlier = {group.group: group.false_alarms for group in before.played.groups}
    worse = [g.group for g in after.played.groups if g.false_alarms > earlier.get(g.group, 0)]
    gate.detail += f"; more in {some_of(worse)}." if worse else "; no group has more."
    if worse:
        # Of both runs' false alarms, the candidate's share. A bad drive is bad for both.
        sides = ((is_new, g) for is_new, s in enumerate((before, after)) for g in s.played.groups)
        each = [(bool(is_new), g.group) for is_new, g in sides for _ in range(g.false_alarms)]
        shares = rate_interval([is_new for is_new, _ in each], [group for _, group in each])
        scale = old.quiet_hours / new.quiet_hours
        low, high = (scale * share / max(1 - share, 1 / _MOST_RATIO) for share in shares)
        gate.limit, gate.interval = 1 + margins.false_alarms, (low, high)
        gate.outcome = decide(low, high, gate.limit)
        most = f"to {high:.3g} times" if high < _MOST_RATIO / 10 else "or more times"
        gate.detail += f" That is {low:.2g} {most} as many, and {gate.limit:g} is allowed."
    stuck = new.quiet_time_in_alarm or 0
    if stuck > (old.quiet_time_in_alarm or 0) + LONG_ALARM and gate.outcome == "pass":
        gate.outcome = "fail"
        gate.detail += f" But the alarm is now on for {percent(stuck)} of the quiet time."
    if new.quiet_hours < 0.9 * old.quiet_hours and gate.outcome == "pass":
        share = percent(new.quiet_hours / old.quiet_hours)
        gate.make_inconclusive(f"But the candidate watched only {share} as much quiet time.")
    yield gate


def _place(incident: IncidentResult) -> str:
    return f"{incident.source} at {incident.start:.0f} s"
