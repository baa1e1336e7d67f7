"""Which rows of a clip list share a source: a camera, a drive, a person."""

from cabinbench.core.data.columns import PATH, looks_like_a_source, note_once, source_word
from cabinbench.core.data.tables import Table
from cabinbench.core.text import folded, letters_of

# A second name for the clip's own file doesn't say where that came from.
_FILES = set(PATH) - {"video", "videoname"}
_NOT_KNOWN = {"", "-", "?", "na", "n/a", "#n/a", "nan", "none", "null", "unknown"}


def names_a_source(value: str) -> bool:
    """False for an empty cell, and for the ways in which people write "not known"."""
    return folded(value) not in _NOT_KNOWN


def read_groups(table: Table, *, but: list[str | None]) -> list[str]:
    """A name for each row, or "" if its source isn't known.

    `group` says it all. Without it, rows that share a value in any source column are joined.
    """
    others = [name for name in table.columns if name not in but and table.values(name)]
    columns = [name for name in others if letters_of(name) == "group"]
    if not columns:
        columns = [name for name in others if source_word(name) and letters_of(name) not in _FILES]
        for name in others:
            if not source_word(name) and looks_like_a_source(name):
                note_once(
                    f"{table.file}: the column '{name}' isn't used to group the clips; if it says "
                    "which source each is from, rename it to 'source'"
                )
    for name in columns:
        table.check_once(name)
    joined: dict[tuple[str, str], tuple[str, str]] = {}
    spelling: dict[tuple[str, str], str] = {}

    def root(key: tuple[str, str]) -> tuple[str, str]:
        while joined[key] != key:
            joined[key] = joined[joined[key]]
            key = joined[key]
        return key

    firsts = []
    for _, row in table.rows:
        keys = [(name, folded(row[name])) for name in columns]
        keys = [key for key in keys if key[1] not in _NOT_KNOWN]
        for key in keys:
            joined.setdefault(key, key)
            spelling.setdefault(key, f"{key[0]} {row[key[0]]}" if columns[1:] else row[key[0]])
        roots = sorted(map(root, keys))
        joined.update((each, roots[0]) for each in roots)
        firsts.append(keys[:1])
    return [spelling[root(keys[0])] if keys else "" for keys in firsts]
