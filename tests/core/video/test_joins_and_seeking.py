from fractions import Fraction

import av
import numpy as np
import pytest

from cabinbench import workflows
from cabinbench.core.errors import UnreadableVideoError
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.video import decoding
from cabinbench.core.video.clips import read_clip
from cabinbench.core.video.containers import open_video
from cabinbench.core.video.playback import play, play_excerpt
from cabinbench.core.video.reader import read_pictures, read_timeline
from cabinbench.core.video.timeline import Excerpt
from tests.core.video.recordings import RATE, join, number_in, read_both_ways, record

WRAP = 2**33 * RATE // 90_000
SHAPE = ClipShape(frames=2, seconds=1.0, height=16, width=80, fit="stretch")


def steady(count):
    return list(range(count)), list(range(count + 1))


def joined(folder, suffix, counts, starts, **more):
    parts, first = [], 0
    for count, start in zip(counts, starts, strict=True):
        numbers, ticks = range(first, first + count), range(start, start + count)
        parts.append(record(folder / f"{first}.{suffix}", numbers, ticks, **more))
        first += count
    return join(folder / f"joined.{suffix}", *parts)


@pytest.mark.parametrize("suffix", ["ts", "m2ts", "mpg"])
def test_joined_recordings_follow_one_another(tmp_path, suffix):
    rng = np.random.default_rng(0)
    for _ in range(8):
        counts = rng.integers(4, 45, 3).tolist()
        starts = rng.choice([10, 10, 10, 400, 36_000, 800_000], 3).tolist()
        path = joined(tmp_path, suffix, counts, starts)
        assert read_both_ways(path) == steady(sum(counts)), (counts, starts)


@pytest.mark.parametrize("suffix", ["ts", "mpg"])
def test_the_clock_may_wrap(tmp_path, suffix):
    path = record(tmp_path / f"v.{suffix}", range(60), range(WRAP - 30, WRAP + 30))
    assert read_both_ways(path) == steady(60)


def test_a_recording_cut_in_its_last_frame_may_be_followed_by_another(tmp_path):
    first = record(tmp_path / "a.ts", range(15), size=(640, 480), qp="0", bf="0")
    first.write_bytes(first.read_bytes()[:-100])
    path = join(tmp_path / "v.ts", first, record(tmp_path / "b.ts", range(15, 30)))
    numbers, edges = read_both_ways(path)
    assert (numbers[-15:], edges) == (list(range(15, 30)), list(range(len(numbers) + 1)))
    assert numbers[:14] == list(range(14))


def test_each_recording_keeps_its_own_shape(tmp_path):
    wide = record(tmp_path / "a.ts", range(20), size=(40, 16), pixel=Fraction(4))
    path = join(tmp_path / "v.ts", wide, record(tmp_path / "b.ts", range(20, 40)))
    assert read_both_ways(path) == steady(40)
    assert [frame.aspect for frame in play(path)] == [10] * 20 + [5] * 20
    cropped = SHAPE.model_copy(update={"fit": "crop"})
    clip = read_clip(path, cropped, excerpt=Excerpt(Fraction(2), Fraction(3)))
    assert [number_in(picture) for picture in clip] == [22, 27]


@pytest.mark.parametrize(
    ("suffix", "gap", "kept"),
    [("ts", 80, 80), ("ts", 600, 0), ("mp4", 600, 600), ("mkv", 600, 600)],
)
def test_a_gap_stays_unless_it_is_long_and_may_be_a_join(tmp_path, suffix, gap, kept):
    ticks = [*range(13), *range(13 + gap, 30 + gap)]
    _, edges = read_both_ways(record(tmp_path / f"v.{suffix}", range(30), ticks))
    assert edges[:30] == [*range(13), *range(13 + kept, 30 + kept)]


def test_a_time_lapse_is_no_row_of_joins(tmp_path):
    ticks = range(0, 3000, 300)
    assert read_both_ways(record(tmp_path / "v.ts", range(10), ticks))[1][:10] == list(ticks)


def test_other_joined_files_are_read_whole_or_refused(tmp_path):
    assert read_both_ways(joined(tmp_path, "mkv", [25, 25], [0, 0])) == steady(50)
    with pytest.raises(UnreadableVideoError, match="several files end to end"):
        read_timeline(join(tmp_path / "v.mkv", tmp_path / "0.mkv", record(tmp_path / "b.mp4", [1])))


@pytest.mark.parametrize(
    ("suffix", "how"),
    [
        ("mp4", {}),
        ("mp4", {"mux": {"movflags": "faststart"}}),
        ("mp4", {"mux": {"movflags": "frag_keyframe+empty_moov+default_base_moof"}}),
        ("flv", {}),
        ("wmv", {"codec": "wmv2", "bf": "0"}),
    ],
)
def test_a_second_file_after_the_first_is_not_left_out(tmp_path, suffix, how):
    path = joined(tmp_path, suffix, [25, 30], [0, 0], **how)
    for read in (read_timeline, lambda path: list(play(path))):
        with pytest.raises(UnreadableVideoError, match="several files end to end"):
            read(path)
    padded = tmp_path / f"0.{suffix}"
    padded.write_bytes(padded.read_bytes() + bytes(100_000))
    assert read_timeline(padded).frames == 25


def test_a_decoders_bare_failure_is_not_called_a_lack_of_permission(tmp_path):
    path = record(tmp_path / "v.mkv", range(2))
    with pytest.raises(UnreadableVideoError, match="damaged, or is several"), open_video(path):
        av.error.err_check(-1)  # as Theora's does at the join of two .ogv files


