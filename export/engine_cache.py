"""Built engines, kept on the device that built them."""

import os
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from cabinbench.core.hashes import hash_bytes, hash_json
from cabinbench.core.model.source_section import Precision
from cabinbench.core.writing import safe_name, whole_file, write_text
from cabinbench.device_profiles.profiles import BuildSettings


class EngineKey(BaseModel):
    """All that an engine depends on."""

    graph: str
    options: BuildSettings
    tensorrt: str
    gpu: str

    def differences(self, built: "EngineKey") -> list[str]:
        words = {
            "graph": "from another graph",
            "options": "with other options",
            "tensorrt": f"with TensorRT {built.tensorrt}, not {self.tensorrt}",
            "gpu": f"for {built.gpu}, not {self.gpu}",
        }
        return [words[name] for name, value in self if value != getattr(built, name)]


class _Record(BaseModel):
    key: EngineKey
    sha256: str


def cache_root() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cabinbench"
    return Path(os.environ.get("CABINBENCH_CACHE") or default)


@dataclass(frozen=True)
class CachedEngine:
    """One engine's place in the cache. Those with other keys are kept, as they may be pinned."""

    model: str
    precision: Precision
    key: EngineKey
    variant: str = "plain"

    @property
    def _folder(self) -> Path:
        folder = cache_root() / "engines" / safe_name(self.model, self.model)
        return folder if self.variant == "plain" else folder / safe_name(self.variant, self.variant)

    @property
    def path(self) -> Path:
        name = f"{self.precision}-{hash_json(self.key.model_dump())[:16]}.engine"
        return self._folder / name

    def load(self) -> bytes | None:
        """The engine, if it was built for exactly this key and hasn't changed since."""
        record = _record_of(self.path)
        if record is None or record.key != self.key:
            return None
        plan = self.path.read_bytes()
        return plan if hash_bytes(plan) == record.sha256 else None

    def why_not_loaded(self) -> str | None:
        """What is wrong with the nearest thing in the cache, if there is anything."""
        others = self.path.parent.glob(f"{self.precision}-*.engine")
        path = max(others, key=lambda p: (p == self.path, p.stat().st_mtime), default=None)
        if path is None:
            return None
        record = _record_of(path)
        differences = self.key.differences(record.key) if record else []
        if differences:
            return f"{path} was built {' and '.join(differences)}"
        return f"{path} is damaged, or wasn't built here"

    def store(self, plan: bytes) -> None:
        with whole_file(self.path) as draft:
            draft.write_bytes(plan)
        record = _Record(key=self.key, sha256=hash_bytes(plan))
        write_text(self.path.with_suffix(".json"), record.model_dump_json(indent=2))

    def load_timings(self) -> bytes:
        return self._timings_path.read_bytes() if self._timings_path.is_file() else b""

    def store_timings(self, timings: bytes) -> None:
        with whole_file(self._timings_path) as draft:
            draft.write_bytes(timings)

    @property
    def _timings_path(self) -> Path:
        """One timing cache is shared by every model on this GPU and TensorRT version."""
        return cache_root() / "timings" / hash_json([self.key.gpu, self.key.tensorrt])[:16]


def _record_of(engine: Path) -> _Record | None:
    if not (engine.is_file() and engine.with_suffix(".json").is_file()):
        return None
    try:
        return _Record.model_validate_json(engine.with_suffix(".json").read_bytes())
    except ValidationError:
        return None
