"""Matching the labels of a list's incidents to the model's."""

import re
from dataclasses import replace
from pathlib import Path

from cabinbench.core.data.annotations import Annotations
from cabinbench.core.data.columns import note_once
from cabinbench.core.errors import InputError, some_of, suggest
from cabinbench.core.model.description import ModelCard, find_label
from cabinbench.core.text import folded, letters_of, safe_text


def means_alarm(label: str, alarm: str, place: str) -> bool:
    """Whether a label is the alarm's. One that nearly is, as by a typing slip, is refused."""
    if folded(label) == folded(alarm):
        return True
    bare = re.sub(r"\x1b\[[\d;]*m|<[^>]*>|&\w+;?|[\t\n].*", "", label, flags=re.DOTALL)
    if letters_of(alarm) and sorted(letters_of(bare)) == sorted(letters_of(alarm)):
        raise InputError(
            f"{place}: is the label '{safe_text(label[:40])}' meant to be '{alarm}'? "
            "Write it so, or give it a name of its own"
        )
    return False


def with_model_labels(annotations: Annotations, card: ModelCard, file: Path) -> Annotations:
    """Spell the labels as the model does. One that the model lacks stays as it is."""
    places = {m.label: m.place for video in reversed(annotations.videos) for m in video.marks}
    spelt = {label: _spelt(label, card, place) for label, place in places.items()}
    unknown = sorted(label for label, name in spelt.items() if name is None)
    if unknown and card.alarms and not card.alarms.keys() & spelt.values():
        if annotations.all_alarming and len(card.alarms) == 1:
            (alarm,) = card.alarms
            note_once(f"{file}: incidents labelled {some_of(unknown)} all count as '{alarm}'")
            spelt |= dict.fromkeys(unknown, alarm)
        else:
            alarm = next(iter(card.alarms))
            raise InputError(
                f"{file} has no incident with the model's alarm label '{alarm}', only "
                f"{some_of(unknown)}; for '{unknown[0]}', {suggest(unknown[0], card.alarms)}"
            )
    videos = [
        replace(video, marks=[m._replace(label=spelt[m.label] or m.label) for m in video.marks])
        for video in annotations.videos
    ]
    return replace(annotations, videos=videos)


def _spelt(label: str, card: ModelCard, place: str) -> str | None:
    if not label:
        if len(card.alarms) != 1:
            raise InputError(f"{place}: the incident has no label; give it one of the model's")
        return next(iter(card.alarms))
    if (index := find_label(label, card.labels)) is not None:
        return card.labels[index]
    return next((alarm for alarm in card.alarms if means_alarm(label, alarm, place)), None)
