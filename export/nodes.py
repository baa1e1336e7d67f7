"""The names of a graph's nodes, and the PyTorch modules that they came from."""

import re
from collections.abc import Collection, Iterable
from copy import deepcopy
from fnmatch import fnmatchcase

import onnx

from cabinbench.export.graphs import names_read_by

STACKED = "/stacked/"
"""In the name of a stacked graph's node, this follows the name of the node that it replaces."""
# Where our own modules hold the user's, when a streaming model's step is traced and otherwise.
_WRAPPERS = re.compile(r"^(body\.module\.module|module)(\.|$)")


def name_of(node: onnx.NodeProto) -> str:
    """A node needn't have a name. Its first output does, and that is the same at any precision."""
    return str(node.name or next(filter(None, node.output), node.op_type))


def with_names(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy in which every node has its `name_of`."""
    named = deepcopy(model)
    for node in named.graph.node:
        node.name = name_of(node)
    return named


def origin_of(name: str) -> str:
    """The node of the plain graph that this one is, or is a part of."""
    return name.partition(STACKED)[0]


def module_of(name: str) -> str | None:
    """The module, as `named_modules` calls it, if the name is one that PyTorch's tracer gave.

    The tracer writes each module on the way down, and repeats a container's name before each
    index: `/stem/stem.2/conv/Conv` is in `stem.2.conv`.
    """
    if not (traced := re.fullmatch(r"(?:model/)?/(.+)/[^/]+", origin_of(name))):
        return None
    path, last = list[str](), ""
    for scope in traced[1].split("/"):
        is_index = scope.startswith(f"{last}.")
        path.append(scope.removeprefix(f"{last}.") if is_index else scope)
        last = scope
    return _WRAPPERS.sub("", ".".join(path)) or None


def label_of(name: str) -> str:
    """What to call a node in a message."""
    return module_of(name) or name


def nodes_matching(pattern: str, names: Iterable[str]) -> list[str]:
    """Those that `pattern` names, as a node or as a module that holds them. It may have `*`."""

    def matches(name: str) -> bool:
        parts = (module_of(name) or "").split(".")
        holders = (".".join(parts[:depth]) for depth in range(1, len(parts) + 1))
        spellings = filter(None, (name, name.removeprefix("model/"), *holders))
        return any(text == pattern or fnmatchcase(text, pattern) for text in spellings)

    return list(filter(matches, names))


def fed_by(graph: onnx.GraphProto, inputs: Collection[str]) -> list[onnx.NodeProto]:
    """The nodes whose results depend on these tensors. The others can be worked out beforehand."""
    reached, nodes = set(inputs), []
    for node in graph.node:
        if not reached.isdisjoint(names_read_by(node)):
            reached.update(node.output)
            nodes.append(node)
    return nodes


def makers_of(graph: onnx.GraphProto) -> dict[str, onnx.NodeProto]:
    """The node that makes each tensor."""
    return {name: node for node in graph.node for name in node.output if name}


def types_of_ends(graph: onnx.GraphProto) -> dict[str, int]:
    """The element type of each input and output."""
    return {end.name: end.type.tensor_type.elem_type for end in (*graph.input, *graph.output)}
