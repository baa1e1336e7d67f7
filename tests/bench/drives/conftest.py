import pytest

from cabinbench import workflows
from tests.footage import write_drive, write_onnx_model

LEVELS = {"c": 100, "s": 150, "f": 190, "w": 140}
"""Calm; a scuffle that is no incident; a fight; and a weak fight. The model's line is at 128."""
DRIVES = {
    "a": ("ccffccsccc", [(2, 4)]),
    "b": ("cscccffccc", [(5, 7)]),
    "c": ("cccwwccccc", [(3, 5)]),
    "d": ("ccccsccccc", []),
}


@pytest.fixture(scope="session")
def fleet(tmp_path_factory):
    """Four drives of 10 s. At the model's own line, each scuffle is a false alarm."""
    folder, rows = tmp_path_factory.mktemp("fleet"), ["video,start,end"]
    for name, (seconds, incidents) in DRIVES.items():
        write_drive(folder / f"{name}.mkv", seconds, LEVELS)
        rows += [f"{name}.mkv,{start},{end}" for start, end in incidents] or [f"{name}.mkv,,"]
    (folder / "drives.csv").write_text("\n".join(rows) + "\n")
    return folder / "drives.csv"


@pytest.fixture
def model(tmp_path):
    """Writes the brightness model with these keys of model.yaml, and gives its bundle."""

    def write(name="model", **keys):
        (tmp_path / name).mkdir()
        workflows.export(write_onnx_model(tmp_path / name, **keys), out=tmp_path / name / "bundle")
        return tmp_path / name / "bundle"

    return write


@pytest.fixture
def suite(tmp_path):
    def write(*requirements, more=""):
        lines = "".join(f"  - {requirement}\n" for requirement in requirements)
        (tmp_path / "gate.yaml").write_text(f"{more}\nrequirements:\n{lines}")
        return tmp_path / "gate.yaml"

    return write