@pytest.mark.parametrize("other", [{"codec": "mpeg2video"}, {"mux": {"mpegts_start_pid": "999"}}])
def test_a_recording_that_cannot_be_followed_is_not_left_out(tmp_path, other):
    # Long enough on both sides that FFmpeg's look at the start and the end misses the middle.
    usual = record(tmp_path / "a.ts", range(80), mux={"muxrate": "8000000"})
    path = join(tmp_path / "v.ts", usual, record(tmp_path / "b.ts", range(20), **other), usual)
    for read in (read_timeline, lambda path: list(play(path))):
        with pytest.raises(UnreadableVideoError):
            read(path)


def test_data_lost_within_a_recording_is_refused(tmp_path):
    path = record(tmp_path / "v.ts", range(60))
    with av.open(path) as container:
        packets = list(container.demux())
    content = path.read_bytes()
    path.write_bytes(content[: packets[28].pos] + content[packets[29].pos :])
    with pytest.raises(UnreadableVideoError, match="damaged"):
        read_timeline(path)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi"])
def test_a_file_cut_between_two_frames_near_its_end_is_refused(tmp_path, suffix):
    mux = {"movflags": "faststart"} if suffix == "mp4" else None
    path = record(tmp_path / f"v.{suffix}", range(300), mux=mux, bf="0")
    with av.open(path) as container:
        position = [packet.pos for packet in container.demux()][298]
    path.write_bytes(path.read_bytes()[: position - 8 * (suffix == "avi")])
    for read in (read_timeline, lambda path: list(play(path))):
        with pytest.raises(UnreadableVideoError, match="cut off"):
            read(path)


def test_a_file_that_lost_only_its_index_is_whole(tmp_path):
    for suffix in ("mkv", "avi"):
        path = record(tmp_path / f"v.{suffix}", range(40), bf="0")
        path.write_bytes(path.read_bytes()[:-10])
        assert read_both_ways(path) == steady(40)


def test_joined_recordings_are_replayed_in_order(tmp_path):
    workflows.replay(joined(tmp_path, "ts", [16, 16], [0, 0]), to=tmp_path / "out.mp4")
    assert read_both_ways(tmp_path / "out.mp4") == steady(32)


@pytest.fixture
def decoded(monkeypatch):
    """Grows by one for each frame that is decoded."""
    count, real = [], decoding.DecodedFrame
    monkeypatch.setattr(decoding, "DecodedFrame", lambda *parts: count.append(1) or real(*parts))
    return count


LONG = {
    **{
        suffix: lambda folder, suffix=suffix: record(folder / f"v.{suffix}", range(1000))
        for suffix in ("ts", "mp4", "mkv", "avi", "h264", "flv")
    },
    "mjpeg": lambda folder: record(folder / "v.mjpeg", range(1000), codec="mjpeg"),
    "open": lambda folder: record(folder / "v.ts", range(1000), x264opts="open-gop=1:b-adapt=0"),
    "joined": lambda folder: joined(folder, "ts", [333, 333, 334], [0, 0, 0]),
    "wrapped": lambda folder: joined(folder, "ts", [1000], [WRAP - 400]),
}


@pytest.mark.parametrize("kind", LONG)
def test_an_excerpt_costs_the_same_wherever_it_is(tmp_path, decoded, kind):
    path = LONG[kind](tmp_path)
    assert read_timeline(path).frames == len(decoded) == 1000
    for second in range(3, 100, 6):
        decoded.clear()
        excerpt, first = Excerpt(Fraction(second), Fraction(second + 1)), second * RATE
        clip = read_clip(path, SHAPE, fps=RATE, excerpt=excerpt)
        assert [number_in(picture) for picture in clip] == [first + 2, first + 7]
        played = [
            (f.time * RATE, number_in(f.picture())) for f in play_excerpt(path, excerpt, fps=RATE)
        ]
        assert played == [(n, first + n) for n in range(RATE)]
        assert len(decoded) < 200, second


def test_frames_that_share_a_block_of_an_mpg_file_are_sought_too(tmp_path, decoded):
    path = joined(tmp_path, "mpg", [500, 500], [0, 0])
    timeline = read_timeline(path)
    for index in range(30, 1000, 60):
        decoded.clear()
        assert [number_in(p) for _, p in read_pictures(path, timeline, {index})] == [index]
        assert len(decoded) < 100


def test_files_that_take_turns_are_each_decoded_once(tmp_path, decoded):
    paths = [record(tmp_path / f"{n}.ts", range(20)) for n in range(12)]
    for _ in range(2):
        decoded.clear()
        assert [read_timeline(path).frames for path in paths] == [20] * 12
    assert not decoded
    record(paths[1], range(30))
    assert read_timeline(paths[1]).frames == 30


def test_a_key_frame_that_leans_on_earlier_settings_is_not_sought(tmp_path):
    """The second recording gives its size only once, so a seek would use the first one's."""
    first, bare = record(tmp_path / "a.h264", range(30)), tmp_path / "b.h264"
    record(bare, range(30, 130), size=(160, 16))
    units = bare.read_bytes().split(b"\0\0\1")
    kept = [u for n, u in enumerate(units) if n < 3 or u[0] & 31 not in (7, 8)]
    bare.write_bytes(b"\0\0\1".join(kept))
    path = join(tmp_path / "v.h264", first, bare)
    found = read_pictures(path, read_timeline(path), {115, 129})
    assert [(number_in(picture), picture.shape[1]) for _, picture in found] == [
        (115, 160),
        (129, 160),
    ]
