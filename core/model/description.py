"""`model.yaml`: what a model is, what it takes, and where its weights are."""

import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    Field,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from cabinbench.core.errors import InputError, suggest
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.model.input_format import GREY, InputFormat
from cabinbench.core.model.source_section import SourceFiles
from cabinbench.core.model.state_format import StateFormat
from cabinbench.core.reading import MAX_YAML_BYTES, local_path, read_text, read_yaml
from cabinbench.core.settings import LOWER_CASE, Settings, is_blank, optional_key, validate

OutputKind = Literal["logits", "softmax", "sigmoid"]
OverTime = Literal["mean", "max", "last"]
Threshold = Annotated[float, Field(gt=0, lt=1)]
WindowCount = Annotated[int, Field(ge=1, le=1000)]
_THRESHOLD: TypeAdapter[float | None] = TypeAdapter(Threshold | None)


class ModelCard(Settings):
    """The keys of `model.yaml` that still apply after export. A bundle stores them."""

    name: str = Field(description="a name for reports")
    labels: tuple[str, ...] = Field(
        description="the class names in output order, as a list or a text file"
    )
    alarm: str | dict[str, Threshold | None] | None = Field(
        default=None,
        description="the label that raises an alarm, or several with their thresholds, "
        "such as {fight: 0.8, fall: 0.6}",
    )
    threshold: float | None = Field(
        default=None, gt=0, lt=1, description="a probability between 0 and 1, such as 0.8"
    )
    multi_label: bool | None = optional_key("true, if each logit has a sigmoid of its own")
    hold_seconds: float | None = Field(default=None, ge=0, description="seconds, 0 or more")
    windows_in_a_row: WindowCount | dict[str, WindowCount] | None = optional_key(
        "how many windows in a row must agree before an alarm starts, such as 2 or {fight: 2}"
    )
    over_time: Annotated[OverTime | None, LOWER_CASE] = optional_key("mean, max or last")
    state: StateFormat | None = optional_key("frames and carry, for a streaming model")
    grey: Literal[True] | None = optional_key("nothing; write 'input.channels: grey'")
    """The model sees only brightness. It follows from `input.channels`."""
    output: Annotated[OutputKind | None, LOWER_CASE] = Field(
        default=None, description="logits, softmax or sigmoid"
    )
    clip: ClipShape = Field(description="frames, height and width, and optionally seconds and fit")

    @field_validator("labels")
    @classmethod
    def _distinct(cls, labels: tuple[str, ...]) -> tuple[str, ...]:
        if len(labels) < 2:
            raise ValueError("list at least two; a single output is the score of the second label")
        if "" in labels or len(set(labels)) < len(labels):
            raise ValueError("a name is empty or stands twice; give each class its own name")
        return labels

    @field_validator("alarm", "windows_in_a_row")
    @classmethod
    def _names_are_labels(cls, value: object, info: ValidationInfo) -> object:
        if (labels := info.data.get("labels")) is None:
            return value
        if isinstance(value, dict):
            names = [_label_named(name, labels) for name in value]
            _check_once_each(names)
            by_name = dict(zip(names, value.values(), strict=True))
            return {label: by_name[label] for label in labels if label in by_name}
        return _label_named(value, labels) if isinstance(value, str) else value

    @model_validator(mode="before")
    @classmethod
    def _alarms_in_one_form(cls, data: object) -> object:
        """Several alarms become a mapping. One becomes `alarm` and `threshold`, however written."""
        if not isinstance(data, Mapping):
            return data
        written = data.get("alarm")
        if not isinstance(written, Mapping | list | tuple):
            return data
        alarms = _thresholds_in(written)
        threshold = None if is_blank(data.get("threshold")) else data.get("threshold")
        if threshold is not None and any(own is not None for own in alarms.values()):
            raise ValueError("threshold: 'alarm' has thresholds already; give them only there")
        if threshold is not None and len(alarms) > 1:
            example = ", ".join(f"{label}: {threshold}" for label in alarms)
            raise ValueError(f"threshold is for one alarm; write 'alarm: {{{example}}}' instead")
        if len(alarms) > 1:
            return {**data, "alarm": alarms}
        ((label, own),) = alarms.items()
        return {**data, "alarm": label, "threshold": threshold if own is None else own}

    @model_validator(mode="after")
    def _alarm_keys_agree(self) -> "ModelCard":
        for key in ("threshold", "windows_in_a_row"):
            if getattr(self, key) is not None and self.alarm is None:
                raise ValueError(f"{key} needs 'alarm'; add the label that raises an alarm")
        for label in self.windows_in_a_row if isinstance(self.windows_in_a_row, dict) else ():
            if label not in self.alarms:
                raise ValueError(
                    f"windows_in_a_row: '{label}' raises no alarm; {suggest(label, self.alarms)}"
                )
        if self.multi_label and self.output == "softmax":
            raise ValueError("multi_label: the model ends in a softmax; leave the key out")
        return self

    @property
    def has_sigmoids(self) -> bool:
        """Whether each label has a probability of its own, so that none or several may hold."""
        return self.output == "sigmoid" or bool(self.multi_label)

    @property
    def has_several_alarms(self) -> bool:
        return len(self.alarms) > 1

    @property
    def alarms(self) -> dict[str, float | None]:
        """Each alarm's label, and its threshold if it has one."""
        return {self.alarm: self.threshold} if isinstance(self.alarm, str) else self.alarm or {}

    def windows_to_confirm(self, alarm: str) -> int:
        """How many windows in a row must raise this alarm before it starts."""
        counts = self.windows_in_a_row
        return counts.get(alarm, 1) if isinstance(counts, dict) else counts or 1

    @property
    def longest_row(self) -> int:
        """The most windows in a row that any alarm needs."""
        return max(map(self.windows_to_confirm, self.alarms), default=1)

    def for_alarm(self, alarm: str) -> "ModelCard":
        """The same model with only this alarm. Whether it is raised doesn't depend on others."""
        count = self.windows_to_confirm(alarm)
        only = {"alarm": alarm, "threshold": self.alarms[alarm]}
        return self.model_copy(update=only | {"windows_in_a_row": count if count > 1 else None})


