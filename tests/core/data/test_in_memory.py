import pickle
from pathlib import Path
from typing import Any

import av
import numpy as np
import pytest
import torch
from PIL import Image

from cabinbench.core.data.clip_sets import with_hashes
from cabinbench.core.data.in_memory import clips_in_memory
from cabinbench.core.errors import InputError
from cabinbench.core.model.description import ModelCard
from cabinbench.core.video.windows import read_windows


def card_of(**clip: object) -> ModelCard:
    shape = {"frames": 4, "height": 8, "width": 8, **clip}
    return ModelCard.model_validate(
        {"name": "m", "labels": ["calm", "fight"], "alarm": "fight", "clip": shape}
    )


CARD = card_of(seconds=1)


def noise(*shape: int) -> Any:
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


@pytest.mark.parametrize(("frames", "windows"), [(1, 1), (4, 1), (17, 1), (43, 8)])
def test_a_video_gives_the_pixels_of_its_lossless_file(
    tmp_path: Path, frames: int, windows: int
) -> None:
    video, file = noise(frames, 18, 30, 3), tmp_path / "a.mkv"
    with av.open(str(file), "w") as container:
        stream: Any = container.add_stream("ffv1", rate=10, options={"level": "1"})
        stream.height, stream.width, stream.pix_fmt = 18, 30, "bgr0"
        for picture in video:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
        container.mux(stream.encode(None))
    (entry,) = clips_in_memory([(video, "fight")], CARD, 10)
    entry.check_timed(CARD.clip)
    ours, theirs = entry.windows(CARD), read_windows(file, CARD)
    pairs = list(zip(ours.windows, theirs.windows, strict=True))
    assert (ours.seconds, len(pairs)) == (theirs.seconds, windows)
    assert all(a.start == b.start and np.array_equal(a.clip, b.clip) for a, b in pairs)


@pytest.mark.parametrize("seconds", [None, 1, 0.7])
def test_as_many_frames_as_the_model_takes_are_the_clip(seconds: float | None) -> None:
    card, clip = card_of(seconds=seconds), noise(4, 8, 8, 3)
    forms = [clip, torch.from_numpy(clip), list(clip), [Image.fromarray(p) for p in clip]]
    for entry in clips_in_memory([(form, 0) for form in forms], card):
        entry.check_timed(card.clip)
        assert np.array_equal(entry.read(card.clip), clip)
        assert entry.windows(card).seconds == seconds


def test_other_lengths_need_a_rate_only_if_the_model_has_seconds() -> None:
    video = noise(8, 8, 8, 3)
    (entry,) = clips_in_memory([(video, 0)], card_of())
    assert np.array_equal(entry.read(CARD.clip.model_copy(update={"seconds": None})), video[1::2])
    with pytest.raises(InputError, match=r"clip-0 has 8 frames.*fps"):
        clips_in_memory([(video, 0)], CARD)


def test_a_dataset_that_never_ends_and_reuses_its_buffer() -> None:
    class Endless(torch.utils.data.Dataset[Any]):
        buffer = torch.zeros(4, 8, 8, 3, dtype=torch.uint8)

        def __len__(self) -> int:
            return 3

        def __getitem__(self, index: int) -> Any:
            return self.buffer.fill_(index % 2), torch.tensor(index % 2), [7, 7, None][index]

    dataset: Any = Endless()
    entries = with_hashes(clips_in_memory(dataset, CARD))
    assert [(e.id, e.label_name, e.group, e.grouped) for e in entries] == [
        ("clip-0", "calm", "7", True),
        ("clip-1", "fight", "7", True),
        ("clip-2", "calm", "clip-2", False),
    ]
    assert entries[0].file_hash == entries[2].file_hash != entries[1].file_hash
    copies = pickle.loads(pickle.dumps(entries))
    assert copies == entries
    assert [copy.read(CARD.clip).max() for copy in copies] == [0, 1, 0]


@pytest.mark.parametrize(
    ("item", "said"),
    [
        ((noise(4, 8, 8, 3) / 255, 0), "float64, not uint8.*multiply by 255"),
        ((torch.zeros(4, 8, 8, 3, requires_grad=True), 0), "float32, not uint8"),
        ((noise(4, 8, 8, 3).astype(int), 0), "int64, not uint8"),
        ((torch.zeros(4, 8, 8, 3, dtype=torch.uint8, device="meta"), 0), r"frames.cpu\(\)"),
        ((noise(3, 4, 8, 8), 0), r"if they are \(3, T, H, W\)"),
        ((noise(4, 3, 8, 8), 0), r"if they are \(T, 3, H, W\)"),
        ((noise(4, 8, 8, 4), 0), "RGBA"),
        ((noise(4, 8, 8), 0), "grey"),
        ((noise(2, 4, 8, 8, 3), 0), "batch"),
        (([noise(8, 8, 3), noise(9, 8, 3)], 0), "differ in size"),
        (([Image.new("HSV", (8, 8))] * 4, 0), "mode is HSV"),
        (([], 0), "is empty"),
        (("a.mp4", 0), "a path"),
        (noise(4, 8, 8, 3), "give a tuple"),
        ((noise(4, 8, 8, 3), "fihgt"), "did you mean 'fight'"),
        ((noise(4, 8, 8, 3), -1), "from 0 to 1"),
        ((noise(4, 8, 8, 3), True), "type bool"),
        ((noise(4, 8, 8, 3), np.array([0, 1])), "one integer"),
    ],
)
def test_nothing_is_guessed(item: object, said: str) -> None:
    with pytest.raises(InputError, match=f"clip-0.*{said}"):
        clips_in_memory([item], CARD)


def test_a_spent_generator_is_refused() -> None:
    with pytest.raises(InputError, match="no clips"):
        clips_in_memory(iter([]), CARD)
