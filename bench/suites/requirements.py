"""Requirements, such as `recall of fight under pgd:eps=2 is at least 0.5`."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cabinbench.bench.runs.records import ClipRecord
from cabinbench.bench.runs.results import CLEAN, WORST_CASE, Condition, Interval
from cabinbench.bench.stats.metrics import rate_of
from cabinbench.bench.stats.slices import Where
from cabinbench.core.errors import InputError, suggest
from cabinbench.core.model.description import ModelCard, find_label

_METRICS = ("accuracy", "f1", "recall", "fooling rate", "missed alarms", "false alarms")
DRIVE_METRICS = ("false alarms an hour", "missed alarms", "seconds to alarm")
_SENTENCE = re.compile(
    r"(?:the )?(?:weighted )?(?P<metric>.+?)(?: (?:of|for) (?P<label>.+?))?"
    r"(?: where (?P<where>.+?))?(?: under (?P<under>.+?))?(?: where (?P<late_where>[^=,]+=.+))? "
    r"(?:is|are) at (?P<side>least|most) (?P<bound>\d+(?:[.,]\d+)?|\.\d+) ?(?P<percent>%)?\.?",
    re.IGNORECASE,
)
_QUOTES = "`'\"\u2018\u2019\u201c\u201d"
_MAX_LENGTH = 500


class Sentence(NamedTuple):
    """The parts of a requirement, on clips or on drives. A percentage has become a share."""

    text: str
    metric: str
    label: str | None
    under: str
    """`clean`, `worst case` or a SPEC."""
    at_least: bool
    bound: float
    where: Where = ()
    """The slice that it is on."""


class Requirement(Sentence):
    """A sentence on clips, checked against the model."""

    def is_on(self, alarm: str | None) -> bool:
        """Whether it is judged for this one of several alarms. Naming none, it is for each."""
        return alarm is None or self.label in (None, alarm)

    @property
    def asks_for_strength(self) -> bool:
        """Whether a better model is nearer to meeting it, as is usual."""
        return self.at_least == (self.metric in ("accuracy", "f1", "recall"))

    def counts(self, record: ClipRecord, card: ModelCard) -> bool:
        """Whether the clip is among those that its figure is a share of."""
        return {
            "recall": record.label == self.label,
            "missed alarms": record.label == card.alarm,
            "false alarms": record.label != card.alarm,
            "fooling rate": record.status in ("held", "fooled"),
        }.get(self.metric, True)

    @property
    def is_new_form(self) -> bool:
        """Whether the readers of a run's earlier formats can't parse it."""
        return bool(self.where or (self.label and self.metric != "recall"))

    def meets(self, value: float) -> bool:
        return value >= self.bound if self.at_least else value <= self.bound

    def measure(
        self, figures: Condition, records: Sequence[ClipRecord]
    ) -> tuple[float | None, Interval | None]:
        """`records` are those of the clips that it counts."""
        whole = {
            "accuracy": (figures.accuracy, figures.accuracy_interval),
            "f1": (figures.f1_weighted, figures.f1_interval),
            "fooling rate": (figures.fooling_rate, figures.fooling_interval),
        }
        if self.metric in whole:
            return whole[self.metric]
        own = [record for record in records if record.predicted and figures.clips]
        rate = {
            "missed alarms": figures.missed_alarms,
            "false alarms": figures.false_alarms,
            "recall": rate_of([r.predicted == r.label for r in own], [r.group for r in own]),
        }[self.metric]
        return (rate.rate, rate.interval) if rate else (None, None)


def parse_sentence(sentence: str) -> Sentence:
    text = " ".join(sentence.split())
    match = _SENTENCE.fullmatch(text) if len(text) <= _MAX_LENGTH else None
    if not match:
        raise InputError("write it like 'recall of fight under pgd:eps=2 is at least 0.5'")
    metric, under = match["metric"].lower(), (match["under"] or CLEAN).strip(_QUOTES)
    if (name := under.lower().removeprefix("the ")) in (CLEAN, WORST_CASE):
        under = name
    bound = float(match["bound"].replace(",", ".")) / (100 if match["percent"] else 1)
    label = match["label"] and match["label"].strip(_QUOTES)
    where = tuple(pair for key in ("where", "late_where") for pair in _slice_in(match[key]))
    return Sentence(text, metric, label, under, match["side"].lower() == "least", bound, where)


def _slice_in(written: str | None) -> Iterator[tuple[str, str]]:
    """From `light=night and camera=rear`."""
    for part in re.split(r"(?i) and (?=[^=]+=)", written.strip(_QUOTES)) if written else ():
        column, _, value = (side.strip(" " + _QUOTES) for side in part.partition("="))
        if not (column and value) or column[-1] in "!<>" or value[0] == "=":
            raise InputError("write the slice like 'where light=night'")
        yield column, value


def parse_requirement(sentence: str, card: ModelCard) -> Requirement:
    text, metric, written, under, at_least, bound, where = parse_sentence(sentence)
    if metric not in _METRICS:
        if metric in DRIVE_METRICS:
            raise InputError("that is a figure of whole drives; give this suite to round-trip")
        raise InputError(f"unknown figure '{metric}'; {suggest(metric, _METRICS)}")
    if bound > 1:
        raise InputError("give a share from 0 to 1, or a percentage with %")
    if bound == (0 if at_least else 1):
        raise InputError("every model meets that; the number is a share of the clips, not a count")
    if metric.endswith("alarms") and card.alarm is None:
        raise InputError("the model has no 'alarm'; ask for the recall of a label")
    if metric == "fooling rate" and under == CLEAN:
        raise InputError("a fooling rate needs an attack; add 'under' and its SPEC")
    if metric == "recall" and not written:
        raise InputError("recall is 'of' a label; add one")
    label = _label_in(card, written) if written else None
    if label and card.has_several_alarms and label not in card.alarms:
        raise InputError(
            f"each alarm is judged apart, and {label} is none; {suggest(label, card.alarms)}"
        )
    names_the_alarm = label in card.alarms and (
        card.has_several_alarms or metric.endswith("alarms")
    )
    if label and metric != "recall" and not names_the_alarm:
        raise InputError("only recall is 'of' any label; missed and false alarms are 'of' an alarm")
    return Requirement(text, metric, label, under, at_least, bound, where)


def _label_in(card: ModelCard, name: str) -> str:
    index = find_label(name, card.labels)
    if index is None:
        raise InputError(f"the model has no label '{name}'; {suggest(name, card.labels)}")
    return card.labels[index]
