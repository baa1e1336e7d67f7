"""Calling a streaming PyTorch module with a state of ours, however it keeps its own.

A module may take its state as arguments and return the next after its scores, or keep it in its
buffers and attributes, or both. Here all of that is one flat list of tensors.
"""

import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from cabinbench.core.errors import InputError, cause_of
from cabinbench.core.model.description import ModelDescription

_FIRST_STATE_METHODS = ("initial_state", "init_state", "init_hidden")
_TORCHS_OWN = frozenset(vars(nn.Module()))
_CONVENTION = "forward(frames, state=None) must return (scores, next_state)"


_State = tuple[list[Any], list[Any]]
"""The module's further arguments, and the values of the attributes that hold state."""


class _Attribute(NamedTuple):
    layer: str
    name: str

    def __str__(self) -> str:
        return f"{self.layer}.{self.name}".lstrip(".")


class StateCarrier(nn.Module):
    """An ordinary model of one step. It reads the state `before`, and leaves the next in `after`.

    `before` is None for a state of zeros. `examples` are two steps' inputs, which it is tried on.
    """

    def __init__(
        self, module: nn.Module, description: ModelDescription, examples: Sequence[Any]
    ) -> None:
        super().__init__()
        assert description.state is not None
        self.module, self._where = module, f"{description.path}: state"
        self._carry = dict(description.state.carry)
        self._parameters_after_frames = _further_parameters(module)
        self.before: list[Tensor] | None = None
        self.after: list[Tensor] = []
        try:
            with torch.no_grad():
                self._examine(*examples)
        except InputError:
            raise
        except Exception as error:  # the user's code may raise anything
            raise InputError(
                f"{self._where}: the model fails on a step of {description.state.frames} frames; "
                f"check 'state.frames' and 'input.layout', and {_CONVENTION}: {cause_of(error)}"
            ) from error

    def zeros(self) -> list[Tensor]:
        return list(self.buffers(recurse=False))

    def forward(self, frames: Any) -> Any:
        # Copies, since a module may change its state in place.
        tensors = (state.clone() for state in self.before or self.zeros())
        leaves = [next(tensors) if leaf is Tensor else leaf for leaf in self._leaves]
        given, kept = tree_unflatten(leaves, self._structure)
        idle = self._read_attributes()
        self._write_attributes(kept)
        try:
            scores, returned = self._call(frames, given)
            self.after = _tensors_in((returned, self._read_attributes()))
        finally:
            self._write_attributes(idle)
        return scores

    def _examine(self, first_frames: Any, second_frames: Any) -> None:
        """Run two steps as the module's own code would, to find its state. Then check that the
        same steps come out from a state of zeros.
        """
        first_scores, returned = self._first_call(first_frames)
        kept = _kept_by(self.module)  # held, so that no other tensor takes one's identity
        marks = {key: _marks(value) for key, value in kept.items()}
        first_scores, first_returned, after_one = _copied((first_scores, returned, kept))
        second_scores, returned = self._call(second_frames, returned)
        self._attributes = [
            key
            for key, value in _kept_by(self.module).items()
            if _marks(value) != marks.get(key) or not _same(after_one[key], value)
        ]
        first = first_returned, [after_one.get(key) for key in self._attributes]
        self._adopt(first, (returned, self._read_attributes()))
        if not _close([self(first_frames), self.after], [first_scores, first]):
            raise InputError(
                f"{self._where}: the model's first step differs from a step with a state of zeros, "
                "which is how it is run; clear its state, and add any learnt one inside forward"
            )
        self.before = self.after
        if not _close(self(second_frames), second_scores):
            raise InputError(
                f"{self._where}: the model keeps some state where it can't be found; {_CONVENTION}"
            )
        self.before, self.after = None, []

    def _adopt(self, first: _State, second: _State) -> None:
        """Take the form of the state from its values after two steps."""
        names = ["the state that it returns", *(f"'{name}'" for name in self._attributes)]
        pairs = zip([first[0], *first[1]], [second[0], *second[1]], strict=True)
        for name, (old, new) in zip(names, pairs, strict=True):
            if _outline(old) != _outline(new):
                raise InputError(
                    f"{self._where}: {name} changes its size, or holds something other than a "
                    "tensor that changes with each step; keep it in tensors of a fixed size"
                )
        leaves, self._structure = tree_flatten(first)
        self._leaves = [Tensor if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        for index, state in enumerate(_tensors_in(first)):
            self.register_buffer(f"zero_{index}", torch.zeros_like(state), persistent=False)
        if not self.zeros():
            raise InputError(
                f"{self._where}: the model carries nothing from one call to the next; "
                f"{_CONVENTION}, or leave 'state' out"
            )
        self._write_attributes(tree_map_only(Tensor, torch.zeros_like, second[1]))

    def _first_call(self, frames: Any) -> tuple[Any, list[Any]]:
        """With the first state that the module itself makes, or else with None, or else with 0."""
        needed = sum(self._parameters_after_frames.values())
        count = len(self._carry) if self._takes_keywords else needed
        for name in _FIRST_STATE_METHODS if self._parameters_after_frames else ():
            if callable(method := getattr(self.module, name, None)):
                state = method(1) if inspect.signature(method).parameters else method()
                is_several = len(self._parameters_after_frames) > 1 and isinstance(state, Sequence)
                return self._call(frames, list(state) if is_several else [state])
        try:
            return self._call(frames, [None] * count)
        except InputError:
            raise
        except Exception:
            if count:
                with suppress(Exception):
                    return self._call(frames, [torch.zeros(())] * count)
            raise

    @property
    def _takes_keywords(self) -> bool:
        return bool(self._carry) and self._carry.keys() <= self._parameters_after_frames.keys()

    def _call(self, frames: Any, state: list[Any]) -> tuple[Any, list[Any]]:
        """The scores, and the arguments for the next call."""
        if self._takes_keywords:
            output = self.module(frames, **dict(zip(self._carry, state, strict=True)))
        else:
            output = self.module(frames, *state)
        if not self._parameters_after_frames or isinstance(output, Tensor):
            return output, []
        if isinstance(output, Mapping) or hasattr(output, "_asdict"):
            named = dict(output if isinstance(output, Mapping) else output._asdict())
            scores = named.pop("logits" if "logits" in named else next(iter(named)))
            is_listed = self._carry and set(self._carry.values()) <= named.keys()
            state = [named[key] for key in (self._carry.values() if is_listed else named)]
        else:
            scores, *state = output
        takes_one = (
            len(self._parameters_after_frames) == 1 and "*" not in self._parameters_after_frames
        )
        return scores, [tuple(state)] if takes_one and len(state) > 1 else state

    def _read_attributes(self) -> list[Any]:
        return [getattr(self.module.get_submodule(layer), name) for layer, name in self._attributes]

    def _write_attributes(self, values: list[Any]) -> None:
        for (layer, name), value in zip(self._attributes, values, strict=True):
            setattr(self.module.get_submodule(layer), name, value)


def _further_parameters(module: nn.Module) -> dict[str, bool]:
    """`forward`'s parameters after the frames, and whether each must be given. `*` is `*args`."""
    if schema := getattr(module.forward, "schema", None):  # TorchScript's, which starts with self
        return {each.name: not each.has_default_value() for each in schema.arguments[2:]}
    further = {}
    for each in list(inspect.signature(module.forward).parameters.values())[1:]:
        if each.kind == each.VAR_POSITIONAL:
            further["*"] = False
        elif each.kind != each.VAR_KEYWORD:
            further[each.name] = each.default is each.empty
    return further


def _kept_by(module: nn.Module) -> dict[_Attribute, Any]:
    """Every buffer and attribute of every layer, other than its weights."""
    return {
        _Attribute(path, name): value
        for path, layer in module.named_modules()
        for name, value in (*vars(layer).items(), *layer.named_buffers(recurse=False))
        if name not in _TORCHS_OWN
    }


def _copied(tree: Any) -> Any:
    return tree_map_only(Tensor, Tensor.clone, tree)


def _tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _outline(tree: Any) -> object:
    """All of it but the values in its tensors. Other objects count by identity."""
    leaves, structure = tree_flatten(tree)
    return structure, [
        (leaf.shape, leaf.dtype)
        if isinstance(leaf, Tensor)
        else repr(leaf)
        if isinstance(leaf, int | float | str)
        else id(leaf)
        for leaf in leaves
    ]


def _marks(tree: Any) -> list[tuple[int, int]]:
    """They change when a tensor is replaced or written to, even with the values that it had."""
    return [(id(tensor), tensor._version) for tensor in _tensors_in(tree)]


def _same(old: Any, new: Any) -> bool:
    pairs = zip(_tensors_in(old), _tensors_in(new), strict=True)
    return _outline(old) == _outline(new) and all(torch.equal(*pair) for pair in pairs)


def _close(found: Any, expected: Any) -> bool:
    pairs = zip(_tensors_in(found), _tensors_in(expected), strict=True)
    return all(torch.allclose(a.double(), b.double(), rtol=1e-3, atol=1e-5) for a, b in pairs)
