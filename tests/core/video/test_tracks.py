from fractions import Fraction

import av
import numpy as np
import pytest

from cabinbench.core.errors import InputError, UnreadableVideoError
from cabinbench.core.hashes import hash_path
from cabinbench.core.tracks import split_track, video_exists, with_track
from cabinbench.core.video.playback import check_playable, play
from cabinbench.core.video.reader import read_pictures, read_timeline
from cabinbench.runtime.replay.passthrough import can_pass_through
from tests.core.video.recordings import has_timestamps

ROAD, CABIN = (64, 40, 10, "libx264", "road"), (32, 200, 10, "libx264", "cabin\x1b[2J")
COVER = (128, 120, 1, "mjpeg", "cover")


def write_tracks(path, *tracks):
    """Each track is its side, its grey level, its count of frames, its codec and its title."""
    with av.open(str(path), "w") as container:
        streams = [container.add_stream(track[3], rate=10) for track in tracks]
        for stream, (side, _, _, codec, title) in zip(streams, tracks, strict=True):
            stream.width = stream.height = side
            stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
            stream.metadata["title"] = title
        for stream, (side, level, count, _, _) in zip(streams, tracks, strict=True):
            for index in range(count):
                frame = av.VideoFrame.from_ndarray(np.full((side, side, 3), level, np.uint8))
                frame.pts, frame.time_base = index, Fraction(1, 10)
                container.mux(stream.encode(frame))
            container.mux(stream.encode(None))
    return path


def levels(path):
    """Of the first frame, read as a file and played as a stream."""
    ((_, picture),) = read_pictures(path, read_timeline(path), {0})
    return [picture.mean(), next(play(path)).picture().mean()]


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "avi"])
def test_one_of_several_tracks_must_be_named(tmp_path, suffix):
    file = write_tracks(tmp_path / f"v.{suffix}", ROAD, CABIN)
    for read in (read_timeline, has_timestamps, can_pass_through, lambda p: check_playable(p, 1)):
        with pytest.raises(InputError, match=r"#0 \(64 x 64, h264.*#1 \(32 x 32.*--track N") as e:
            read(file)
        assert not isinstance(e.value, UnreadableVideoError)
        assert str(e.value).isprintable()
        assert suffix != "mkv" or "'road'" in str(e.value)
    assert levels(with_track(file, 0)) == pytest.approx([40, 40], abs=2)
    assert levels(with_track(file, 1)) == pytest.approx([200, 200], abs=2)
    assert can_pass_through(with_track(file, 1)) == (suffix != "avi")
    assert hash_path(with_track(file, 1)) == hash_path(file)
    with pytest.raises(InputError, match="has no video track 2"):
        has_timestamps(with_track(file, 2))


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_a_thumbnail_is_no_track(tmp_path, suffix):
    file = write_tracks(tmp_path / f"a.{suffix}", COVER, CABIN)
    assert levels(file) == levels(with_track(file, 0)) == pytest.approx([200, 200], abs=2)
    file = write_tracks(tmp_path / f"b.{suffix}", ROAD, COVER, CABIN)
    assert levels(with_track(file, 1)) == pytest.approx([200, 200], abs=2)


def test_a_real_name_wins_over_a_track(tmp_path):
    file, named = tmp_path / "v.mp4", tmp_path / "v.mp4#1"
    file.touch()
    assert split_track(named) == (file, 1)
    assert with_track(file, 1) == with_track(named, 0) == named
    assert with_track(tmp_path, 1) == tmp_path
    assert video_exists(named)
    assert not video_exists(tmp_path / "other.mp4#1")
    named.touch()
    assert split_track(named) == (named, None)
    assert split_track(with_track(named, 0)) == (named, 0)
    assert split_track(with_track(file, 1)) == (file, 1)
