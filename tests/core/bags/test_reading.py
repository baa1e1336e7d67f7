"""Bags as videos."""

import json
import os
import shutil
import sqlite3
import tracemalloc
from contextlib import closing
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from mcap.reader import make_reader
from mcap.writer import CompressionType, IndexType, Writer

from cabinbench.core.errors import InputError, UnreadableVideoError
from cabinbench.core.video.playback import play, play_excerpt
from cabinbench.core.video.reader import read_pictures, read_timeline
from cabinbench.core.video.timeline import Excerpt
from tests import bags, footage
from tests.bags import START, STEP, raw, still, write_bag

COLOUR = (200, 90, 40)
FORMS = [
    ("mcap", None),
    ("mcap", "STORAGE"),
    ("mcap", "FILE"),
    ("sqlite3", None),
    ("sqlite3", "FILE"),
    ("sqlite3", "MESSAGE"),
    ("ros1", None),
    ("ros1", "BZ2"),
    ("ros1", "LZ4"),
]


def flat(level):
    return np.full((32, 48, 3), level, np.uint8)


def counting(count=40, first=0):
    """Each picture's first pixel is 5 times its number. The rest is noise, so it won't compress."""
    pictures = np.random.default_rng(0).integers(0, 256, (count, 48, 64, 3), np.uint8)
    pictures[:, 0, 0] = 5 * np.arange(first, first + count)[:, None]
    return [raw(picture) for picture in pictures]


def numbers(frames):
    return [round(frame.picture()[0, 0, 0] / 5) for frame in frames]


def rewritten(source, target, **options):
    """The same messages from the `mcap` library's writer."""
    with source.open("rb") as file, target.open("wb") as out:
        writer, channels = Writer(out, **options), {}
        writer.start("ros2")
        for schema, channel, message in make_reader(file).iter_messages():
            if channel.id not in channels:
                own = writer.register_schema(schema.name, schema.encoding, schema.data)
                channels[channel.id] = writer.register_channel(channel.topic, "cdr", own)
            writer.add_message(channels[channel.id], message.log_time, message.data, 0)
        writer.finish()
    return target


@pytest.mark.parametrize(("form", "compress"), FORMS)
def test_every_kind_of_bag_plays_and_seeks(tmp_path, form, compress):
    others = {"/speed": [(bags.STRING, {"data": "50"})] * 40}
    bag = write_bag(tmp_path / "drive", {"/cabin/image": counting()} | others, form, compress)
    assert numbers(play(bag)) == list(range(40))
    assert read_timeline(bag).seconds == 1.6
    part = list(play_excerpt(bag, Excerpt(Fraction(1), Fraction(6, 5)), fps=None))
    assert numbers(part) == [25, 26, 27, 28, 29]


@pytest.mark.parametrize(
    "options",
    [
        {"use_chunking": False},
        {"chunk_size": 1, "compression": CompressionType.LZ4},
        {"chunk_size": 1, "index_types": IndexType.NONE, "use_statistics": False},
        {"repeat_channels": False, "repeat_schemas": False},
    ],
    ids=str,
)
def test_mcap_needs_no_index_and_no_summary(tmp_path, options):
    bag = write_bag(tmp_path / "drive", {"/a": counting(20), "/b": counting(20, 20)})
    file = rewritten(bag / "drive.mcap", tmp_path / "other.mcap", **options)
    assert numbers(play(Path(f"{file}#/b"))) == list(range(20, 40))


@pytest.mark.parametrize(
    "encoding",
    [
        *("rgb8", "bgr8", "rgba8", "bgra8", "bgr16", "mono8", "mono16", "yuv422", "yuv422_yuy2"),
        *("nv21", "nv12", "bayer_rggb8", "bayer_bggr8", "bayer_gbrg8", "bayer_grbg16"),
    ],
)
def test_every_raw_encoding_gives_the_colours(tmp_path, encoding):
    picture = flat(COLOUR)
    picture[16:, 24:] = COLOUR[::-1]
    messages = [raw(picture, encoding, *form) for form in ((0, False), (6, False), (5, True))]
    expected = picture @ [[0.299], [0.587], [0.114]] if "mono" in encoding else picture
    frames = list(play(write_bag(tmp_path / "drive", {"/cabin": messages})))
    assert len(frames) == 3
    for frame in frames:
        assert frame.picture().shape == (32, 48, 3)
        assert np.abs(frame.picture() - expected.astype(float))[4::20, 4::30].max() <= 2


def test_stills_give_the_colours_whatever_their_format_says(tmp_path):
    picture = flat(COLOUR)
    mosaic = raw(picture, "bayer_rggb8")[1]["data"].reshape(32, 48)
    messages = [
        still(picture),
        still(picture, "png"),
        still(picture, "png", "jpeg"),
        still(picture, form="rgb8; jpeg compressed bgr8"),
        still(picture[..., ::-1].copy(), form="rgb8; jpeg compressed rgb8"),
        still(mosaic, "png", "bayer_rggb8; png compressed "),
    ]
    seen = [
        frame.picture()[9, 9] for frame in play(write_bag(tmp_path / "drive", {"/c": messages}))
    ]
    assert len(seen) == 6 and np.abs(np.array(seen, int) - COLOUR).max() <= 2


