"""Getting a model and its clips ready, and starting the fresh processes that time it."""

import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from cabinbench.bench.runs.results import CLEAN
from cabinbench.bench.runs.saved_clips import SavedClips
from cabinbench.bench.timing.child import MeteredEngine
from cabinbench.bench.timing.results import ProcessSample
from cabinbench.core.children import ChildProcess
from cabinbench.core.data.clip_sets import load_clip_set, sample, with_hashes
from cabinbench.core.errors import InputError, suggest
from cabinbench.core.extras import require
from cabinbench.core.hashes import hash_json
from cabinbench.core.loader import check_loader
from cabinbench.core.model.description import ModelCard
from cabinbench.core.model.probes import make_probes
from cabinbench.core.options import DataOptions, EngineAndVideoOptions
from cabinbench.core.progress import Progress
from cabinbench.core.protocols import Clips, EngineInfo
from cabinbench.core.tracks import split_track
from cabinbench.core.video.clips import read_clip
from cabinbench.device_profiles.host import describe_host
from cabinbench.device_profiles.profiles import Profile
from cabinbench.engines.in_memory import ModelLike
from cabinbench.engines.loader import EngineLoader
from cabinbench.runtime.backends.timing import Calls

MOST_CLIPS = 16
AS_IN_RUN = "cabinbench.workflows.running"
"""A timed process imports what `run` does, so that its memory and cold start are those of `run`."""
_WARM_UP_CALLS, _WARM_UP_SECONDS = 10, 2


class TimingOptions(EngineAndVideoOptions, total=False):
    """What `bench` and `compare` time, and for how long."""

    seconds: float | None
    data: str | Path | None
    condition: str | None
    defence: str | None


@dataclass(frozen=True)
class TimingTarget:
    """A model that is exported, built and checked, and the clips to time it on."""

    metered: MeteredEngine
    """It is sent to each fresh process, and opens this very engine there."""
    loader: EngineLoader
    """It opens this very engine too."""
    card: ModelCard
    engine: EngineInfo
    variant: str | None
    cautions: tuple[str, ...]
    profile: Profile
    clips: Clips
    clips_in_words: str
    progress: Progress


class TimingProcess(ChildProcess):
    """A fresh process that times a target's calls. Call `warm_up` first."""

    def __init__(self, target: TimingTarget) -> None:
        super().__init__(preload=AS_IN_RUN)
        self._target, self._began = target, time.monotonic()

    def warm_up(self) -> None:
        self.enter(self._target.metered.open)
        self._cold_start = 1000 * (time.monotonic() - self._began)
        # Only now, so that the clips add nothing to the cold start or to the peak while loading.
        self.call_method("use_clips", self._target.clips)
        self._warm_up = self.time(_WARM_UP_CALLS, _WARM_UP_SECONDS).total

    def time(self, most: int, seconds: float, batch: int = 1) -> Calls:
        calls: Calls = self.call_method("time", most, seconds, batch)
        return calls

    def make_sample(self, calls: Calls) -> ProcessSample:
        """These calls, with the process's cold start and its peak memory so far."""
        peak = self.call_method("peak_memory")
        return ProcessSample(
            cold_start=self._cold_start, warm_up=self._warm_up, calls=calls, peak_memory_mb=peak
        )


def prepare_target(
    model: ModelLike, options: TimingOptions, *, for_cold_start: bool = True
) -> TimingTarget:
    """Export and build in this process, so that neither counts as the model's time or memory.
    A cold start includes the engine's whole check, which is otherwise made only here.
    """
    require("cv2", "scaling video")
    loader, defence = EngineLoader.from_options(model, options), options.get("defence")
    clips, clips_in_words = _clips_to_time(loader.model.card, options)
    with loader.open(defence=defence) as engine:
        pinned = loader.for_worker([engine])
        open_again = partial(
            replace(pinned, checked_before=not for_cold_start).open, defence=defence
        )
        return TimingTarget(
            metered=MeteredEngine(open_again, describe_host().is_jetson_gpu(engine.info.device)),
            loader=pinned,
            card=engine.card,
            engine=engine.info,
            variant=engine.variant,
            cautions=engine.cautions,
            profile=loader.profile,
            clips=clips,
            clips_in_words=clips_in_words,
            progress=loader.model.progress,
        )


def _clips_to_time(card: ModelCard, options: TimingOptions) -> tuple[Clips, str]:
    """The clips, and a description that is the same only for the same clips."""
    data, condition = options.get("data"), options.get("condition")
    is_run = bool(data and Path(data, "results.json").is_file())
    if condition and not is_run:
        raise InputError("--condition goes with --data RUN, a run that was made with --save-clips")
    if not data:
        return make_probes(card.clip), "generated clips"
    condition = condition or CLEAN
    if is_run:
        stored = SavedClips(Path(data), card)
        saved = sorted(stored.saved_under(condition), key=lambda found: found[0].id)[:MOST_CLIPS]
        if not saved:
            mend = suggest(condition, [CLEAN, *stored.attacks])
            raise InputError(f"{data} has no clips under '{condition}'; {mend}")
        clips = [read_clip(file, card.clip) for _, file in saved]
        origins = [record.file_hash for record, _ in saved]
    else:
        reading: DataOptions = {"fps": options.get("fps"), "track": options.get("track")}
        listed = load_clip_set(Path(data), None, reading, multi_label=True)
        entries = with_hashes(sample(listed, MOST_CLIPS, seed=0))
        check_loader(card, entries)
        clips = [entry.read(card.clip) for entry in entries]
        origins = [f"{e.file_hash}{split_track(e.file)[1] or ''}{e.excerpt or ''}" for e in entries]
    words = f"{len(clips)} clips ({condition}, set {hash_json(sorted(origins))[:8]})"
    return np.stack(clips), words
