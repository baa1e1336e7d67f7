"""`cabinbench run`."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from cabinbench.attacks.defences import parse_defence
from cabinbench.core.errors import InputError
from cabinbench.core.extras import require
from cabinbench.core.model.description import ModelCard
from cabinbench.core.progress import Progress, no_progress
from cabinbench.core.protocols import Backend
from cabinbench.core.reading import read_stored
from cabinbench.core.secrets import keeps_secrets, source_names
from cabinbench.core.text import safe_text
from cabinbench.core.writing import check_writable, write_text
from cabinbench.engines.loader import EngineLoader
from cabinbench.runtime.live.loop import Loop
from cabinbench.runtime.live.queues import Event
from cabinbench.runtime.live.settings import RATE, LoopSettings, faults_named
from cabinbench.runtime.live.statistics import FORMAT, Summary
from cabinbench.runtime.sources import find_source
from cabinbench.runtime.threads import opencv_on_one_thread


@keeps_secrets
def run(
    model: str | Path,
    sources: Sequence[str | Path],
    *,
    on_event: Callable[[Event], None],
    seconds: float | None = None,
    summary: str | Path | None = None,
    rate: float = RATE,
    fast: bool = False,
    ignore: Sequence[str] = (),
    defence: str | None = None,
    backend: str | None = None,
    precision: str | None = None,
    profile: str | Path | None = None,
    pins: Sequence[str] = (),
    fps: float | None = None,
    track: int | None = None,
    stop: threading.Event | None = None,
    progress: Progress = no_progress,
) -> Summary:
    """Watch the sources until they end, `seconds` have passed or `stop` is set. `on_event` gets
    each event as a dict, on another thread.
    """
    in_front = None if defence is None else parse_defence(defence)
    loader = EngineLoader.from_options(
        model,
        {
            "backend": backend,
            "precision": precision,
            "profile": profile,
            "pins": pins,
            "progress": progress,
        },
    )
    device, ignored = loader.profile, faults_named(ignore)
    budget = device.budgets.latency_ms
    settings = LoopSettings(loader.model.card, rate, not fast, seconds, budget, ignored)
    require("cv2", "scaling video")
    addresses = [str(source) for source in sources]
    found = [
        replace(find_source(address, device.camera, fps=fps, track=track), name=safe_text(name))
        for address, name in zip(addresses, source_names(addresses), strict=True)
    ]
    if not found or (fast and any(source.live for source in found)):
        raise InputError("--fast is for files only" if found else "give at least one source")
    if summary is not None:
        _check_replaceable(Path(summary))

    @contextmanager
    def open_engine() -> Iterator[tuple[Backend, ModelCard]]:
        # Threads that share a core with a decoder hold up all the others.
        with loader.open(spare_cores=len(found)) as engine:
            yield (
                (engine.behind(defence, in_front) if defence and in_front else engine).backend,
                engine.card,
            )

    def write(totals: Summary) -> None:
        if summary is not None:
            write_text(Path(summary), totals.model_dump_json(indent=2) + "\n")

    with opencv_on_one_thread():
        return Loop(open_engine, found, settings, on_event).run(stop or threading.Event(), write)


def _check_replaceable(path: Path) -> None:
    """A service that restarts must be able to use the same name again."""
    if path.exists() and not (path.is_file() and path.stat().st_size == 0):
        try:
            read_stored(path, Summary, newest_format=FORMAT)
        except InputError:
            raise InputError(
                f"{path} exists and is no summary; give --summary a new file"
            ) from None
    check_writable(path)
