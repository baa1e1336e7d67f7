"""Reading a suite's YAML file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field, model_validator

from cabinbench.core.errors import InputError, suggest
from cabinbench.core.reading import read_yaml
from cabinbench.core.settings import Settings, validate

DEFAULT_SUITE = "quick"
MAX_ITEMS = 500


def _as_line(item: object) -> object:
    """YAML reads `pgd: eps=2`, with a space, as a mapping."""
    if isinstance(item, Mapping) and len(item) == 1:
        ((name, rest),) = item.items()
        return f"{name}:{rest}" if isinstance(rest, str) else item
    return item


def _as_list(items: object) -> object:
    if isinstance(items, list):
        return [item for item in items if item != ""]
    return [items]


Line = Annotated[str, BeforeValidator(_as_line)]
_LIST = BeforeValidator(_as_list)


class SuiteAttack(Settings):
    attack: Line = Field(description="a SPEC such as pgd:eps=2")
    defences: Annotated[tuple[Line, ...], _LIST] = Field(default=(), max_length=MAX_ITEMS)

    @model_validator(mode="before")
    @classmethod
    def _from_line(cls, item: object) -> object:
        is_whole = isinstance(item, Mapping) and (len(item) != 1 or "attack" in item)
        return item if is_whole else {"attack": item}


class Suite(Settings):
    name: str | None = None
    description: str | None = None
    independent: bool = Field(default=False, description="true or false")
    attacks: Annotated[tuple[SuiteAttack, ...], _LIST] = Field(default=(), max_length=MAX_ITEMS)
    defences: Annotated[tuple[Line, ...], _LIST] = Field(
        default=(), max_length=MAX_ITEMS, description="a list of SPECs such as h264:crf=28"
    )
    requirements: Annotated[tuple[Line, ...], _LIST] = Field(
        default=(),
        max_length=MAX_ITEMS,
        description="a list of sentences such as 'accuracy under pgd:eps=2 is at least 0.5'",
    )


def suite_file(named: str | Path) -> Path:
    shipped = {file.stem: file for file in sorted(Path(__file__).parent.glob("*.yaml"))}
    if str(named).strip().lower() in shipped:
        return shipped[str(named).strip().lower()]
    if not str(named).strip() or not (Path(named).exists() or Path(named).suffix):
        raise InputError(f"no suite or file is named '{named}'; {suggest(str(named), shipped)}")
    return Path(named)


def load_suite(path: Path) -> Suite:
    return validate(Suite, read_yaml(path), where=path)
