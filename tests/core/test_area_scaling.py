import platform

import cv2
import numpy as np
import pytest

from cabinbench.core.area_scaling import is_worthwhile
from cabinbench.core.resizing import resize

# Elsewhere, a compiler may fuse OpenCV's multiplications and additions, which moves some halves.
ALLOWED = 0 if platform.machine() in ("x86_64", "AMD64") else 1


def assert_as_opencv(picture, size):
    assert is_worthwhile(picture, size)
    expected = cv2.resize(picture, size, interpolation=cv2.INTER_AREA)
    scaled = resize(picture, size, "area")
    assert scaled.shape == expected.shape and scaled.dtype == np.uint8
    assert np.abs(scaled.astype(int) - expected).max() <= ALLOWED


@pytest.mark.parametrize("frame", [(480, 640), (720, 1280), (1080, 1920), (2160, 3840)])
@pytest.mark.parametrize("size", [(112, 112), (199, 112), (284, 160), (7, 7)])
def test_a_cameras_frame_gives_opencvs_bytes(frame, size):
    rng = np.random.default_rng(0)
    assert_as_opencv(rng.integers(0, 256, (*frame, 3), np.uint8), size)


@pytest.mark.parametrize("seed", range(30))
def test_any_size_gives_opencvs_bytes_where_most_means_are_near_a_half(seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(450, 1100, 2).tolist()
    size = int(rng.integers(1, 400)), int(rng.integers(1, 150))
    stripes = np.indices((height, width, 3)).sum(axis=0) % 2 + rng.integers(0, 255)
    assert_as_opencv(stripes.astype(np.uint8)[:, ::-1], size)


def test_white_stays_white_where_the_sums_need_more_than_16_bits():
    assert (resize(np.full((1081, 1920, 3), 255, np.uint8), (112, 112), "area") == 255).all()
