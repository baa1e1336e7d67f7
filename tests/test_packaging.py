import shutil
import subprocess
import sys
import zipfile

from tests.support import ROOT

FOLDERS = [
    "app",
    "attacks",
    "bench",
    "core",
    "device_profiles",
    "engines",
    "export",
    "models",
    "runtime",
]


def test_the_wheel_holds_every_file_and_nothing_outside_the_package(tmp_path):
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pyc*"))
    sources = [file.relative_to(tmp_path) for file in tmp_path.rglob("*") if file.is_file()]
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation"]
    subprocess.run(build, cwd=tmp_path, check=True, capture_output=True)
    with zipfile.ZipFile(next((tmp_path / "dist").glob("*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert packed == {f"cabinbench/{file.as_posix().removeprefix('app/')}" for file in sources}
