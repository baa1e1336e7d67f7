"""Reading the text, YAML and JSON files that users write or keep."""

import json
import unicodedata
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from cabinbench.core.errors import InputError, cause_of
from cabinbench.core.settings import Model, validate
from cabinbench.core.tracks import video_exists

MAX_YAML_BYTES = 1 << 20
MAX_YAML_VALUES = 50_000
MAX_TEXT_BYTES = 256 << 20


def check_file(path: Path, *, limit: int = MAX_TEXT_BYTES) -> None:
    """Raise unless `path` is a file of at most `limit` bytes."""
    if not path.is_file():
        raise InputError(f"{path}: {'is a folder, not a' if path.is_dir() else 'no such'} file")
    if path.stat().st_size > limit:
        raise InputError(f"{path} is larger than the limit of {limit >> 20} MB for such a file")


def read_text(path: Path, *, limit: int = MAX_TEXT_BYTES) -> str:
    check_file(path, limit=limit)
    with suppress(UnicodeDecodeError):
        text = path.read_text(encoding="utf-8-sig")
        if "\0" not in text[:100]:  # UTF-16 with no byte-order mark decodes, with many of these
            return text
    raise InputError(f"{path} isn't UTF-8 text; save it as UTF-8 (a table in Excel: as CSV UTF-8)")


def local_path(folder: Path, written: str) -> Path:
    """A path as written in a file in `folder`, on any operating system."""
    plain = written.strip().replace("\\", "/")
    if not plain.isascii():  # macOS keeps an accent apart from its letter, and others don't
        for spelt in (plain, *(unicodedata.normalize(form, plain) for form in ("NFC", "NFD"))):
            if video_exists(folder / spelt):
                return folder / spelt
    return folder / plain


class _TextLoader(yaml.BaseLoader):
    """Leaves every value as text, so that labels such as `no` and `001` survive."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._values, self._sizes = 0, dict[int, int]()

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Count the values, with an alias as all that it stands for: a small file can hold many."""
        before, is_alias = self._values, self.check_event(yaml.AliasEvent)
        node = super().compose_node(parent, index)
        self._values += self._sizes.get(id(node), MAX_YAML_VALUES) if is_alias else 1
        self._sizes[id(node)] = self._values - before
        if self._values > MAX_YAML_VALUES:
            problem = f"with any aliases, it is over the limit of {MAX_YAML_VALUES:,} values"
            raise yaml.MarkedYAMLError(problem=problem)
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key = str(self.construct_scalar(key_node)).strip().lower()
            if key in mapping:
                problem = f"'{key}' is given twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key_node.start_mark)
            mapping[key] = self.construct_object(value_node, deep=deep)
        return mapping


def read_yaml(path: Path) -> object:
    """A YAML file as mappings with lower-case keys, lists and strings."""
    try:
        return yaml.load(read_text(path, limit=MAX_YAML_BYTES), _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path}: not valid YAML: {cause_of(error)}") from None


def read_stored(path: Path, model: type[Model], *, newest_format: int) -> Model:
    """Read a JSON file that cabinbench wrote, unless its `format` is too new."""
    try:
        data = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is damaged: {cause_of(error)}") from None
    version = data.get("format") if isinstance(data, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path} has no 'format', so cabinbench didn't write it")
    if version > newest_format:
        raise InputError(
            f"{path} has format {version}, and this cabinbench reads up to {newest_format}; "
            "upgrade cabinbench"
        )
    return validate(model, data, where=path)
