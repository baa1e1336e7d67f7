"""Which clips share a source, and so don't count as independent evidence."""

from collections.abc import Sequence
from dataclasses import replace

from scipy.cluster.hierarchy import DisjointSet

from cabinbench.core.data.clip_sets import ClipEntry


def with_copies_joined(entries: Sequence[ClipEntry]) -> list[ClipEntry]:
    """Groups that hold the same file, by its hash, become one under the first of their names."""
    groups, first_group_of = DisjointSet(entry.group for entry in entries), dict[str, str]()
    for entry in entries:
        groups.merge(entry.group, first_group_of.setdefault(entry.file_hash, entry.group))
    names = {group: name for same in groups.subsets() for name in [min(same)] for group in same}
    return [replace(entry, group=names[entry.group]) for entry in entries]
