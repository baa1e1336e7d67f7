import pytest

from tests.bench.fitting.models import write_clips, write_fussy_model


@pytest.fixture(scope="package")
def fussy(tmp_path_factory):
    return write_fussy_model(tmp_path_factory.mktemp("fussy") / "fussy.onnx")


@pytest.fixture(scope="package")
def blue_clips(tmp_path_factory):
    return write_clips(tmp_path_factory.mktemp("blue"))
