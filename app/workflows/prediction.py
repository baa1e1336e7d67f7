"""`cabinbench predict`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from typing_extensions import Unpack

from cabinbench.bench.evaluation.window_rule import deciding_window
from cabinbench.core.errors import CabinbenchError, EngineError, InputError, some_of
from cabinbench.core.loader import check_loader
from cabinbench.core.model.decision import DecisionRule, SeveralAlarmsRule
from cabinbench.core.model.description import ModelCard
from cabinbench.core.options import EngineAndVideoOptions, VideoOptions
from cabinbench.core.protocols import Logits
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
    raised: list[str] = field(default_factory=list)
    """Every alarm that the video raises. The fields above are of the clearest one."""
    alarm_probabilities: dict[str, float] = field(default_factory=dict)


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
    made_from = loader.model.source.card if loader.model.source else None
    files = [Path(video) for video in videos]
    check_loader(loader.model.card, files, {"fps": options.get("fps")}, source=made_from)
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
    card, rule = engine.card, engine.rule
    each = [logits for logits, _ in answers]
    alarms = {alarm: _decide(card, alarm, each) for alarm in card.alarms}
    raised = [alarm for alarm, decided in alarms.items() if decided.label == alarm]
    if isinstance(rule, SeveralAlarmsRule):
        # A raised alarm comes first, and then the one that is furthest past its threshold.
        top = alarms[max(raised or alarms, key=lambda alarm: alarms[alarm].margin)]
        label = top.label if raised else rule.name_of(rule.quiet_verdict(each[top.window]))
    else:
        top = alarms.get(str(card.alarm)) or _decide(card, None, each)
        label = top.label
    logits, start = answers[top.window]
    return Prediction(
        str(video),
        label,
        logits.tolist(),
        top.chance if alarms else None,
        len(answers),
        start,
        raised,
        {alarm: decided.chance for alarm, decided in alarms.items()},
    )


class _Decided(NamedTuple):
    window: int
    label: str
    chance: float
    margin: float


def _decide(card: ModelCard, alarm: str | None, windows: Sequence[Logits]) -> _Decided:
    """The video's verdict as if the model had only this alarm."""
    own = card.for_alarm(alarm) if alarm else card
    rule = DecisionRule.of(own)
    labels = [rule.name_of(rule.verdict(logits)) for logits in windows]
    chances = [rule.alarm_probability(logits) or 0 for logits in windows]
    window, chance = deciding_window(labels, chances, alarm, own.longest_row)
    return _Decided(window, labels[window], chance, sum(rule.alarm_margins(windows[window])))
