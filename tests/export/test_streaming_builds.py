"""A streaming graph on a real TensorRT."""

import pytest

from tests.export.test_real_builds import build, calibration_in, check_builds  # noqa: F401
from tests.export.test_streaming import described
from tests.support import SHAPE


@pytest.mark.large
def test_a_step_builds_at_each_precision(build, tmp_path):  # noqa: F811
    bundle = check_builds(
        build, described(tmp_path), calibration_in(tmp_path, SHAPE), tmp_path / "b"
    )
    assert bundle.manifest.takes_one_clip
