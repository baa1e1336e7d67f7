"""Getting a model ready to be timed, and starting the fresh processes that time it."""

import json
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cabinbench.attacks.defences import parse_defence
from cabinbench.bench.runs.results import CLEAN
from cabinbench.bench.runs.saved_clips import SavedClips
from cabinbench.bench.timing.child import Job, serve
from cabinbench.bench.timing.results import Block, Calls, Watched
from cabinbench.core.children import command_to_call
from cabinbench.core.cleanup import killed_at_end
from cabinbench.core.data.clip_sets import load_clip_set, sample, with_hashes
from cabinbench.core.errors import EngineError, InputError, suggest
from cabinbench.core.extras import require
from cabinbench.core.hashes import hash_json
from cabinbench.core.model.bundle import save_bundle
from cabinbench.core.model.description import ModelCard, ModelDescription
from cabinbench.core.model.probes import make_probes
from cabinbench.core.progress import Progress
from cabinbench.core.protocols import Clips, EngineInfo
from cabinbench.core.tracks import split_track
from cabinbench.core.video.clips import read_clip
from cabinbench.device_profiles.host import describe_host
from cabinbench.device_profiles.profiles import Profile
from cabinbench.engines.loader import EngineLoader

MOST_CLIPS = 16
_WARM_UP_CALLS, _WARM_UP_SECONDS = 10, 2


@dataclass(frozen=True)
class TimingOptions:
    backend: str | None = None
    precision: str | None = None
    profile: str | Path | None = None
    pins: Sequence[str] = ()
    defence: str | None = None
    data: str | Path | None = None
    condition: str | None = None
    fps: float | None = None
    track: int | None = None


@dataclass(frozen=True)
class Ready:
    job: Job
    card: ModelCard
    engine: EngineInfo
    profile: Profile
    cautions: tuple[str, ...]
    clips: Clips
    clips_in_words: str
    variant: str | None


def get_ready(
    model: str | Path, options: TimingOptions, scratch: Path, progress: Progress
) -> Ready:
    """Exports and builds here, so that neither counts as the model's time or memory."""
    require("cv2", "scaling video")
    defence = parse_defence(options.defence) if options.defence else None
    one = EngineLoader.from_options(
        model,
        {
            "backend": options.backend,
            "precision": options.precision,
            "profile": options.profile,
            "pins": options.pins,
            "progress": progress,
        },
    )
    clips, words = _clips_to_time(options, one.model.card)
    with one.open() as engine:
        info = (
            engine.behind(options.defence, defence) if defence and options.defence else engine
        ).info
    scratch.mkdir()
    np.save(scratch / "clips.npy", clips)
    path = Path(model)
    if one.runs_bundle and isinstance(one.model.model, ModelDescription):
        path = scratch / "bundle"
        save_bundle(one.model.bundle, path)
    job = Job(
        model=path,
        clips=scratch / "clips.npy",
        backend=one.backend,
        on_gpu=info.device != describe_host().cpu_name,
        precision=options.precision,
        profile=options.profile and str(options.profile),
        pins=[info.hash],
        defence=options.defence,
    )
    return Ready(job, engine.card, info, one.profile, engine.cautions, clips, words, engine.variant)


def _clips_to_time(options: TimingOptions, card: ModelCard) -> tuple[Clips, str]:
    data, condition = options.data and Path(options.data), options.condition
    is_run = bool(data) and Path(data or "", "results.json").is_file()
    if condition and not is_run:
        raise InputError("--condition goes with --data RUN, a run that was made with --save-clips")
    if not data:
        return make_probes(card.clip), "generated clips"
    if is_run:
        stored, condition = SavedClips(data, card), condition or CLEAN
        saved = sorted(stored.saved_under(condition), key=lambda found: found[0].id)[:MOST_CLIPS]
        if not saved:
            mend = suggest(condition, [CLEAN, *stored.attacks])
            raise InputError(f"{data} has no clips under '{condition}'; {mend}")
        clips = [read_clip(file, card.clip) for _, file in saved]
        origins = [record.file_hash for record, _ in saved]
    else:
        listed = load_clip_set(data, None, {"fps": options.fps, "track": options.track})
        entries = with_hashes(sample(listed, MOST_CLIPS, seed=0))
        clips = [entry.read(card.clip) for entry in entries]
        origins = [f"{e.file_hash}{split_track(e.file)[1] or ''}{e.excerpt or ''}" for e in entries]
    named = f"{len(clips)} clips ({condition or CLEAN}, set {hash_json(sorted(origins))[:8]})"
    return np.stack(clips), named


class TimingProcess:
    def __init__(self, process: "subprocess.Popen[str]", job: Job) -> None:
        self._process, self._began = process, time.monotonic()
        self._send(job.model_dump_json())

    def warm_up(self) -> None:
        self._ask("open")
        self._cold_start = 1000 * (time.monotonic() - self._began)
        self._warm_up = self.time(_WARM_UP_CALLS, _WARM_UP_SECONDS).total

    def time(self, calls: int, seconds: float, batch: int = 1) -> Calls:
        return Calls(**self._ask("time", calls, seconds, batch))

    def block(self, calls: Calls) -> Block:
        peak = self._ask("peak_memory")
        return Block(
            cold_start=self._cold_start, warm_up=self._warm_up, calls=calls, peak_memory_mb=peak
        )

    def watch(self, recording: Path, rate: float, seconds: float) -> Watched:
        return Watched(**self._ask("watch", str(recording), rate, seconds))

    def _ask(self, request: str, *arguments: object) -> Any:
        assert self._process.stdout is not None
        self._send(json.dumps([request, arguments]))
        line = self._process.stdout.readline()
        if not line:
            raise EngineError(
                f"the process that timed the model ended with status {self._process.wait()}"
            )
        reply = json.loads(line)
        if "error" in reply:
            raise EngineError(reply["error"])
        return reply["answer"]

    def _send(self, line: str) -> None:
        with suppress(BrokenPipeError):  # it has ended, and its last answer says why
            print(line, file=self._process.stdin, flush=True)


@contextmanager
def fresh_process(job: Job) -> Iterator[TimingProcess]:
    """Detached from the terminal, so that Ctrl-C reaches only its parent, which ends it."""
    command = command_to_call(serve)
    pipe = subprocess.PIPE
    process = subprocess.Popen(
        command, stdin=pipe, stdout=pipe, encoding="utf-8", start_new_session=True
    )
    with suppress(BrokenPipeError), process, killed_at_end(process):
        yield TimingProcess(process, job)
