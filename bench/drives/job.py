"""All that a worker needs to play drives exactly as the process that sent them would."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import cloudpickle

from cabinbench.attacks.defences.base import Defence
from cabinbench.bench.drives.fleet import fingerprint_of
from cabinbench.bench.drives.plan import DrivePlan
from cabinbench.bench.drives.playing import DrivePlayer, Played, Setup, Task
from cabinbench.bench.evaluation.executors.job import WorkerSetup
from cabinbench.core.errors import InputError
from cabinbench.core.tracks import video_exists
from cabinbench.engines.engine import Engine
from cabinbench.engines.loader import EngineLoader


def setups_of(engines: Sequence[Engine], defences: Mapping[str, Defence]) -> dict[Setup, Engine]:
    """Each engine, alone and then behind each defence."""
    return {
        Setup(engine.info.name, spec): engine.behind(spec, defences[spec]) if spec else engine
        for engine in engines
        for spec in (None, *defences)
    }


@dataclass(frozen=True)
class DriveJob:
    setup: WorkerSetup
    settings: bytes
    """The defences, and a player with no engines. They unpickle once the worker is set up."""

    @classmethod
    def like(cls, player: DrivePlayer, plan: DrivePlan, loader: EngineLoader) -> "DriveJob":
        engines = [engine for setup, engine in player.engines.items() if not setup.defence]
        return cls(
            WorkerSetup.like(loader, engines, plan.user_code()),
            cloudpickle.dumps((plan.defences, replace(player, engines={}))),
        )

    @contextmanager
    def open(self, threads: int) -> Iterator["_Worker"]:
        with self.setup.open(threads) as engines:
            defences, player = cloudpickle.loads(self.settings)
            yield _Worker(replace(player, engines=setups_of(engines, defences), threads=threads))

    def name_of(self, task: Task) -> str:
        return task.drive.name


@dataclass(frozen=True)
class _Worker:
    player: DrivePlayer

    def judge(self, task: Task) -> Played:
        """Hours of video are too much to send, so the worker reads them where they are."""
        for file, fingerprint in task.drive.files.items():
            if not video_exists(file) or fingerprint_of(file) != fingerprint:
                raise InputError(
                    f"{file} is missing here, or is another video; put the drives on storage that "
                    "every worker has at that path"
                )
        return self.player.judge(task)
