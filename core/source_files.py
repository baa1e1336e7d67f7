"""Which Python files a user's code consists of."""

import ast
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from cabinbench.core.hashes import hash_json, hash_path

_INSTALLED = {"site-packages", "dist-packages"}


def hash_source(file: Path) -> str:
    """A hash of the file, and of the user's own files that it imports, directly or not."""
    files = [file.resolve()]
    top = next(folder for folder in files[0].parents if not (folder / "__init__.py").is_file())
    if _INSTALLED.intersection(top.parts):
        return hash_path(file)
    for path in files:  # the list grows as imports are found
        found = _imported_by(path, roots=(files[0].parent, top))
        files += [other for other in dict.fromkeys(found) if other not in files]
    return hash_json([hash_path(path) for path in files]) if files[1:] else hash_path(file)


def _imported_by(path: Path, roots: tuple[Path, ...]) -> Iterator[Path]:
    for level, dotted in _imports(path.read_bytes()):
        for place in path.parents[level - 1 : level] if level else roots:
            for name in dotted.split("."):
                place = place / name
                yield from filter(Path.is_file, (place.with_suffix(".py"), place / "__init__.py"))


@cache
def _imports(source: bytes) -> list[tuple[int, str]]:
    """Each name that may be a module, after the number of dots that lead it."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):  # importing it will say so
        return []
    plain = [(0, a.name) for node in nodes if isinstance(node, ast.Import) for a in node.names]
    return plain + [
        (node.level, f"{node.module}.{alias.name}" if node.module else alias.name)
        for node in nodes
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    ]
