"""The inside of a fresh process that times one model. It answers a line of JSON with a line."""

import json
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from io import TextIOWrapper
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from cabinbench.attacks.defences import parse_defence
from cabinbench.bench.timing.calls import CallTimer
from cabinbench.core.children import private_stdout
from cabinbench.core.errors import CabinbenchError
from cabinbench.core.model.description import ModelCard
from cabinbench.core.protocols import Backend
from cabinbench.device_profiles.host import describe_host
from cabinbench.device_profiles.memory import MemoryMeter
from cabinbench.engines.loader import EngineLoader
from cabinbench.runtime.live.settings import LoopSettings
from cabinbench.runtime.threads import Worker


class Job(BaseModel):
    model: Path
    clips: Path
    backend: str
    on_gpu: bool
    precision: str | None
    profile: str | None
    pins: list[str]
    defence: str | None


class Child:
    """Each public method is a request."""

    def __init__(self, job: Job, held: ExitStack) -> None:
        self._job, self._held = job, held
        on_a_jetson = describe_host().jetson is not None
        self._memory = MemoryMeter(gpu_shares_memory=on_a_jetson and job.on_gpu)
        self._engine = EngineLoader.from_options(
            job.model,
            {
                "backend": job.backend,
                "precision": job.precision,
                "profile": job.profile,
                "pins": job.pins,
            },
        )

    def open(self) -> None:
        engine, _ = self._held.enter_context(self._opened(spare_cores=0))
        self._timer = CallTimer(engine, np.load(self._job.clips))

    def time(self, calls: int, seconds: float, batch: int) -> Any:
        return self._timer.time(calls, seconds, batch).model_dump()

    def watch(self, recording: str, rate: float, seconds: float) -> Any:
        from cabinbench.bench.timing.camera import watch

        settings, ended = (
            LoopSettings(self._engine.model.card, rate, seconds=seconds),
            threading.Event(),
        )

        def keep_sampling() -> None:
            while not ended.wait(1):
                self._memory.sample()

        Worker(keep_sampling)
        try:
            watched = watch(lambda: self._opened(spare_cores=1), Path(recording), settings)
        finally:
            ended.set()
        peak = self._memory.peak_alone()
        watched.peak_memory_mb, watched.unseen_memory_mb = peak.megabytes, peak.unseen_megabytes
        return watched.model_dump()

    def peak_memory(self) -> float | None:
        return self._memory.own_peak()

    @contextmanager
    def _opened(self, *, spare_cores: int) -> Iterator[tuple[Backend, ModelCard]]:
        spec = self._job.defence
        with self._engine.open(spare_cores=spare_cores) as engine:
            sizes = getattr(engine.backend, "gpu_bytes", ())  # only TensorRT tells them
            self._memory.engine_opened(*(size / 2**20 for size in sizes))
            yield (
                (engine.behind(spec, parse_defence(spec)) if spec else engine).backend,
                engine.card,
            )


def serve() -> None:
    with TextIOWrapper(private_stdout(), line_buffering=True) as answers, ExitStack() as held:
        try:
            child = Child(Job.model_validate_json(sys.stdin.readline()), held)
            for line in sys.stdin:
                request, arguments = json.loads(line)
                print(json.dumps({"answer": getattr(child, request)(*arguments)}), file=answers)
        except CabinbenchError as error:
            print(json.dumps({"error": str(error)}), file=answers)
