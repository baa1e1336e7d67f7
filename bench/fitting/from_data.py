"""What labelled clips add to a draft: the labels, a clip's length, and the ranking's winner."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median

from cabinbench.bench.fitting.draft import Draft, Origin
from cabinbench.bench.fitting.feeding import Feeding
from cabinbench.bench.fitting.ranking import Ranking
from cabinbench.core.data.clip_sets import ClipEntry, load_clip_set, sample
from cabinbench.core.errors import InputError, UnreadableVideoError, some_of
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.model.yaml_text import listed
from cabinbench.core.options import DataOptions
from cabinbench.core.text import counted, letters_of

_QUIET = re.compile(r"calm|neutral|background|negative|safe|ok|no.*")  # and normal, nonviolent
_VIDEOS_MEASURED, _LONGEST_CLIP = 9, 10.0
_RIVALS_NAMED = 5


def labelled_clips(
    draft: Draft, data: Path, options: DataOptions, split: str | None
) -> list[ClipEntry]:
    """A label such as `none` is a class if the model has an output left for it."""
    load = partial(load_clip_set, data, None, options, split=split, on_missing=lambda _: None)
    entries = load(multi_label=True)
    names = {label for entry in entries for label in entry.labels}
    if {len(entry.labels) for entry in entries} == {0, 1} and len(names) + 1 in draft.class_counts:
        with suppress(InputError):  # an empty cell is no name
            entries = load()
    return entries


def name_the_classes(draft: Draft, entries: Sequence[ClipEntry], data: object) -> None:
    """Sorted, as most training code has them. Outputs beyond the data's classes get numbers."""
    names = sorted({label for entry in entries for label in entry.labels})
    if all(name.isdecimal() for name in names):
        names.sort(key=int)
    counts = [count for count in draft.class_counts if count >= len(names)]
    if draft.class_counts and not counts:
        raise InputError(
            f"{data} has {len(names)} classes ({some_of(names)}), but {draft.file} scores only "
            f"{draft.class_counts[0]}; give clips with the labels that it was trained on"
        )
    count = len(names) if len(names) in counts or not counts else counts[0]
    spare = (name for n in range(len(names), 2 * count) if (name := f"class_{n}") not in names)
    labels = (*names, *spare)[:count]
    draft.put("labels", labels, "guessed", "the data's, sorted")
    alarms = [label for label in labels if not _QUIET.fullmatch(letters_of(label))]
    if any(entry.labels[1:] for entry in entries):
        # A clip with several labels has no one right verdict, so each must be judged apart.
        named = tuple(label for label in alarms if label in names)
        thresholds = dict.fromkeys(named if named[1:] else names, 0.5)
        draft.put("alarm", thresholds, "guessed", "each label that raises one, with its threshold")
        del draft.entries["threshold"]
    elif len(labels) == 2 and len(alarms) == 1 and alarms[0] in names:
        draft.put("alarm", alarms[0], "guessed", "from its name")
    else:
        draft.put("alarm", names[-1], "optional", "the label that raises an alarm")
    if any(len(entry.labels) != 1 for entry in entries):
        draft.put("multi_label", True, "guessed", "some clips have several labels, or none")


def guess_the_length(draft: Draft, entries: Sequence[ClipEntry]) -> None:
    """Training mostly spreads a clip over a whole trimmed video."""
    lengths, any_shape = [], ClipShape(frames=1, height=1, width=1)
    for entry in sample(entries, _VIDEOS_MEASURED, seed=0):
        with suppress(UnreadableVideoError):
            lengths.append(entry.timeline(any_shape).seconds)
    if lengths and all(lengths) and (seconds := median(filter(None, lengths))) <= _LONGEST_CLIP:
        draft.put(
            "clip.seconds", max(0.1, round(seconds, 1)), "guessed", "the videos' usual length"
        )


def adopt_the_best(draft: Draft, ranking: Ranking, own: Feeding, clip: ClipShape) -> None:
    """A `model.yaml` that the user wrote stays as it is, unless it did clearly worse."""
    best, given = ranking.best, (own, draft.value("labels"))
    close = (each for each in ranking.candidates if not each.clearly_worse)
    if draft.is_users and any((each.feeding, each.labels) == given for each in close):
        return
    for key, value in best.feeding.changes_from(own, clip).items():
        if value is None:
            del draft.entries[key]
    values: dict[str, dict[str, object]] = {
        "labels": {"labels": best.labels},
        "fit": {"clip.fit": best.feeding.fit},
        "channels": {"input.channels": best.feeding.channels},
        "normalisation": {"input.mean": best.feeding.mean, "input.std": best.feeding.std},
    }
    for choice, keys in values.items():
        if not ranking.was_tried(choice):
            continue
        origin: Origin = "guessed" if ranking.rivals(choice) else "ranked"
        name = f"{best.choice(choice)}; " if choice == "normalisation" else ""
        for key, value in keys.items():
            draft.put(key, value, origin, name + verdict_on(choice, ranking))


def verdict_on(choice: str, ranking: Ranking) -> str:
    """What the data says of the best candidate's value for one of `CHOICES`."""
    if rivals := ranking.rivals(choice):
        more = [f"{len(rivals) - _RIVALS_NAMED} more"] * (len(rivals) > _RIVALS_NAMED)
        return f"the data can't tell it from {listed(rivals[:_RIVALS_NAMED] + more, 'or')}"
    return f"clearly the best on {counted(ranking.clips, 'clip')}"
