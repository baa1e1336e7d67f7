"""`cabinbench predict`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from cabinbench.bench.judge import Judge
from cabinbench.bench.window_verdicts import deciding_window
from cabinbench.core.errors import CabinbenchError, EngineError, InputError, some_of
from cabinbench.core.progress import Progress, no_progress
from cabinbench.core.secrets import redact
from cabinbench.core.tracks import video_exists, with_track
from cabinbench.core.windows import read_windows
from cabinbench.workflows.engines import OneEngine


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


def predict(
    model: str | Path,
    videos: Sequence[str | Path],
    *,
    backend: str | None = None,
    precision: str | None = None,
    profile: str | Path | None = None,
    pins: Sequence[str] = (),
    source: str | Path | None = None,
    fps: float | None = None,
    track: int | None = None,
    on_error: Callable[[CabinbenchError], None] | None = None,
    progress: Progress = no_progress,
) -> Iterator[Prediction]:
    """Yield the verdict on each video. With `on_error`, a bad one doesn't stop the rest."""
    engine = OneEngine.of(
        model,
        backend=backend,
        precision=precision,
        profile=profile,
        pins=pins,
        source=source,
        progress=progress,
    )
    if missing := [str(video) for video in videos if not video_exists(Path(video))]:
        raise InputError(f"{some_of(map(redact, missing))}: no such file")
    with engine.open() as judge:
        for video in videos:
            try:
                yield _predict_one(judge, video, fps, track)
            except (InputError, EngineError) as error:
                if on_error is None:
                    raise
                on_error(error)


def _predict_one(
    judge: Judge, video: str | Path, fps: float | None, track: int | None
) -> Prediction:
    windows = read_windows(with_track(Path(video), track), judge.card, fps=fps).windows
    try:
        answers = [(judge.engine.run(window.clip[None])[0], window.start) for window in windows]
    except EngineError as error:
        raise EngineError(f"{video}: {error}") from error
    rule = judge.rule
    labels = [rule.name_of(rule.verdict(logits)) for logits, _ in answers]
    chances = [rule.alarm_probability(logits) or 0 for logits, _ in answers]
    deciding = deciding_window(labels, chances, judge.card.alarm)
    logits, start = answers[deciding]
    chance = max(chances) if judge.card.alarm else None
    return Prediction(str(video), labels[deciding], logits.tolist(), chance, len(answers), start)
