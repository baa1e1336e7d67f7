"""Validating what users type, so that an error names the place, the key and the mend."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from cabinbench.core.errors import InputError, suggest

Model = TypeVar("Model", bound=BaseModel)

LOWER_CASE = BeforeValidator(lambda text: text.lower() if isinstance(text, str) else text)
UPPER_CASE = BeforeValidator(lambda text: text.upper() if isinstance(text, str) else text)


class Settings(BaseModel):
    """Frozen settings with no unknown keys. A field's `description` says what to write there."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, str_strip_whitespace=True
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_blanks(cls, data: object) -> object:
        if not isinstance(data, Mapping):
            return data
        return {
            key: value
            for key, value in data.items()
            if key not in cls.model_fields or not is_blank(value)
        }


def is_blank(value: object) -> bool:
    """Whether it is one of the ways in which YAML says that a key has no value."""
    return value in ("", "null", "Null", "NULL", "~")


def validate(model: type[Model], data: object, *, where: object, context: Any = None) -> Model:
    """Build `model` from `data`, or raise an `InputError` that starts with `where`."""
    try:
        return model.model_validate(data, context=context)
    except ValidationError as error:
        # A misspelt key also shows up as a missing one; the misspelling is the cause.
        problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        raise InputError(f"{where}: {_explain(model, problem)}") from None


def _explain(model: type[BaseModel], problem: Mapping[str, Any]) -> str:
    keys = [part for part in problem["loc"] if isinstance(part, str)]
    while keys[1:] and _section(model, keys[:-1]) is _section(model, keys[:-2]):
        keys.pop()  # the name of one of a field's types, and no key
    key = ".".join(keys)
    if problem["type"] == "value_error":
        return f"{key}: {problem['ctx']['error']}" if key else str(problem["ctx"]["error"])
    if not keys:
        return f"expected keys with values: {', '.join(model.model_fields)}"
    fields = _section(model, keys[:-1]).model_fields
    if problem["type"] == "extra_forbidden":
        return f"unknown key '{key}'; {suggest(keys[-1], fields)}"
    hint = fields[keys[-1]].description if keys[-1] in fields else None
    mend = f"give {hint}" if hint else problem["msg"].lower()
    if problem["type"] == "missing":
        return f"{key} is missing; {mend}"
    value = problem["input"]
    shown = f" ('{value}')" if isinstance(value, str | int | float) and len(str(value)) < 60 else ""
    return f"{key} has a wrong value{shown}; {mend}"


def _section(model: type[BaseModel], keys: Sequence[str]) -> type[BaseModel]:
    for key in keys:
        annotation = model.model_fields[key].annotation if key in model.model_fields else None
        for option in (annotation, *get_args(annotation)):
            if hasattr(option, "model_fields"):
                model = option  # type: ignore[assignment]
    return model


def optional_key(description: str) -> Any:
    """A key that is stored only when it is set, so that files without it stay as they were."""
    return Field(default=None, description=description, exclude_if=lambda value: value is None)
