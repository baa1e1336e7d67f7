"""What each attack is called, and what it takes to do it, for a reader who knows no SPEC."""

from enum import Enum

from cabinbench.bench.runs.results import CLEAN, WORST_CASE, Condition
from cabinbench.core.model.description import ModelCard

_NAMES = {
    CLEAN: "no attack",
    WORST_CASE: "the worst attack for each clip",
    "fgsm": "one-step crafted noise",
    "pgd": "crafted noise",
    "apgd": "self-tuned crafted noise",
    "cw": "the least crafted noise",
    "square": "noise found by trial and error",
    "noise": "random noise",
    "erase": "erasing a part",
    "bsc": "scrolling comments",
    "patch": "a white patch",
    "low-light": "the dark",
    "glare": "a lamp's glare",
    "infrared": "infrared light",
    "motion-blur": "motion blur",
    "covered-lens": "a covered lens",
    "shifted-camera": "a shifted camera",
    "resolution": "a coarser picture",
    "dropped-frames": "dropped frames",
    "low-bit-rate": "heavy compression",
    "jamming": "a jammed link",
}


class Need(Enum):
    """What an attacker must have, starting with the least."""

    NOTHING = "Nothing"
    FEED = "A way into the video feed"
    ANSWERS = "The feed, and only the model's answers"
    WEIGHTS = "The feed, and the model's weights"


def need_of(attack: Condition) -> Need:
    if attack.access in ("white-box", "saliency") and attack.setting("by") != "random":
        return Need.WEIGHTS
    return {"cabin": Need.NOTHING, "black-box": Need.ANSWERS}.get(attack.access or "", Need.FEED)


def plain_name(condition: Condition) -> str:
    """It suits the middle of a sentence. A user's own attack is called by its function or name."""
    if condition.kind in _NAMES:
        return _NAMES[condition.kind]
    _, in_a_file, rest = condition.name.partition(".py:")
    return f"your attack '{(rest if in_a_file else condition.name).partition(':')[0]}'"


def full_name(attack: Condition) -> str:
    return f"{plain_name(attack)} ({attack.name})"


def one_call(card: ModelCard) -> str:
    """What a latency is the time of."""
    return "One step" if card.state else "One clip"


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]
