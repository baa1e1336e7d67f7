"""Which rows of a clip list share a source: a camera, a drive, a person."""

from collections.abc import Iterable

from cabinbench.core.data.columns import PATH, looks_like_a_source, note_once, source_word, words_of
from cabinbench.core.data.tables import Table
from cabinbench.core.text import folded, letters_of

# A second name for the clip's own file doesn't say where that came from.
_FILES = set(PATH) - {"video", "videoname"}
# A column with one of these words may do no more than number the files.
_VAGUE = {"source", "video", "path", "file", "stream", "recording", "session", "scene", "channel"}
_NOT_KNOWN = {"", "-", "?", "na", "n/a", "#n/a", "nan", "none", "null", "unknown"}


def names_a_source(value: str) -> bool:
    """False for an empty cell, and for the ways in which people write "not known"."""
    return folded(value) not in _NOT_KNOWN


def read_groups(table: Table, path: str, *, exclude: list[str | None]) -> tuple[list[str], bool]:
    """Each row's group, or "" if it isn't known, and whether an unused column may join groups.

    A `group` column settles it. Without one, rows that share a value in any source column are
    joined. `path` is the column of files.
    """
    names = [name for name in table.columns if name not in exclude and table.values(name)]
    if stated := [name for name in names if letters_of(name) == "group"]:
        return _joined_groups(table, stated), False
    used, in_doubt = [], False
    for name in (name for name in names if letters_of(name) not in _FILES):
        if source_word(name):
            if _VAGUE.isdisjoint(words_of(name)) or _links_files(table, name, path):
                used.append(name)
        elif looks_like_a_source(name):
            in_doubt = in_doubt or _links_files(table, name, path)
            note_once(
                f"{table.file}: the column '{name}' isn't used to group the clips; if it says "
                "which source each is from, rename it to 'source', and otherwise to 'notes'"
            )
    return _joined_groups(table, used), in_doubt


def joined_by_links(links: Iterable[tuple[str, str]]) -> dict[str, str]:
    """From pairs of a group and something that it holds, each group's name once those that hold
    the same thing are one, under the first of their names.
    """
    from scipy.cluster.hierarchy import DisjointSet

    groups, first_group_of = DisjointSet(), dict[str, str]()
    for group, held in links:
        groups.add(group)
        groups.merge(group, first_group_of.setdefault(held, group))
    return {group: name for same in groups.subsets() for name in [min(same)] for group in same}


def _links_files(table: Table, column: str, path: str) -> bool:
    """Whether two different files share a value in this column."""
    pairs = {(folded(row[column]), row[path]) for _, row in table.rows}
    values = [value for value, _ in pairs if names_a_source(value)]
    return len(set(values)) < len(values)


def _joined_groups(table: Table, columns: list[str]) -> list[str]:
    """Rows that a chain of shared values links are one group, named after its lowest value."""
    if not columns:
        return [""] * len(table.rows)
    from scipy.cluster.hierarchy import DisjointSet

    for name in columns:
        table.check_once(name)
    sources, spelling, firsts = DisjointSet(), dict[tuple[str, str], str](), []
    for _, row in table.rows:
        keys = [(name, folded(row[name])) for name in columns if names_a_source(row[name])]
        for key in keys:
            sources.add(key)
            sources.merge(keys[0], key)
            spelling.setdefault(key, f"{key[0]} {row[key[0]]}" if columns[1:] else row[key[0]])
        firsts.append(keys[0] if keys else None)
    lowest = {sources[min(linked)]: spelling[min(linked)] for linked in sources.subsets()}
    return [lowest[sources[key]] if key else "" for key in firsts]
