"""SHA-256 of files, bytes and settings."""

import hashlib
import json
from pathlib import Path

import numpy as np

from cabinbench.core.tracks import split_track


def hash_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def hash_json(value: object) -> str:
    return hash_bytes(json.dumps(value, sort_keys=True).encode())


def rng_for(*identity: object) -> np.random.Generator:
    """A random generator seeded by `identity`, so its draws don't depend on any made before."""
    return np.random.default_rng(int(hash_json(identity), 16))


def hash_path(path: Path) -> str:
    """The hash of a file's content, or of the names and content of a folder's files.

    A video's track, `FILE#N` or `BAG#/TOPIC`, has the hash of its file or bag.
    """
    path, _ = split_track(path)
    if path.is_dir():
        return hash_json({file.name: hash_path(file) for file in path.iterdir() if file.is_file()})
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
