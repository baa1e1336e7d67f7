"""The clip rule against the libraries that training code uses."""

from fractions import Fraction

import cv2
import numpy as np
import pytest
from PIL import Image

from cabinbench.core.errors import InputError
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.model.description import ModelCard
from cabinbench.core.model.state_format import StateFormat
from cabinbench.core.settings import validate
from cabinbench.core.video.clips import fit_picture, pick_frames, read_clip
from cabinbench.core.video.in_memory import FramesInMemory
from cabinbench.core.video.timeline import Edges, Excerpt
from cabinbench.core.video.windows import read_windows


def pictures():
    """Noise, at which a wrong size or offset shows at once, in sizes that round every way."""
    rng = np.random.default_rng(0)
    sizes = [(90, 160), (160, 90), (72, 88), (20, 31), (64, 64), *rng.integers(24, 200, (25, 2))]
    for number, size in enumerate(sizes):
        picture = rng.integers(0, 256, (*size, 3), np.uint8)
        yield picture // 128 * 255 if number % 2 else picture


def assert_same(theirs, **keys):
    shape = ClipShape(**{"frames": 1, "height": 28, "width": 28} | keys)
    for picture in pictures():
        ours = fit_picture(picture, shape, aspect=picture.shape[1] / picture.shape[0])
        assert np.abs(ours - np.asarray(theirs(picture), float)).max() <= 1.001, picture.shape


@pytest.mark.parametrize(
    ("resize", "flag"),
    [
        ("area", cv2.INTER_AREA),
        ("bilinear", cv2.INTER_LINEAR),
        ("bicubic", cv2.INTER_CUBIC),
        ("nearest", cv2.INTER_NEAREST),
    ],
)
def test_opencv(resize, flag):
    def theirs(picture):
        scale = 32 / min(picture.shape[:2])
        height, width = (int(side * scale + 0.5) for side in picture.shape[:2])
        top, left = (height - 28) // 2, (width - 28) // 2
        scaled = cv2.resize(picture, (width, height), interpolation=flag)
        return scaled[top : top + 28, left : left + 28]

    assert_same(theirs, short_side=32, resize=resize, rounding="mmcv")


@pytest.mark.parametrize("kernel", ["bilinear", "bicubic", "lanczos", "nearest"])
@pytest.mark.parametrize("keys", [{}, {"short_side": 33}, {"short_side": 30, "width": 40}])
def test_pillow_through_torchvision(kernel, keys):
    from torchvision.transforms import InterpolationMode, functional

    def theirs(picture):
        side, mode = keys.get("short_side", 28), InterpolationMode(kernel)
        scaled = functional.resize(Image.fromarray(picture), side, mode)
        return functional.center_crop(scaled, [28, keys.get("width", 28)])

    assert_same(theirs, resize=f"pil-{kernel}", **keys)


@pytest.mark.parametrize(
    ("version", "floats", "kernel", "antialias", "resize"),
    [
        (1, False, "bilinear", True, "torchvision-bilinear"),
        (2, False, "bilinear", True, "torchvision-bilinear"),
        (2, True, "bilinear", True, "torchvision-bilinear"),
        (1, False, "bicubic", True, "torchvision-bicubic"),
        (2, True, "bicubic", True, "torchvision-bicubic"),
        (1, True, "bilinear", False, "bilinear"),
        (1, False, "bicubic", False, "bicubic"),
    ],
)
def test_torchvision_tensors(version, floats, kernel, antialias, resize):
    import torch
    from torchvision import transforms
    from torchvision.transforms import v2

    library = transforms if version == 1 else v2
    scale = library.Resize(32, transforms.InterpolationMode(kernel), antialias=antialias)

    def theirs(picture):
        tensor = torch.from_numpy(picture).permute(2, 0, 1)
        cut = library.CenterCrop(28)(scale(tensor.float() if floats else tensor))
        return cut.clamp(0, 255).permute(1, 2, 0).numpy()

    assert_same(theirs, short_side=32, resize=resize, rounding=None if antialias else "torchvision")


def test_torchvisions_video_preset():
    import torch
    from torchvision.models.video import R2Plus1D_18_Weights

    preset = R2Plus1D_18_Weights.DEFAULT.transforms(mean=[0] * 3, std=[1] * 3)

    def theirs(picture):
        clip = preset(torch.from_numpy(picture).permute(2, 0, 1)[None])
        return clip[:, 0].permute(1, 2, 0).numpy() * 255

    keys = {"scale_to": (128, 171), "resize": "bilinear", "rounding": "torchvision"}
    assert_same(theirs, height=112, width=112, **keys)


@pytest.mark.large
def test_pytorchvideo_and_transformers():
    import importlib.util

    import torch
    from transformers import image_transforms

    # pytorchvideo's `transforms` package can't be imported beside a recent torchvision.
    (root,) = importlib.util.find_spec("pytorchvideo").submodule_search_locations
    spec = importlib.util.spec_from_file_location("ptv", f"{root}/transforms/functional.py")
    spec.loader.exec_module(ptv := importlib.util.module_from_spec(spec))

    def by_pytorchvideo(picture):
        clip = torch.from_numpy(picture).permute(2, 0, 1)[:, None].float()
        return (
            ptv.uniform_crop(ptv.short_side_scale(clip, 32), 28, 1)[:, 0].permute(1, 2, 0).numpy()
        )

    def by_transformers(picture):
        last = {"input_data_format": "channels_last"}
        size = image_transforms.get_resize_output_image_size(picture, 32, False, **last)
        scaled = image_transforms.resize(picture, size, Image.Resampling.BILINEAR, **last)
        return image_transforms.center_crop(scaled, (28, 28), **last)

    assert_same(by_pytorchvideo, short_side=32, resize="bilinear", rounding="pytorchvideo")
    assert_same(by_transformers, short_side=32, resize="pil-bilinear", rounding="transformers")


