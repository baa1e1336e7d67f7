"""Which models the first format of each stored file can describe."""

from cabinbench.core.model.description import ModelCard

_CARD_KEYS = {"name", "labels", "alarm", "threshold", "hold_seconds", "output", "clip"}
_CLIP_KEYS = {"frames", "height", "width", "seconds", "fit", "resize"}


def fits_first_format(card: ModelCard) -> bool:
    """If not, a file that stores the card takes a later format, so that an earlier release asks
    for an upgrade.
    """
    stored = card.model_dump(include=set(ModelCard.model_fields), exclude_none=True)
    return (
        stored.keys() <= _CARD_KEYS
        and stored["clip"].keys() <= _CLIP_KEYS
        and not isinstance(card.alarm, dict)
        and card.clip.fit in ("crop", "stretch")
        and card.clip.resize in ("area", "bilinear")
    )
