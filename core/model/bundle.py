"""The bundle: an exported model as a folder that holds no code, no pickle and no footage."""

import io
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field

from cabinbench.core.errors import InputError
from cabinbench.core.hashes import hash_bytes
from cabinbench.core.model.description import ModelCard
from cabinbench.core.model.mixture import Mixture
from cabinbench.core.model.source_section import Precision
from cabinbench.core.protocols import Clips, Logits
from cabinbench.core.reading import read_stored
from cabinbench.core.settings import optional_key
from cabinbench.core.writing import whole_folder

FORMAT = 2
"""From 2 on, a card may have more keys, and a graph may carry state or have a fixed batch. A
bundle with none of these is still written as format 1.
"""
MANIFEST = "manifest.json"
PROBES = "probes.npz"
INPUT_NAME = "clips"
OUTPUT_NAME = "logits"
OPSET = 17

FileName = Annotated[str, Field(pattern=r"^\w[\w.-]*$", description="a file name with no folder")]


def state_names(index: int) -> tuple[str, str]:
    """The input of a streaming graph's state, and the output that feeds it in the next step."""
    return f"state_{index}", f"next_state_{index}"


def is_state(name: str) -> bool:
    return re.fullmatch(r"(next_)?state_\d+", name) is not None


class StoredFile(BaseModel):
    file: FileName
    sha256: str


class Expectation(BaseModel):
    """What an engine must answer to the probes."""

    probe_logits: list[list[float]]
    tolerance: list[float]
    """How far each class's logit may be from `probe_logits`."""
    compared_within: float | None = None
    """Logits recovered from a sigmoid are imprecise past this size, and are clipped to it."""
    fault_logits: dict[str, list[list[float]]] = {}
    """What it would answer if fed wrongly. A faint fault can hide inside a wide tolerance."""
    blind_to: list[str] = []
    """Faults that change this model's answers too little to tell from rounding."""

    @property
    def expected_logits(self) -> Logits:
        return np.array(self.probe_logits, np.float32)


class Agreement(BaseModel):
    """How closely a graph follows the source model on some clips."""

    clips: int
    same_verdict: int
    largest_logit_error: float


class GraphEntry(Expectation, StoredFile):
    """One ONNX file of a bundle, and what was measured of it."""

    precision: Precision
    variant: str
    opset: int
    size_bytes: int
    on_probes: Agreement
    on_calibration: Agreement | None = None
    mixture: Mixture | None = optional_key("the layers of a plain graph that stay in float32")


class Manifest(BaseModel):
    """A bundle's `manifest.json`, and what `export` returns."""

    format: int = FORMAT
    model: ModelCard
    graphs: list[GraphEntry] = Field(min_length=1)
    probes: StoredFile
    takes_one_clip: bool = Field(default=False, exclude_if=lambda value: not value)
    """The graphs' batch is fixed at 1."""
    source_logits: list[list[float]]
    source_precision: Precision = "fp32"
    """Lower if the source was already quantised or in half precision."""
    calibrated_on: list[str] = []
    """The hashes of the calibration clips' files."""
    checked_for_tensorrt: str | None = None
    versions: dict[str, str]


@dataclass(frozen=True)
class Bundle:
    """A bundle in memory: its manifest, and the content of each other file by name."""

    manifest: Manifest
    files: dict[str, bytes]

    @property
    def card(self) -> ModelCard:
        return self.manifest.model

    @property
    def probes(self) -> Clips:
        with np.load(io.BytesIO(self.files[self.manifest.probes.file])) as arrays:
            return np.asarray(arrays["clips"], np.uint8)

    def calibrated_on(self, precision: str) -> frozenset[str]:
        return frozenset(self.manifest.calibrated_on if precision == "int8" else ())

    @property
    def precisions(self) -> list[Precision]:
        return list(dict.fromkeys(entry.precision for entry in self.manifest.graphs))

    def variants(self, precision: str) -> list[GraphEntry]:
        """The graphs of one precision, which give the same answers. The plain one is first."""
        if found := [entry for entry in self.manifest.graphs if entry.precision == precision]:
            return found
        present = ", ".join(self.precisions)
        raise InputError(f"the bundle has no {precision} graph, only {present}; export it again")


def pack_probes(probes: Clips) -> bytes:
    packed = io.BytesIO()
    np.savez_compressed(packed, clips=probes)
    return packed.getvalue()


def save_bundle(bundle: Bundle, folder: Path) -> None:
    with whole_folder(folder, what="bundle") as draft:
        for name, content in bundle.files.items():
            (draft / name).write_bytes(content)
        (draft / MANIFEST).write_text(bundle.manifest.model_dump_json(indent=2), encoding="utf-8")


def load_bundle(folder: Path) -> Bundle:
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder} has no {MANIFEST}; give a bundle folder or a model.yaml")
    manifest = read_stored(folder / MANIFEST, Manifest, newest_format=FORMAT)
    files = {}
    for stored in (*manifest.graphs, manifest.probes):
        path = folder / stored.file
        if not path.is_file():
            raise InputError(f"{path} is missing; copy or export the bundle again")
        files[stored.file] = path.read_bytes()
        if hash_bytes(files[stored.file]) != stored.sha256:
            raise InputError(f"{path} has changed since the export; copy or export it again")
    return Bundle(manifest, files)