@pytest.mark.parametrize("pad", [None, 114])
def test_a_letterbox_keeps_the_whole_frame(pad):
    def theirs(picture):
        scale = min(28 / picture.shape[0], 36 / picture.shape[1])
        height, width = (round(side * scale) for side in picture.shape[:2])
        top, left = (28 - height) // 2, (36 - width) // 2
        bars = top, 28 - height - top, left, 36 - width - left
        scaled = cv2.resize(picture, (width, height))
        return cv2.copyMakeBorder(scaled, *bars, cv2.BORDER_CONSTANT, value=[pad or 0] * 3)

    assert_same(theirs, width=36, fit="letterbox", resize="bilinear", pad=pad)


def numbered(count, fps=10):
    pixels = np.arange(count, dtype=np.uint8).reshape(-1, 1, 1, 1).repeat(3, -1)
    return FramesInMemory("video", pixels, Fraction(1, fps) if fps else None)


STRIDED = ClipShape(frames=4, height=1, width=1, stride=3)
CARD = ModelCard(name="m", labels=("calm", "fight"), alarm="fight", clip=STRIDED)


@pytest.mark.parametrize(
    ("count", "picked"),
    [(20, [5, 8, 11, 14]), (10, [0, 3, 6, 9]), (8, [1, 3, 5, 7]), (4, [0, 1, 2, 3]), (1, [0] * 4)],
)
@pytest.mark.parametrize("fps", [None, 10, 60])
def test_a_stride_counts_frames(count, picked, fps):
    assert read_clip(numbered(count, fps), STRIDED)[:, 0, 0, 0].tolist() == picked


def test_a_stride_picks_what_its_seconds_would():
    rng = np.random.default_rng(0)
    for frames, stride, spare in rng.integers(1, 20, (100, 3)).tolist():
        shape = ClipShape(frames=frames, height=1, width=1, stride=stride)
        edges = Edges.evenly(frames * stride + spare - 1, Fraction(1, 25))
        assert pick_frames(edges, shape) == pick_frames(edges, shape.at_rate(25))


def test_windows_at_a_stride_cover_an_excerpt():
    video = read_windows(numbered(60), CARD, excerpt=Excerpt(Fraction(1), Fraction(37, 10)))
    found = [(window.start, window.clip[:, 0, 0, 0].tolist()) for window in video.windows]
    assert found == [(n / 10, [n + 11, n + 14, n + 17, n + 20]) for n in (0, 6, 12, 15)]
    assert (video.seconds, video.clip_seconds) == (2.7, 1.2)


@pytest.mark.parametrize("timing", [{"stride": 3}, {"stride": None, "seconds": 1.2}])
def test_an_alarm_that_takes_windows_in_a_row_gets_the_live_loops(timing):
    card = CARD.model_copy(
        update={"windows_in_a_row": 3, "clip": STRIDED.model_copy(update=timing)}
    )
    assert [window.start for window in read_windows(numbered(15), card).windows] == [None]
    for count in (16, 17):
        found = [(w.start, w.clip[0, 0, 0, 0]) for w in read_windows(numbered(count), card).windows]
        assert found == [(0, 1), (0.2, 3), (0.4, 5)]
    streaming = card.model_copy(update={"state": StateFormat(frames=1)})
    found = [(w.start, w.clip[0, 0, 0, 0]) for w in read_windows(numbered(19), streaming).windows]
    assert found == [(0, 1), (0.3, 4), (0.6, 7)]


def test_only_a_long_video_needs_a_rate_for_a_stride():
    assert len(read_windows(numbered(23, None), CARD).windows) == 1
    with pytest.raises(InputError, match="--fps"):
        read_windows(numbered(24, None), CARD)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"seconds": 2, "stride": 2}, "'seconds' or 'stride'"),
        ({"stride": 1.5}, "stride has a wrong value"),
        ({"short_side": 16}, "give 32 or more"),
        ({"scale_to": [40, 16]}, r"give \[32, 32\] or more"),
        ({"short_side": 40, "fit": "stretch"}, "goes with 'fit: crop'"),
        ({"pad": 0}, "goes with 'fit: letterbox'"),
        ({"resize": "cubic"}, "pil-bicubic"),
    ],
)
def test_keys_that_disagree_are_refused(keys, said):
    with pytest.raises(InputError, match=said):
        validate(ClipShape, {"frames": 4, "height": 32, "width": 32} | keys, where="clip")


def test_new_keys_are_stored_only_when_set():
    stored = ClipShape(frames=4, height=32, width=32).model_dump()
    assert list(stored) == ["frames", "height", "width", "seconds", "fit", "resize"]
