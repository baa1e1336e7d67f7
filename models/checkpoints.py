"""Finding the sets of weights in a checkpoint, such as a model's and its moving average's."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor

from cabinbench.models.pickles import Skipped

Tensors = dict[str, Tensor]

_OPTIMISER = re.compile(r"optim|^opt($|_)", re.IGNORECASE)
_DEEPEST = 8  # a pickle can hold itself


@dataclass(frozen=True)
class WeightSet:
    """The tensors of one dict whose keys are one prefix and then a key of the model's."""

    place: str
    """The keys that lead to the dict, joined by dots."""
    prefix: str
    tensors: Tensors
    """The set's tensors, under the model's own keys."""
    strays: Tensors
    """The dict's tensors that are in no set."""

    @property
    def name(self) -> str:
        """What `source.weights_key` calls it."""
        return f"{self.place}.{self.prefix}".strip(".") or "."


def find_sets(content: object, keys: Sequence[str], parameters: Sequence[str]) -> list[WeightSet]:
    """Every set of weights in a checkpoint, the largest first. `keys` are those of the model's
    state dict, and `parameters` are the ones that are learnt.
    """
    # An average that is kept among a model's buffers can't have dots in its names.
    spellings = {key.replace(".", dot): key for dot in ("", "_", ".") for key in keys}
    sets = []
    for place, stored in _tensor_dicts(content, (), parameters, {}):
        by_prefix: defaultdict[str, dict[str, str]] = defaultdict(dict)
        for name in stored:
            for cut in (0, *(match.end() for match in re.finditer("[._]", name))):
                # `torch.compile` on one layer leaves its mark in the middle of the keys.
                uncompiled = name[cut:].replace("._orig_mod.", ".")
                if key := spellings.get(name[cut:]) or spellings.get(uncompiled):
                    by_prefix[name[:cut]][key] = name
        free, found = dict(stored), {}
        for prefix, names in sorted(by_prefix.items(), key=lambda item: -len(item[1])):
            if all(name in free for name in names.values()):  # else it is part of a larger set
                found[prefix] = {key: free.pop(name) for key, name in names.items()}
        for prefix, tensors in (found or {"": {}}).items():
            sets.append(WeightSet(place, prefix, tensors, free))
    return sorted(sets, key=lambda found: -len(found.tensors))


def _tensor_dicts(
    content: object, path: tuple[str, ...], parameters: Sequence[str], depths: dict[int, int]
) -> Iterator[tuple[str, Tensors]]:
    """`depths` has how deep each object was met, since objects often point back at each other."""
    if isinstance(content, Skipped):
        if depths.get(id(content), _DEEPEST + 1) <= len(path):
            return
        depths[id(content)] = len(path)
        content = content.contents()
    if isinstance(content, list | tuple):
        # Some averages are a bare list, in the order of the model's parameters.
        in_order = len(content) == len(parameters) and all(isinstance(t, Tensor) for t in content)
        content = dict(zip(parameters, content, strict=True) if in_order else enumerate(content))
    if not isinstance(content, Mapping) or len(path) > _DEEPEST:
        return
    if tensors := {str(key): item for key, item in content.items() if isinstance(item, Tensor)}:
        yield ".".join(path), tensors
    for key, item in content.items():
        if not _OPTIMISER.search(str(key)):
            yield from _tensor_dicts(item, (*path, str(key)), parameters, depths)
