"""Device profiles: facts, build settings and budgets, from a shipped or a user's YAML file."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from cabinbench.core.errors import InputError, suggest
from cabinbench.core.reading import local_path, read_yaml
from cabinbench.core.settings import LOWER_CASE, Settings, validate

_SHIPPED = Path(__file__).parent


class Hardware(Settings):
    kind: Annotated[Literal["any", "gpu", "jetson"], LOWER_CASE] = Field(
        default="any", description="any, gpu or jetson"
    )
    module: str | None = Field(default=None, description="the module's name")
    part_numbers: tuple[str, ...] = Field(default=(), description="a list, such as [p3767-0000]")
    memory_gb: float | None = Field(default=None, gt=0, description="gigabytes")
    bandwidth_gb_s: float | None = Field(default=None, gt=0, description="gigabytes a second")
    super_bandwidth_gb_s: float | None = Field(default=None, gt=0, description="gigabytes a second")
    compute_capability: str | None = Field(default=None, description="a version, such as 8.7")
    dlas: int = Field(default=0, ge=0, description="the number of DLAs")
    power_modes: tuple[str, ...] = Field(default=(), description="a list, such as [15W, MAXN]")
    super_power_modes: tuple[str, ...] = Field(default=(), description="a list of modes")


class BuildSettings(Settings):
    batch: int = Field(default=8, ge=1, le=32, description="the largest batch, from 1 to 32")
    workspace_mb: int = Field(default=1024, ge=1, le=1 << 20, description="whole megabytes")
    optimisation_level: int = Field(default=3, ge=0, le=5, description="a level from 0 to 5")


class Camera(Settings):
    width: int = Field(default=1280, ge=1, description="pixels")
    height: int = Field(default=720, ge=1, description="pixels")
    fps: float = Field(default=30, gt=0, description="frames a second")


class Budgets(Settings):
    latency_ms: float | None = Field(default=None, gt=0, description="milliseconds at p99")
    memory_mb: float | None = Field(default=None, gt=0, description="megabytes")
    power_w: float | None = Field(default=None, gt=0, description="watts")


class Profile(Settings):
    name: str = Field(description="a name for reports")
    extends: str | None = Field(default=None, description="a profile's name or file")
    tensorrt: str | None = Field(
        default=None, pattern=r"^\d+(\.\d+)*$", description="a TensorRT version, such as 10.3"
    )
    hardware: Hardware = Field(default=Hardware(), description="keys with values")
    build: BuildSettings = Field(default=BuildSettings(), description="keys with values")
    camera: Camera = Field(default=Camera(), description="width, height and fps")
    budgets: Budgets = Field(default=Budgets(), description="latency_ms, memory_mb and power_w")

    @field_validator("tensorrt")
    @classmethod
    def _supported(cls, version: str | None) -> str | None:
        if version and [int(part) for part in version.split(".")] < [8, 6]:
            raise ValueError("the oldest supported version is 8.6, of JetPack 6.0")
        return version


def shipped_profiles() -> list[str]:
    return sorted(file.stem for file in _SHIPPED.glob("*.yaml"))


def load_profile(name_or_file: str | Path) -> Profile:
    return _load(_find(str(name_or_file), Path(), where="--profile"), ())


def _find(name: str, folder: Path, *, where: str) -> Path:
    if name.strip().lower() in shipped_profiles():
        return _SHIPPED / f"{name.strip().lower()}.yaml"
    path = local_path(folder, name)
    if not path.is_file() and not path.suffix:
        raise InputError(f"{where}: unknown profile '{name}'; {suggest(name, shipped_profiles())}")
    return path


def _load(file: Path, extended_by: tuple[Path, ...]) -> Profile:
    if file.resolve() in extended_by:
        raise InputError(f"{file}: extends: the profiles extend each other in a circle")
    written = read_yaml(file)
    named = {"name": file.stem} | written if isinstance(written, dict) else written
    profile = validate(Profile, named, where=file)
    if profile.extends is None:
        return profile
    base_file = _find(profile.extends, file.parent, where=f"{file}: extends")
    merged: dict[str, Any] = _load(base_file, (*extended_by, file.resolve())).model_dump()
    for key, value in profile.model_dump(exclude_unset=True).items():
        merged[key] = merged[key] | value if isinstance(value, dict) else value
    return Profile(**merged)