class ModelDescription(ModelCard):
    """A whole `model.yaml`."""

    input: InputFormat = Field(description="layout, and the mean and std used in training")
    class_axis: int | None = optional_key("the axis of the output that holds the classes, as 1")
    """Only for scores at each step, where the sizes don't tell classes from steps."""
    source: SourceFiles = Field(
        description="'architecture' or 'factory' with 'weights', or 'onnx' or 'engine'"
    )
    _path: Path = Path("model.yaml")

    @field_validator("labels", mode="before")
    @classmethod
    def _read_label_file(cls, value: object, info: ValidationInfo) -> object:
        if isinstance(value, set | frozenset):
            raise ValueError("a set has no order; give a list, in the order of the outputs")
        if not isinstance(value, str):
            return value
        try:
            return list(read_label_names(local_path(info.context or Path(), value)).values())
        except InputError as error:
            raise ValueError(f"{error}; give a list such as [calm, fight], or a file") from None

    @model_validator(mode="before")
    @classmethod
    def _grey_follows_the_channels(cls, data: object) -> object:
        if not isinstance(data, Mapping):
            return data
        if "grey" in data:
            raise ValueError("grey: write 'channels: grey' under 'input' instead")
        form = data.get("input")
        channels = form.get("channels") if isinstance(form, Mapping) else None
        return {**data, "grey": True} if str(channels).strip().lower() in GREY else data

    @model_validator(mode="after")
    def _layout_suits_the_architecture(self) -> "ModelDescription":
        if self.source.architecture and self.input.layout != "NCTHW":
            raise ValueError(f"input.layout: {self.source.architecture} takes NCTHW")
        return self

    @property
    def path(self) -> Path:
        """The file that it was read from, which starts every error about it."""
        return self._path

    def card_with(self, output: OutputKind) -> ModelCard:
        """The card, once the kind of output is known."""
        fields = {key: getattr(self, key) for key in ModelCard.model_fields}
        return validate(ModelCard, fields | {"output": output}, where=self.path)


def load_description(path: Path) -> ModelDescription:
    if path.suffix.lower() in (".onnx", ".pt", ".pth", ".safetensors", ".engine", ".plan"):
        raise InputError(f"{path}: give a model.yaml that names this file under 'source'")
    description = validate(ModelDescription, read_yaml(path), where=path, context=path.parent)
    description._path = path
    return description


def read_label_names(file: Path) -> dict[int, str]:
    """Read a file with a name on each line. A name may follow its number, as in UCF-101's list;
    otherwise the names are numbered from 0.
    """
    lines = list(filter(None, map(str.strip, read_text(file, limit=MAX_YAML_BYTES).splitlines())))
    for first in (0, 1):
        parts = dict(enumerate((line.split(None, 1) for line in lines), first))
        if all(part[1:] and part[0] == str(number) for number, part in parts.items()):
            return {number: part[1] for number, part in parts.items()}
    return dict(enumerate(lines))


def find_label(name: str, labels: tuple[str, ...]) -> int | None:
    """The index of `name`. Letter case and `_` for a space are ignored where one match is left."""
    if name in labels:
        return labels.index(name)
    matches = [index for index, label in enumerate(labels) if _loosely(label) == _loosely(name)]
    return matches[0] if len(matches) == 1 else None


def _label_named(name: str, labels: tuple[str, ...]) -> str:
    if (index := find_label(name, labels)) is None:
        raise ValueError(f"'{name}' isn't one of the labels; {suggest(name, labels)}")
    return labels[index]


def _thresholds_in(alarms: Mapping[str, object] | Sequence[object]) -> dict[str, object]:
    """From a mapping, or from a list of labels or of `label: threshold`."""
    pairs: list[tuple[str, object]] = []
    for item in [alarms] if isinstance(alarms, Mapping) else alarms:
        pairs += item.items() if isinstance(item, Mapping) else [(str(item), None)]
    if not pairs:
        raise ValueError("alarm: it is empty; name a label, or leave the key out")
    _check_once_each([label for label, _ in pairs], key="alarm: ")
    for label, threshold in pairs:
        try:
            _THRESHOLD.validate_python(None if is_blank(threshold) else threshold)
        except ValidationError:
            raise ValueError(
                f"alarm: the threshold of {label} is wrong; give a probability between 0 and 1"
            ) from None
    return {label: None if is_blank(threshold) else threshold for label, threshold in pairs}


def _check_once_each(labels: Sequence[str], key: str = "") -> None:
    if twice := [label for label, count in Counter(labels).items() if count > 1]:
        raise ValueError(f"{key}'{twice[0]}' stands twice; keep one")


def _loosely(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold().replace("_", " ")
