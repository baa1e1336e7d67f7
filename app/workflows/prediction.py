"""`cabinbench predict`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from typing_extensions import Unpack

from cabinbench.bench.evaluation.window_verdicts import deciding_window
from cabinbench.core.errors import CabinbenchError, EngineError, InputError, some_of
from cabinbench.core.options import EngineAndVideoOptions, VideoOptions
from cabinbench.core.secrets import redact
from cabinbench.core.tracks import video_exists, with_track
from cabinbench.core.video.windows import read_windows
from cabinbench.engines.engine import Engine
from cabinbench.engines.in_memory import ModelLike
from cabinbench.engines.loader import EngineLoader
from cabinbench.workflows.options import workflow


@dataclass(frozen=True)
class Prediction:
    path: str
    label: str
    logits: list[float]
    alarm_probability: float | None
    windows: int = 1
    """A long video is judged by windows that cover it, and alarms if any of them does."""
    start: float | None = None
    """For a long video: where the window that gave these logits begins, in seconds."""


@workflow
def predict(
    model: ModelLike,
    videos: Sequence[str | Path],
    *,
    source: ModelLike | None = None,
    on_error: Callable[[CabinbenchError], None] | None = None,
    **options: Unpack[EngineAndVideoOptions],
) -> Iterator[Prediction]:
    """Yield the verdict on each video. With `on_error`, a bad one doesn't stop the rest."""
    loader = EngineLoader.from_options(model, options, source)
    if missing := [str(video) for video in videos if not video_exists(Path(video))]:
        raise InputError(f"{some_of(map(redact, missing))}: no such file")
    with loader.open() as engine:
        for video in videos:
            try:
                yield _predict_one(engine, video, options)
            except (InputError, EngineError) as error:
                if on_error is None:
                    raise
                on_error(error)


def _predict_one(engine: Engine, video: str | Path, options: VideoOptions) -> Prediction:
    windows = read_windows(
        with_track(Path(video), options.get("track")), engine.card, fps=options.get("fps")
    ).windows
    try:
        answers = [(engine.logits(window.clip), window.start) for window in windows]
    except EngineError as error:
        raise EngineError(f"{video}: {error}") from error
    rule = engine.rule
    labels = [rule.name_of(rule.verdict(logits)) for logits, _ in answers]
    chances = [rule.alarm_probability(logits) or 0 for logits, _ in answers]
    deciding = deciding_window(labels, chances, next(iter(engine.card.alarms), None))
    logits, start = answers[deciding]
    chance = max(chances) if engine.card.alarm else None
    return Prediction(str(video), labels[deciding], logits.tolist(), chance, len(answers), start)
