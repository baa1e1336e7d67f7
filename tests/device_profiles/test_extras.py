"""The extras for a GPU, against the releases at which each package moved to CUDA 13."""

from configparser import ConfigParser

import pytest
from packaging.requirements import Requirement

from tests.support import ROOT

LAST_FOR_12_AND_FIRST_FOR_13 = {"onnxruntime-gpu": ("1.26.0", "1.27.0"), "torch": ("2.10", "2.11")}


def required_by(extra, python):
    config = ConfigParser()
    config.read(ROOT / "setup.cfg")
    listed = map(Requirement, config["options.extras_require"][extra].strip().splitlines())
    here = {"python_version": python}
    return {r.name: r.specifier for r in listed if not r.marker or r.marker.evaluate(here)}


@pytest.mark.parametrize(("python", "cuda"), [("3.10", 12), ("3.12", 13)])
def test_every_package_is_for_one_cuda_and_only_tensorrt_needs_the_toolkit(python, cuda):
    gpu = required_by("gpu", python)
    for name, releases in LAST_FOR_12_AND_FIRST_FOR_13.items():
        assert [release in gpu[name] for release in releases] == [cuda == 12, cuda == 13]
    assert "pycuda" not in gpu
    assert set(required_by("tensorrt", python)) == {"pycuda", f"tensorrt-cu{cuda}"}
