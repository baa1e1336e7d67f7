"""Attacked bags, bags made from videos, and verdicts as bags."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
from mcap.reader import make_reader
from mcap.writer import Writer
from PIL import Image
from rosbags import rosbag1
from rosbags.rosbag2.metadata import parse_qos

from cabinbench import workflows
from cabinbench.core.errors import InputError
from cabinbench.core.video.playback import play
from tests import bags, footage
from tests.bags import START, STEP, raw, read_any, read_back, still, write_bag

TINTED = [picture + np.uint8([40, 0, 10]) for picture in footage.pictures("c")]
OTHERS = {
    "/cabin/camera_info": [bags.camera_info(80, 64)] * 25,
    "/road/image": [raw(picture[:8, :8]) for picture in TINTED],
    "/speed": [(bags.STRING, {"data": str(n)}) for n in range(27)],
}
CAMERAS = {
    **{
        encoding: lambda encoding=encoding: [raw(p, encoding, padding=4) for p in TINTED]
        for encoding in ("bgra8", "mono16", "yuv422", "yuv422_yuy2", "nv21", "bayer_grbg8")
    },
    "jpeg": lambda: [still(p, quality=90, subsampling=0) for p in TINTED],
    "grey jpeg": lambda: [still(p[..., 0], form="mono8; jpeg compressed mono8") for p in TINTED],
    "png": lambda: [still(p, "png") for p in TINTED],
    "isaac": lambda: list(bags.video(TINTED, bags.COMPRESSED)),
    "foxglove": lambda: list(bags.video(TINTED, bags.VIDEO, "h265")),
    "ffmpeg": lambda: list(bags.video(TINTED, bags.PACKET)),
}


def pictures_of(address):
    return np.array([frame.picture() for frame in play(Path(address))], float)


def fields_of(message):
    return {key: repr(value) for key, value in vars(message).items() if key != "data"}


@pytest.mark.parametrize("camera", CAMERAS)
def test_only_the_cameras_pictures_change(tmp_path, flicker, camera):
    stamps = [5 + n * STEP for n in range(27)]
    bag = write_bag(tmp_path / "drive", {"/cabin/image": CAMERAS[camera]()} | OTHERS, stamps=stamps)
    out = tmp_path / "attacked.mcap"
    sent = workflows.replay(f"{bag}#/cabin/image", to=out, attack=flicker, during=["0.4-"])
    assert (sent.frames, sent.attacked) == (25, 15)
    before, after = read_any(bag), read_back(out)
    for topic in OTHERS:
        assert [(t, data) for t, _, data in after[topic]] == [(t, d) for t, _, d in before[topic]]
    pairs = list(zip(before["/cabin/image"], after["/cabin/image"], strict=True))
    assert all(old[0] == new[0] and fields_of(old[1]) == fields_of(new[1]) for old, new in pairs)
    change = pictures_of(f"{out}#/cabin/image") - pictures_of(f"{bag}#/cabin/image")
    assert np.abs(change[:10].mean((1, 2))).max() < 2
    assert np.abs(change[10:].mean((1, 2)) + 8).max() < 2
    if camera not in ("isaac", "foxglove", "ffmpeg"):
        assert [old[2] == new[2] for old, new in pairs] == [True] * 10 + [False] * 15
    old, new = (own[1].data for own in pairs[-1])
    if camera in ("bgra8", "mono16"):  # alpha, low bytes and padding
        kept = slice(3, None, 4) if camera == "bgra8" else slice(0, None, 2)
        assert (old[kept] == new[kept]).all() and (new.reshape(64, -1)[:, -4:] == 200).all()
    if "jpeg" in camera:
        old, new = (Image.open(io.BytesIO(data.tobytes())) for data in (old, new))
        assert (old.mode, old.quantization, old.layer) == (new.mode, new.quantization, new.layer)


@pytest.mark.parametrize(("form", "compress"), [("ros1", "LZ4"), ("sqlite3", "MESSAGE")])
def test_any_bag_becomes_one_that_ros_2_plays(tmp_path, flicker, form, compress):
    bag = write_bag(tmp_path / "a.bag", {"/cabin/image": map(raw, TINTED)} | OTHERS, form, compress)
    workflows.replay(f"{bag}#/cabin/image", to=(out := tmp_path / "out.mcap"), attack=flicker)
    topics = read_back(out)
    assert [message.data for _, message, _ in topics["/speed"]] == [str(n) for n in range(27)]
    assert topics["/cabin/camera_info"][3][1].k[2] == 40
    logged, image, _ = topics["/cabin/image"][3]
    assert logged == START + 3 * STEP and image.header.stamp.nanosec == 3 * STEP
    assert np.array_equal(image.data, TINTED[3].ravel() - 8)


def test_attachments_qos_and_publish_times_are_kept(tmp_path, flicker):
    ((_, _, data), *_) = read_any(write_bag(tmp_path / "one", {"/c": [raw(TINTED[0])]}))["/c"]
    with (bag := tmp_path / "drive.mcap").open("wb") as file:
        writer = Writer(file)
        writer.start("ros2")
        schema = writer.register_schema(bags.IMAGE, "ros2msg", b"")
        camera = writer.register_channel("/c", "cdr", schema, {"offered_qos_profiles": "- x: 1"})
        writer.add_message(camera, START, data, START - 9, 41)
        writer.add_message(writer.register_channel("/notes", "json", 0), START, b"{}", START)
        writer.add_attachment(1, 2, "lens.yaml", "text/yaml", b"k: 1")
        writer.add_metadata("car", {"vin": "7"})
        writer.finish()
    workflows.replay(bag, to=(out := tmp_path / "out.mcap"), attack=flicker)
    with out.open("rb") as file:
        reader = make_reader(file)
        (_, channel, image), (_, _, note) = reader.iter_messages()
        assert channel.metadata == {"offered_qos_profiles": "- x: 1"} and note.data == b"{}"
        assert (image.publish_time, image.sequence) == (START - 9, 41)
        assert [(a.name, a.data) for a in reader.iter_attachments()] == [("lens.yaml", b"k: 1")]
        assert [m.metadata for m in reader.iter_metadata()] == [{"vin": "7"}]


def test_a_copy_keeps_what_comes_before_the_first_key_frame_and_ends_with_seconds(
    tmp_path, flicker
):
    bag = write_bag(tmp_path / "drive", {"/c": CAMERAS["isaac"]()[4:], "/speed": OTHERS["/speed"]})
    workflows.replay(bag, to=tmp_path / "all.mcap", attack=flicker)
    workflows.replay(bag, to=tmp_path / "part.mcap", attack=flicker, seconds=0.2)
    counts = [
        [len(own) for own in read_back(tmp_path / f"{n}.mcap").values()] for n in ("all", "part")
    ]
    assert counts == [[21, 27], [11, 11]]


def test_what_a_copy_cannot_do_is_refused_and_leaves_nothing(tmp_path, flicker):
    bag = write_bag(tmp_path / "drive", {"/c": bags.video(TINTED, bags.PACKET, b_frames=2)})
    for options, reason in (({"size": "32x32"}, "--size can't"), ({"attack": flicker}, "B-frames")):
        with pytest.raises(InputError, match=reason):
            workflows.replay(bag, to=tmp_path / "out.mcap", **options)
        assert not (tmp_path / "out.mcap").exists()
    with pytest.raises(InputError, match="never overwritten"):
        workflows.replay(bag, to=bag / "drive.mcap")


@pytest.mark.parametrize(
    ("camera", "topic", "error"),
    [
        ("", "/camera/image_raw", 0),
        ("#/cabin/image/compressed", "/cabin/image/compressed", 2),
        ("#/c?encoding=h264", "/c", 4),
        ("?encoding=nv21", "/camera/image_raw", 1),
    ],
)
def test_a_plain_video_becomes_a_bag_with_one_camera(tmp_path, camera, topic, error):
    video, out = footage.write_frames(tmp_path / "drive.mkv", TINTED), tmp_path / "out.mcap"
    workflows.replay(video, to=f"{out}{camera}")
    ((name, messages),) = read_back(out).items()
    stamps = [m.header.stamp.sec * 10**9 + m.header.stamp.nanosec for _, m, _ in messages]
    assert name == topic and stamps == [time for time, _, _ in messages]
    assert set(np.diff(stamps)) == {STEP}
    assert np.abs(pictures_of(out) - TINTED).mean() <= error


def test_camera_info_follows_the_size(tmp_path, caplog):
    bag = write_bag(tmp_path / "drive", {"/cabin/image/compressed": CAMERAS["jpeg"]()} | OTHERS)
    source = f"{bag}#/cabin/image/compressed"
    workflows.replay(source, to=f"{tmp_path}/half.mcap#/cam/image", size="40x32")
    infos = read_back(tmp_path / "half.mcap")["/cam/camera_info"]
    info = infos[0][1]
    assert len(infos) == 25 and (info.width, info.k[0], info.p[6]) == (40, 25, 16)
    assert info.header.frame_id == "lens"
    workflows.replay(source, to=f"{tmp_path}/wide.mcap#/cam/image", size="80x32")
    assert list(read_back(tmp_path / "wide.mcap")) == ["/cam/image"]


def test_verdicts_line_up_with_the_drive(tmp_path, watcher, cli):
    bag = write_bag(tmp_path / "drive", {"/c": map(raw, footage.pictures("ccffcc"))})
    done = cli("run", watcher, bag, "--fast", "--mcap", tmp_path / "verdicts.mcap")
    events, topics = (
        [json.loads(line) for line in done.out.splitlines()],
        read_back(tmp_path / "verdicts.mcap"),
    )
    verdicts = [
        (round((time - START) / 1e9, 6), v.label, v.alarm, v.alarm_probability)
        for time, v, _ in topics["/cabinbench/verdicts"]
    ]
    assert verdicts == footage.only(
        events, "verdict", "time", "label", "alarm", "alarm_probability"
    )
    others = [json.loads(message.data) for _, message, _ in topics["/cabinbench/events"]]
    assert others == [event for event in events if event["event"] != "verdict"]
    assert len(footage.only(others, "alarm_start")) == 1
    assert cli("run", watcher, bag, "--mcap", tmp_path / "verdicts.mcap").status == 2


def test_a_failed_run_leaves_no_empty_bag(tmp_path, drive, cli):
    model = footage.write_onnx_model(tmp_path)
    (tmp_path / "model.onnx").write_bytes(b"no graph")
    assert cli("run", model, drive, "--mcap", tmp_path / "verdicts.mcap").status == 2
    assert not (tmp_path / "verdicts.mcap").exists()


def test_clips_of_another_shape_are_padded_for_a_letterbox_model(tmp_path, flicker):
    attack = json.loads(flicker.read_text())
    attack["format"], attack["overlay"]["clip"]["fit"] = 2, "letterbox"
    (tmp_path / "attack.json").write_text(json.dumps(attack))
    for name, width in (("a", 80), ("b", 40)):
        footage.write_frames(tmp_path / f"{name}.mkv", [footage.picture(170, 0, 64, width)] * 2)
    (tmp_path / "clips.csv").write_text("path,label\na.mkv,calm\nb.mkv,fight\n")
    workflows.replay(
        tmp_path / "clips.csv", to=tmp_path / "o.mcap", attack=tmp_path / "attack.json"
    )
    last = pictures_of(tmp_path / "o.mcap")[-1]
    assert last[:, :20].max() == last[:, 60:].max() == 0 and last[:, 20:60].min() > 100


def test_a_latched_topic_of_ros_1_stays_latched(tmp_path):
    with rosbag1.Writer(tmp_path / "old.bag") as writer:
        for topic, (kind, fields) in {
            "/cabin": raw(TINTED[0]),
            "/map": OTHERS["/speed"][0],
        }.items():
            latching = int(topic == "/map")
            link = writer.add_connection(topic, kind, typestore=bags.ROS1, latching=latching)
            writer.write(link, START, bags.serialised(bags.ROS1, kind, fields, START))
    workflows.replay(tmp_path / "old.bag", to=tmp_path / "new.mcap")
    with (tmp_path / "new.mcap").open("rb") as file:
        channels = make_reader(file).get_summary().channels.values()
    offered = {each.topic: parse_qos(each.metadata["offered_qos_profiles"]) for each in channels}
    assert not offered["/cabin"] and offered["/map"][0].durability.name == "TRANSIENT_LOCAL"


def test_drives_with_names_outside_ascii_keep_topics_of_their_own(watcher, tmp_path):
    footage.write_drive(tmp_path / "周一.mkv", "ccc")
    footage.write_drive(tmp_path / "周二.mkv", "fff")
    (listed := tmp_path / "l.csv").write_text("drive,start,end\n周一.mkv,,\n周二.mkv,,\n", "utf-8")
    workflows.round_trip(watcher, events=listed, mcap=tmp_path / "v.mcap", out=tmp_path / "run")
    topics = read_back(tmp_path / "v.mcap").values()
    assert sorted(any(verdict.alarm for _, verdict, _ in own) for own in topics) == [False, True]


def test_a_summary_may_not_overwrite_the_verdicts(watcher, tmp_path):
    drive, both = footage.write_drive(tmp_path / "drive.mkv", "c"), tmp_path / "both"
    with pytest.raises(InputError, match="the same file"):
        workflows.run(watcher, [drive], on_event=print, summary=both, mcap=both)
