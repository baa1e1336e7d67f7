"""Our own loop on a fleet's drives: checking the options, and playing what is left."""

import logging
import math
import time
import timeit
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np

from cabinbench.bench.drives.fleet import read_fleet
from cabinbench.bench.drives.job import DriveJob, setups_of
from cabinbench.bench.drives.operating_point import divide
from cabinbench.bench.drives.plan import PlanOptions, plan_drives
from cabinbench.bench.drives.playing import DrivePlayer, Played
from cabinbench.bench.drives.summary import TripSummary
from cabinbench.bench.drives.trace_store import TraceStore
from cabinbench.bench.evaluation.executors import Workers
from cabinbench.bench.evaluation.executors.handover import Handover
from cabinbench.bench.evaluation.executors.processes import WorkerProcesses
from cabinbench.bench.runs.folder import TRACES
from cabinbench.bench.streams.attack_file import AttackFile
from cabinbench.bench.streams.playlists import check_crf
from cabinbench.core.errors import EngineError, InputError
from cabinbench.core.extras import require
from cabinbench.core.model.description import ModelCard
from cabinbench.core.options import CalibrationOptions, EngineOptions
from cabinbench.core.progress import no_progress
from cabinbench.core.protocols import suits_threads
from cabinbench.core.specs import parse_size
from cabinbench.device_profiles.limits import usable_cores
from cabinbench.engines.engine import Engine
from cabinbench.engines.loader import EngineLoader
from cabinbench.runtime.live.settings import LoopOptions, LoopSettings
from cabinbench.runtime.replay.h264 import CRF
from cabinbench.runtime.replay.pictures import FrameTransform

_SMALL_LOAD = 0.1
"""The engine's seconds for each second of footage. Decoding and scaling 720p take about as long."""
_CORES_A_DRIVE = 2  # one decodes, and one scales and runs the engine
_log = logging.getLogger(__name__)


class OwnLoopOptions(EngineOptions, CalibrationOptions, PlanOptions, LoopOptions, total=False):
    h264: bool | None
    max_false_alarms: float | None
    workers: int | None
    scheduler: str | None


class RoundTrip:
    """Building one checks the options and reads the drives, so that a mistake costs no export."""

    def __init__(self, source: str | None, card: ModelCard, options: OwnLoopOptions) -> None:
        self.options = options
        self.settings = LoopSettings.from_options(card, options, real_time=False)
        self.workers = Workers(options.get("workers"), options.get("scheduler"))
        self.transform = FrameTransform(size=parse_size(options.get("size")), fit=card.clip.fit)
        require("cv2", "scaling video")
        check_crf(options.get("crf"))
        if options.get("crf") and options.get("h264") is False:
            raise InputError("--crf is for the pass through H.264; leave out --no-h264")
        self.limit = options.get("max_false_alarms")
        if self.limit is not None and not 0 <= self.limit < 1e6:
            raise InputError(f"--max-false-alarms must be 0 or more an hour, not {self.limit}")
        self.fleet = read_fleet(source, options, card)
        self.plan = plan_drives(self.fleet, options, card)
        chosen = () if self.limit is None else self.fleet.alarms
        self.halves = {alarm: divide(self.fleet, alarm, options.get("seed", 0)) for alarm in chosen}

    @property
    def crf(self) -> int | None:
        """H.264 costs several times the rest. A fleet pays for that only where an attacker's
        pattern has to survive it, or where it is asked for.
        """
        crf, asked = self.options.get("crf"), self.options.get("h264")
        is_crafted = any(isinstance(each.attack, AttackFile) for each in self.plan.conditions)
        by_default = bool(crf) or is_crafted or not self.fleet.is_list
        return crf or CRF if (by_default if asked is None else asked) else None

    @contextmanager
    def open_engines(self, loader: EngineLoader) -> Iterator[list[Engine]]:
        """A small model on the CPU leaves cores to decoding and scaling, which then cost more."""
        if loader.backend == "onnxruntime" and self.workers.starts_here:
            with loader.open_all(spare_cores=2) as engines:
                seconds = sum(map(_seconds_a_call, engines)) * (1 + len(self.plan.defences))
                if seconds * self.settings.rate < _SMALL_LOAD:
                    yield engines
                    return
        with loader.open_all() as engines:
            yield engines

    def play(
        self, loader: EngineLoader, engines: Sequence[Engine], run: Path, code_hash: str | None
    ) -> TripSummary:
        """Play what the run's folder lacks. `code_hash` stands for a model in memory."""
        conditions = {condition.name: condition for condition in self.plan.conditions}
        setups, cores = setups_of(engines, self.plan.defences), usable_cores()
        player = DrivePlayer(setups, conditions, self.settings, self.transform, cores)
        store = TraceStore(run / TRACES, self.fleet, self.plan, player, self.crf, code_hash)
        tasks = [task for task in map(store.left_to_play, self.fleet.drives) if task.wanted]
        if known := len(self.fleet.drives) - len(tasks):
            _log.info("%s has %d of the %d drives already", run, known, len(self.fleet.drives))
        with ExitStack() as held:
            job = partial(DriveJob.like, player, self.plan, loader)
            played: Iterator[Played] = player.map(tasks)
            if tasks and not self.workers.starts_here:
                played = held.enter_context(self.workers.start(job(), run)).map(tasks)
            elif self.workers.count is None and self._may_hand_over(engines):
                handover = Handover(job, lambda: cores // _CORES_A_DRIVE, _CORES_A_DRIVE)
                played = held.enter_context(
                    closing(handover.map(tasks, player.map, WorkerProcesses.map))
                )
            for _ in self.options.get("progress", no_progress)(tasks, "Playing drives"):
                store.keep(next(played))
        return TripSummary(store, self.halves, self.limit or 0)

    def _may_hand_over(self, engines: Sequence[Engine]) -> bool:
        return not self.plan.user_code() and all(suits_threads(each.backend) for each in engines)


def _seconds_a_call(engine: Engine) -> float:
    clip = np.full(engine.card.clip.dims, 128, np.uint8)
    with suppress(EngineError):  # some models fail on a blank clip
        return min(
            timeit.repeat(lambda: engine.logits(clip), timer=time.thread_time, number=1, repeat=2)
        )
    return math.inf
