"""The `frame` setting: which frames an attack may change."""

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator

from cabinbench.attacks.base import Sample
from cabinbench.core.errors import InputError

_MEND = "give frames counted from 0, as in 4, 2-5 or 0+7; or salient; or each"


def _read(value: object) -> object:
    if not isinstance(value, str | int):
        return value
    text, frames = str(value).lower().replace(" ", ""), set()
    if text in ("salient", "each"):
        return text
    for part in re.split("[+,]", text):
        match = re.fullmatch(r"(\d{1,4})(?:(?:-|\.\.)(\d{1,4}))?", part)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise ValueError(f"can't read '{part}'; {_MEND}")
        frames |= set(range(int(match[1]), int(match[2] or match[1]) + 1))
    return tuple(sorted(frames))


Frames = Annotated[tuple[int, ...] | Literal["salient", "each"] | None, BeforeValidator(_read)]


def check_frames(choice: Frames, count: int) -> None:
    if isinstance(choice, tuple) and max(choice) >= count:
        raise InputError(
            f"frame: the model's clips have frames 0 to {count - 1}, not {max(choice)}"
        )


def frames_for(choice: Frames, sample: Sample) -> list[int]:
    assert choice != "each", "a sweep is run one value at a time"
    if choice == "salient":
        from cabinbench.attacks.saliency.maps import heat_of

        return [int(heat_of(sample, "saliency").sum((1, 2)).argmax())]
    return list(choice or range(len(sample.clip)))


def frames_in_words(choice: Frames) -> str:
    if isinstance(choice, tuple):
        return f" Only frame{'s' * (len(choice) > 1)} {', '.join(map(str, choice))} may change."
    return {
        None: "",
        "salient": " Only the most salient frame may change.",
        "each": " It changes one frame, trying each in turn, and the worst counts.",
    }[choice]
