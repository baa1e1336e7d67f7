"""From a run's traces to the results of a round trip."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from cabinbench.bench.drives.gate import DriveGate
from cabinbench.bench.drives.operating_point import Halves, Rule, choose_rule
from cabinbench.bench.drives.playing import FAULT_WAIT, Route, Setup
from cabinbench.bench.drives.scoring import Scored, Watched, blank_result, score_condition
from cabinbench.bench.drives.timelines import steps_for
from cabinbench.bench.drives.trace_store import TraceStore
from cabinbench.bench.runs.records import setup_name
from cabinbench.bench.streams.results import (
    FORMAT,
    FaultTiming,
    OperatingPoint,
    Score,
    StreamResults,
)
from cabinbench.core.errors import some_of
from cabinbench.core.text import counted


@dataclass(frozen=True)
class TripSummary:
    store: TraceStore
    halves: Mapping[str, Halves]
    """For each alarm whose rule is to be chosen."""
    max_false_alarms: float

    def results(self, earlier: Sequence[StreamResults]) -> StreamResults:
        """`earlier` are the results that the run has already."""
        store, ways = self.store, self._ways()
        fleet, plan, engines = store.fleet, store.plan, store.player.engines
        steps = steps_for(len(ways) * len(fleet.drives))
        scored = [each for way in ways for each in self._score(*way, steps)]
        clean = ((each.facts(), each.log.window) for each in store.watched(*ways[0]))
        facts, windows = zip(*clean, strict=True)
        seen = frozenset().union(*(engine.calibrated_on for engine in engines.values()))
        gate = DriveGate(fleet, plan, scored, facts, seen, self._tuned_on(earlier))
        notes = (f"{e.info.name}: {note}" for e in engines.values() for note in e.cautions)
        return StreamResults(
            format=FORMAT,
            title=fleet.title + (f", H.264 at CRF {store.crf}" if store.crf else ""),
            model=store.card.name,
            engine=engines[store.first_setup].info,
            window_seconds=max(windows),
            scores=[each.score for each in scored],
            conditions=[each.played for each in scored],
            drives=list(facts),
            independent=plan.independent,
            requirements=list(gate.judge_all()),
            operating_points=[
                self._operating_point(setup, alarm)
                for setup, alarm in product(engines, self.halves)
                if plan.is_gated(setup.defence)
            ],
            alarms=store.card.alarms,
            cautions=[*fleet.cautions, *plan.cautions, *dict.fromkeys(notes), *self._too_short()],
            unreadable=fleet.unreadable,
        )

    def all_watched(self) -> Iterator[tuple[str, Watched]]:
        """Each drive's verdicts behind each score, with that score's name."""
        for route, setup, alarm in self._ways():
            name = route.condition + self._suffix(route, setup, alarm)
            yield from ((name, each) for each in self.store.watched(route, setup, alarm))

    def _tuned_on(self, earlier: Sequence[StreamResults]) -> dict[str, set[str]]:
        card, found = self.store.card, {alarm: set[str]() for alarm in self.store.card.alarms}
        for point in (point for results in earlier for point in results.operating_points):
            if point.threshold and point.threshold == card.alarms.get(point.alarm):
                found[point.alarm].update(point.chosen_on)
        return found

    def _too_short(self) -> list[str]:
        store = self.store
        traces = store.traces(store.routes(store.first_setup)[0], store.first_setup)
        pairs = zip(store.fleet.drives, traces, strict=True)
        names = [drive.name for drive, trace in pairs if not trace.time.size]
        return [f"Shorter than a window, and so not watched: {some_of(names)}."] if names else []

    def _ways(self) -> list[tuple[Route, Setup, str]]:
        pairs = product(self.store.fleet.alarms, self.store.player.engines)
        return [(route, s, alarm) for alarm, s in pairs for route in self.store.routes(s)]

    def _suffix(self, route: Route, setup: Setup, alarm: str) -> str:
        """After its condition, a score's name has whatever else tells it from the others."""
        engines = {each.engine for each in self.store.player.engines}
        words = [alarm] if self.store.fleet.alarms[1:] else []
        words += [setup.engine] if len(engines) > 1 else []
        words += [f"behind {setup.defence}"] if setup.defence else []
        words += ["H.264" if route.crf else "lossless"] if self.store.crf else []
        return "".join(f", {word}" for word in words)

    def _score(self, route: Route, setup: Setup, alarm: str, steps: int) -> Iterator[Scored]:
        store, condition = self.store, self.store.player.conditions[route.condition]
        blank = blank_result(condition, alarm, setup.engine)
        blank.defence, blank.h264 = setup.defence, bool(route.crf)
        blank.no_result = [
            f"the engine failed on {counted(trace.engine_failures, 'window')} of {drive.name}."
            for drive, trace in zip(store.fleet.drives, store.traces(route, setup), strict=True)
            if trace.engine_failures
        ]
        if condition.attack:
            clean = store.traces(self._clean(route), setup)
            pairs = zip(store.traces(route, setup), clean, strict=True)
            same = (np.array_equal(one.probability, other.probability) for one, other in pairs)
            blank.changed_nothing = all(same)
        if condition.may_blind and (timing := self._fault_timing(route)):
            blank.fault_timing = timing if timing.seconds or condition.blinds else None
        watched, suffix = store.watched(route, setup, alarm), self._suffix(route, setup, alarm)
        return score_condition(store.fleet, blank, watched, suffix=suffix, steps=steps)

    def _clean(self, route: Route) -> Route:
        return route._replace(condition=self.store.plan.conditions[0].name)

    def _fault_timing(self, route: Route) -> FaultTiming | None:
        """A drive doesn't count if it has a fault of its own before the condition raises one."""
        store, seconds, waits = self.store, [], []
        ways = route._replace(times_fault=True), self._clean(route)
        traces = (store.traces(way, store.first_setup) for way in ways)
        for trace, clean in zip(*traces, strict=True):
            is_its_own = any(clean.faulty[n:][:1].any() for n in np.flatnonzero(trace.faulty)[:1])
            if trace.onset.size and len(trace.time) > 1 and not is_its_own:
                after = trace.time + trace.delay - trace.onset[0]
                waits.append(min(FAULT_WAIT, float(after[-1])))
                seconds += after[trace.faulty][:1].clip(0).round(3).tolist()
        return FaultTiming(tried=len(waits), seconds=seconds, waited=max(waits)) if waits else None

    def _operating_point(self, setup: Setup, alarm: str) -> OperatingPoint:
        store, routes, halves = self.store, self.store.routes(setup), self.halves[alarm]
        choosing, reporting = map(frozenset, halves)
        matchers = (each.matcher(choosing) for each in store.watched(routes[0], setup, alarm))
        rule = choose_rule(matchers, self.max_false_alarms, store.card.windows_to_confirm(alarm))
        tried = [(route, setup, alarm, rule) for route in routes if rule.threshold]
        return OperatingPoint(
            alarm=alarm,
            setup=setup_name(*setup),
            limit=self.max_false_alarms,
            threshold=rule.threshold,
            windows_in_a_row=rule.windows_in_a_row,
            chosen_on=halves.choosing,
            reported_on=halves.reporting,
            when_chosen=self._rescore(*tried[0], choosing)[0] if tried else None,
            scores=[score for way in tried for score in self._rescore(*way, reporting)],
        )

    def _rescore(
        self, route: Route, setup: Setup, alarm: str, rule: Rule, groups: Collection[str]
    ) -> list[Score]:
        store, suffix = self.store, self._suffix(route, setup, alarm)
        blank = blank_result(store.player.conditions[route.condition], alarm, setup.engine)
        watched = store.watched(route, setup, alarm, rule)
        scored = score_condition(store.fleet, blank, watched, suffix=suffix, groups=groups)
        return [each.score for each in scored]
