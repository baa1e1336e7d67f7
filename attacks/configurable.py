"""What attacks and defences have in common."""

import inspect
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, PrivateAttr, field_serializer
from typing_extensions import Self

from cabinbench.core.settings import Settings


class UserCode(BaseModel):
    """Which code stands behind an attack or a defence that isn't ours."""

    model_config = ConfigDict(frozen=True)

    name: str
    file: Path | None
    """The file that the SPEC named. None for code that was registered or installed."""
    hash: str

    @field_serializer("file", when_used="json-unless-none")
    def _name_only(self, file: Path) -> str:
        """A run gets shared, and a whole path would show its user's folders."""
        return file.name


class Configurable(Settings):
    """Its fields are its settings, as a SPEC gives them."""

    _user_code: UserCode | None = PrivateAttr(default=None)

    @property
    def user_code(self) -> UserCode | None:
        return self._user_code

    def with_settings(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def describe(self) -> str:
        """A sentence for the report. By default it is the first paragraph of the docstring."""
        return first_paragraph(type(self))


def first_paragraph(documented: object) -> str:
    text = inspect.cleandoc(documented.__doc__ or getattr(documented, "__name__", ""))
    return " ".join(text.partition("\n\n")[0].split())
