"""Opening a PyTorch checkpoint that holds Python objects, without importing or running them.

PyTorch's own `weights_only` loader reads the file. Each class or function that it doesn't know
is given to it as a placeholder, which only keeps the data that it is handed.
"""

import io
import pickletools
from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from torch import serialization
from torch._utils import IMPORT_MAPPING, NAME_MAPPING

_FILLS = {"APPEND", "APPENDS", "SETITEM", "SETITEMS", "BUILD"}
_PICKLES_IN_OLD_FORMAT = 4  # three of header, and then the content


class Skipped(list[Any]):
    """In place of an object. It is a list so that PyTorch lets the file append to it."""

    __hash__ = object.__hash__  # type: ignore[assignment]
    state: object

    def __new__(cls, *arguments: object) -> "Skipped":
        skipped = super().__new__(cls)
        skipped.state = arguments[0] if arguments else None
        return skipped

    def __init__(self, *arguments: object) -> None:
        super().__init__()

    def __setstate__(self, state: object) -> None:
        self.state = state

    def contents(self) -> object:
        """The object's attributes, or its state dict if it was a module."""
        if tensors := dict(self._module_tensors("", ())):
            return tensors
        return self.state if isinstance(self.state, Mapping) else list(self)

    def _module_tensors(self, prefix: str, parents: tuple[int, ...]) -> Iterator[tuple[str, Any]]:
        unsaved = self._attribute("_non_persistent_buffers_set", set)
        own = self._attribute("_parameters", dict) | self._attribute("_buffers", dict)
        for name, tensor in own.items():
            if isinstance(tensor, torch.Tensor) and name not in unsaved:
                yield f"{prefix}{name}", tensor
        for name, child in self._attribute("_modules", dict).items():
            if isinstance(child, Skipped) and id(child) not in parents:
                yield from child._module_tensors(f"{prefix}{name}.", (*parents, id(self)))

    def _attribute(self, name: str, kind: type) -> Any:
        value = self.state.get(name) if isinstance(self.state, Mapping) else None
        return value if isinstance(value, kind) else kind()


class _PlainDict:
    """In place of a kind of dict: PyTorch lets the file set items only in the plain kinds."""

    def __new__(cls, *arguments: object) -> Any:
        return OrderedDict()


class _PlainList:
    """In place of a kind of list: older PyTorch lets the file append only to the plain kind."""

    def __new__(cls, *arguments: object) -> Any:
        return []


def load_checkpoint(path: Path) -> Any:
    """The file's content, with a placeholder for each object."""
    uses = _scan(path)
    allowed = {name: _placeholder(name, opcodes) for name, opcodes in uses.items()}
    if "torch._utils._rebuild_device_tensor_from_numpy" in uses:
        allowed |= _numpy_arrays()  # older PyTorch saved a TPU's tensors as arrays
    with _allowing_only([(maker, name) for name, maker in allowed.items()]):
        return torch.load(path, map_location="cpu", weights_only=True)


def _placeholder(name: str, opcodes: set[str]) -> Any:
    if name == "builtins.getattr":  # it finds a method or an inner class, which may then be called
        return lambda *arguments: Skipped
    if opcodes & {"SETITEM", "SETITEMS"}:
        return _PlainDict
    return _PlainList if opcodes and "BUILD" not in opcodes else Skipped


def _numpy_arrays() -> dict[str, Any]:
    numbers = (type(np.dtype(code)) for code in ("f4", "f8", "i4", "i8"))
    types: list[type] = [np.dtype, np.ndarray, *numbers]
    empty = np.empty(0).__reduce__()[0]
    makers = {f"numpy.{core}.multiarray._reconstruct": empty for core in ("core", "_core")}
    return makers | {f"numpy.{kind.__name__}": kind for kind in types}


@contextmanager
def _allowing_only(allowed: list[Any]) -> Iterator[None]:
    """What other code has told PyTorch to trust would otherwise be run."""
    before = serialization.get_safe_globals()
    serialization.clear_safe_globals()
    try:
        serialization.add_safe_globals([*allowed, (Skipped, f"{__name__}.Skipped")])
        yield
    finally:
        serialization.clear_safe_globals()
        serialization.add_safe_globals(before)


def _scan(path: Path) -> dict[str, set[str]]:
    """Each class or function that the file names, and the opcodes that fill what it makes."""
    uses: defaultdict[str, set[str]] = defaultdict(set)
    with suppress(Exception), path.open("rb") as file:  # PyTorch says what is wrong with a file
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        if is_zip:
            _scan_pickle(io.BytesIO(torch.PyTorchFileReader(file).get_record("data.pkl")), uses)
        else:
            for _ in range(_PICKLES_IN_OLD_FORMAT):
                _scan_pickle(file, uses)
    return uses


def _scan_pickle(file: IO[bytes], uses: defaultdict[str, set[str]]) -> None:
    """Follow the pickle's stack, which here holds only the name of each item's maker."""
    stack: list[str] = []
    marks: list[int] = []
    memo: dict[object, str] = {}
    for opcode, argument, _ in pickletools.genops(file):
        kind, taken = opcode.name, opcode.stack_before
        if kind == "MARK":
            marks.append(len(stack))
        elif kind == "GLOBAL":
            stack.append(_modern_name(*str(argument).split(" ", 1)))
            uses.setdefault(stack[-1], set())
        elif kind.endswith("PUT"):
            memo[argument] = stack[-1]
        elif kind.endswith("GET"):
            stack.append(memo[argument])
        else:
            start = len(stack) - len(taken)
            if pickletools.markobject in taken:
                start = marks.pop() - taken.index(pickletools.markobject)
            maker = stack[start] if kind in _FILLS or kind in ("REDUCE", "NEWOBJ") else ""
            if maker and kind in _FILLS:
                uses[maker].add(kind)
            stack[start:] = [maker] * len(opcode.stack_after)


def _modern_name(module: str, name: str) -> str:
    """Checkpoints use Python 2's names, such as `__builtin__`."""
    return ".".join(NAME_MAPPING.get((module, name), (IMPORT_MAPPING.get(module, module), name)))
