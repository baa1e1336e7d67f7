"""The traces in a run's folder: which are still to be made, and reading them a drive at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from itertools import product
from pathlib import Path

from cabinbench.bench.drives.fleet import Fleet, Recording
from cabinbench.bench.drives.operating_point import Rule
from cabinbench.bench.drives.plan import DrivePlan, hash_of
from cabinbench.bench.drives.playing import DrivePlayer, Played, Route, Setup, Task
from cabinbench.bench.drives.scoring import Watched
from cabinbench.bench.drives.traces import Trace
from cabinbench.bench.evaluation.executors.job import describe_device
from cabinbench.bench.streams.alarm_logs import AlarmLog
from cabinbench.core.errors import InputError
from cabinbench.core.hashes import hash_json
from cabinbench.core.model.description import ModelCard

_APPLIED_LATER = {"name", "alarm", "threshold", "windows_in_a_row", "hold_seconds"}


@dataclass(frozen=True)
class TraceStore:
    """A trace's file is named by a hash of all that decides it, so a stale one is never found."""

    folder: Path
    fleet: Fleet
    plan: DrivePlan
    player: DrivePlayer
    crf: int | None
    code_hash: str | None = None
    """It stands for a model in memory, which no engine's hash covers."""

    @property
    def card(self) -> ModelCard:
        return self.player.settings.card

    @property
    def first_setup(self) -> Setup:
        return next(iter(self.player.engines))

    def routes(self, setup: Setup) -> list[Route]:
        """Clean and lossless comes first."""
        ways = product(self.plan.conditions, dict.fromkeys([None, self.crf]))
        return [Route(each.name, crf) for each, crf in ways if self.plan.meets(setup.defence, each)]

    def left_to_play(self, drive: Recording) -> Task:
        wanted: dict[Route, list[Setup]] = {}
        for setup in self.player.engines:
            routes = self.routes(setup)
            if setup == self.first_setup:
                timed = (r for r in routes if self.player.conditions[r.condition].may_blind)
                routes = [*routes, *(route._replace(times_fault=True) for route in timed)]
            for route in routes:
                trace = Trace.load(self._file_of(drive, route, setup))
                if not (trace and trace.serves(self.card.alarms)):
                    wanted.setdefault(route, []).append(setup)
        return Task(drive, wanted)

    def keep(self, played: Played) -> None:
        """A drive that couldn't be read leaves the fleet, which notes why."""
        drive = next(drive for drive in self.fleet.drives if drive.name == played.drive)
        for (route, setup), trace in played.traces.items():
            trace.save(self._file_of(drive, route, setup))
        if played.unreadable:
            self.fleet.unreadable.append(played.unreadable)
            self.fleet.drives.remove(drive)
            if not self.fleet.drives:
                raise InputError(played.unreadable)

    def traces(self, route: Route, setup: Setup) -> Iterator[Trace]:
        for drive in self.fleet.drives:
            if (trace := Trace.load(file := self._file_of(drive, route, setup))) is None:
                raise InputError(f"{file} was removed or damaged; run the same command again")
            yield trace

    def watched(
        self, route: Route, setup: Setup, alarm: str, rule: Rule | None = None
    ) -> Iterator[Watched]:
        """Each drive's verdicts, by the model's own rule unless another is given."""
        card, hold = self.card, self.card.hold_seconds or 0
        threshold, in_a_row = rule or (card.alarms[alarm], card.windows_to_confirm(alarm))
        for drive, trace in zip(self.fleet.drives, self.traces(route, setup), strict=True):
            window, step = trace.timing.tolist()
            log = AlarmLog({}, step or 1, window, card.clip.frames, hold, in_a_row, alarm)
            verdicts = trace.verdicts(self.fleet.alarms.index(alarm), threshold, drive.start)
            yield Watched(drive, verdicts, log, drive.truth(alarm, trace.edges.tolist()))

    @cached_property
    def _loop_hash(self) -> str:
        player, engine = self.player, self.player.engines[self.first_setup]
        card = engine.card.model_dump(include=ModelCard.model_fields.keys() - _APPLIED_LATER)
        loop = [player.settings.rate, sorted(player.settings.ignored), player.transform.size]
        machine = [version("cabinbench"), describe_device([engine])]
        return hash_json([card, self.fleet.alarms, loop, machine, self.code_hash])

    def _file_of(self, drive: Recording, route: Route, setup: Setup) -> Path:
        engine, condition = self.player.engines[setup], self.player.conditions[route.condition]
        way = [condition.hash, route.crf, route.times_fault]
        judge = [setup.engine, engine.info.hash, engine.defence and hash_of(engine.defence)]
        name = hash_json([self._loop_hash, drive.fingerprint, way, judge])
        return self.folder / f"{name[:32]}.npz"