@pytest.mark.parametrize("kind", [bags.COMPRESSED, bags.VIDEO, bags.PACKET])
@pytest.mark.parametrize(("codec", "b_frames"), [("h264", 0), ("h264", 2), ("h265", 0)])
def test_video_is_read_from_its_first_key_frame(tmp_path, kind, codec, b_frames):
    messages = list(bags.video([flat(5 * n) for n in range(45)], kind, codec, b_frames))
    bag = write_bag(tmp_path / "drive", {"/cabin": messages[3:]})
    frames = list(play(bag))
    assert numbers(frames) == list(range(10, 45))
    assert [frame.time for frame in frames] == [Fraction(n, 25) for n in range(35)]
    ((_, picture),) = read_pictures(bag, read_timeline(bag), [27])
    assert round(picture[0, 0, 0] / 5) == 37


JITTER = [START + n * STEP + n % 3 * 9_000_000 for n in range(10)]
STEADY = [START + n * STEP for n in range(10)]


@pytest.mark.parametrize(
    ("stamps", "log_times"),
    [
        (STEADY, JITTER),
        ([time - START + 5 for time in STEADY], JITTER),  # since boot
        (STEADY, [START + n for n in range(10)]),  # converted in a moment
        ([0] * 10, STEADY),
        ([time // (5 * STEP) * (5 * STEP) for time in STEADY], STEADY),  # coarse
        ([time + (n > 4) * 10**12 for n, time in enumerate(STEADY)], STEADY),  # set forward
        ([time - (n > 4) * 10**12 for n, time in enumerate(STEADY)],) * 2,  # both set back
    ],
)
def test_frames_are_timed_by_the_clock_that_is_sound(tmp_path, stamps, log_times):
    bag = write_bag(tmp_path / "drive", {"/c": counting(10)}, stamps=stamps, log_times=log_times)
    frames = list(play(bag))
    assert [frame.time for frame in frames] == [Fraction(n, 25) for n in range(10)]
    assert numbers(frames) == list(range(10))


def test_a_gap_stays_a_gap_and_messages_come_in_order(tmp_path):
    times = [START + n * STEP for n in (0, 2, 1, 3, 100, 101)]
    frames = list(play(write_bag(tmp_path / "drive", {"/c": counting(6)}, log_times=times)))
    assert numbers(frames) == [0, 2, 1, 3, 4, 5]
    assert [25 * frame.time for frame in frames] == [0, 1, 2, 3, 100, 101]


def test_a_split_bag_is_read_in_order_without_its_metadata(tmp_path):
    (bag := tmp_path / "drive").mkdir()
    for part in range(12):
        times = [START + (2 * part + n) * STEP for n in range(2)]
        own = write_bag(tmp_path / f"p{part}", {"/c": counting(2, 2 * part)}, log_times=times)
        (own / f"p{part}.mcap").rename(bag / f"drive_{part}.mcap")
    assert numbers(play(bag)) == list(range(24))
    assert numbers(play_excerpt(bag, Excerpt(Fraction(21, 25), None), fps=None)) == [21, 22, 23]
    (bag / "drive_5.mcap").unlink()
    with pytest.raises(UnreadableVideoError, match="lacks a file"):
        read_timeline(bag)


@pytest.mark.parametrize("form", ["mcap", "lz4", "chunks", "sqlite3", "ros1"])
def test_a_bag_that_was_cut_off_is_read_as_far_as_it_goes(tmp_path, form, cli):
    stored = form if form in ("sqlite3", "ros1") else "mcap"
    bag = write_bag(tmp_path / "drive", {"/c": counting()}, stored)
    file = bag if form == "ros1" else next(bag.glob("drive.*"))
    if form in ("lz4", "chunks"):
        options = {"compression": CompressionType.LZ4} if form == "lz4" else {"chunk_size": 30_000}
        file = rewritten(file, tmp_path / "other.mcap", **options)
    assert not cli("inspect", file).err
    os.truncate(file, file.stat().st_size * 3 // 4)
    done = cli("inspect", file, "--json")
    facts = json.loads(done.out)
    assert done.status == 0 and facts["cut_off"] and "was cut off" in done.err
    assert 20 <= facts["frames"] <= 30
    assert numbers(play(file)) == list(range(facts["frames"]))


def test_what_a_crash_left_in_sqlites_log_is_read(tmp_path):
    bag = write_bag(tmp_path / "drive", {"/c": counting(5)}, "sqlite3")
    with closing(sqlite3.connect(bag / "drive.db3")) as database:
        database.execute("PRAGMA journal_mode = WAL")
        with database:
            database.execute(
                "INSERT INTO messages (topic_id, timestamp, data) "
                f"SELECT topic_id, timestamp + {5 * STEP}, data FROM messages"
            )
        crashed = shutil.copytree(bag, tmp_path / "crashed")
    assert numbers(play(crashed)) == [0, 1, 2, 3, 4] * 2


def test_damage_in_a_whole_bag_is_refused(tmp_path):
    bag = write_bag(tmp_path / "drive", {"/c": counting()})
    file = rewritten(bag / "drive.mcap", tmp_path / "a.mcap", compression=CompressionType.NONE)
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)
    with pytest.raises(UnreadableVideoError, match="fails its checksum"):
        read_timeline(file)


@pytest.mark.parametrize(
    ("message", "change", "reason"),
    [
        (still(flat(9)), {"data": still(flat(9))[1]["data"][:-9]}, "JPEG picture is incomplete"),
        (raw(flat(9)), {"height": 33}, "aren't 48 x 33 in rgb8"),
        (raw(flat(9)), {"encoding": "32FC1"}, "'32FC1', isn't one that can be read"),
    ],
)
def test_a_message_that_holds_no_picture_is_refused(tmp_path, message, change, reason):
    bad = message[0], message[1] | change
    with pytest.raises(UnreadableVideoError, match=f"after 1 frames, .*{reason}"):
        read_timeline(write_bag(tmp_path / "drive", {"/c": [message, bad, message]}))


@pytest.mark.parametrize("form", ["mcap", "sqlite3", "ros1"])
def test_any_damage_gives_frames_or_one_line(tmp_path, form):
    bag = write_bag(tmp_path / "drive", {"/c": [raw(flat(n)[:2, :2]) for n in range(6)]}, form)
    whole = (bag if form == "ros1" else next(bag.glob("drive.*"))).read_bytes()
    rng, outcomes = np.random.default_rng(0), set()
    places = np.flatnonzero(np.frombuffer(whole, np.uint8) != (32 if form == "ros1" else -1))
    for number in range(60):
        content = np.frombuffer(whole, np.uint8).copy()
        content[rng.choice(places[20:], 4)] = rng.integers(0, 256, 4)
        (file := tmp_path / f"{number}.bag").write_bytes(
            content[: rng.choice([None, *places[-1500::500]])]
        )
        try:
            outcomes.add(len([frame.picture() for frame in play(file)]) > 0)
        except InputError:
            outcomes.add(False)
    assert outcomes == {True, False}


def test_topics_are_listed_and_named(tmp_path, cli):
    depth = (bags.IMAGE, raw(flat(1), "mono16")[1] | {"encoding": "16UC1"})
    topics = {"/road": counting(3), "/cabin/image": counting(4, 10), "/depth": [depth]}
    bag = write_bag(tmp_path / "drive", topics)
    with pytest.raises(InputError, match="3 camera topics: /cabin/image, /depth, /road; name one"):
        read_timeline(bag)
    with pytest.raises(InputError, match="no camera topic /rear; it has /cabin/image"):
        read_timeline(Path(f"{bag}#/rear"))
    for address in ("#/cabin/image", "/#/cabin/image", "#cabin/image", "/drive.mcap#0"):
        assert numbers(play(Path(f"{bag}{address}"))) == [10, 11, 12, 13]
    lines = cli("inspect", bag).out.splitlines()
    assert len(lines) == 3 and lines[2] == f"{bag}#/road: 3 frames, 64x48, 0.120 s, rgb8"
    del topics["/road"]
    assert numbers(play(write_bag(tmp_path / "one", topics))) == [10, 11, 12, 13]


def test_commands_take_a_bag_where_they_take_a_video(tmp_path, watcher, drive, cli):
    cameras = {"/cabin": footage.pictures("ccffcc"), "/road": footage.pictures("cc")}
    write_bag(tmp_path / "drive", {topic: map(raw, own) for topic, own in cameras.items()})
    cabin = f"{tmp_path}/drive#/cabin"
    verdicts = [
        footage.only(footage.watched(watcher, video)[0], "verdict", "time", "logits")
        for video in (cabin, drive)
    ]
    assert verdicts[0] == verdicts[1] and len(verdicts[0]) > 10
    assert ": fight" in cli("predict", watcher, cabin).out
    rows = (
        "path,label,start,end\ndrive#/cabin,fight,2,4\ndrive#/cabin,calm,0,2\ndrive#/road,calm,0,2"
    )
    (tmp_path / "clips.csv").write_text(rows)
    cli("evaluate", watcher, tmp_path / "clips.csv", "--suite", "clean", "--out", tmp_path / "run")
    records = footage.read_lines(tmp_path / "run/clips.jsonl")
    ids = ["drive#/cabin@0-2", "drive#/cabin@2-4", "drive#/road@0-2"]
    assert sorted(r["id"] for r in records if r["status"] == "correct") == ids


def test_memory_is_flat_in_a_bags_length(tmp_path):
    def peak(count):
        bag = write_bag(tmp_path / f"d{count}", {"/c": counting(50) * count})
        file = rewritten(bag / f"d{count}.mcap", tmp_path / f"{count}.mcap", chunk_size=1)
        tracemalloc.start()
        try:
            assert sum(1 for _ in play(file)) == 50 * count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)
    assert peak(12) - peak(2) < 100_000  # of 4,600,000 more bytes
