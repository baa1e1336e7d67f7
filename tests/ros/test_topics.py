"""Live topics, against plain rclpy."""

import json
import signal
import subprocess
import threading
import time

import numpy as np
import pytest

from cabinbench import workflows
from cabinbench.core.errors import InputError
from tests import bags, footage
from tests.rtsp_server import wait_until


def collect(peer, kind, topic, *, reliable=True):
    from rclpy.qos import QoSProfile, ReliabilityPolicy

    policy = ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT
    got = []
    peer.create_subscription(kind, topic, got.append, QoSProfile(depth=200, reliability=policy))
    return got


def stamps_of(messages):
    return [m.header.stamp.sec * 10**9 + m.header.stamp.nanosec for m in messages]


def test_replay_reaches_reliable_and_best_effort_subscribers(peer, tmp_path):
    from sensor_msgs.msg import Image

    sure, hasty = (collect(peer, Image, "/cabin/image", reliable=r) for r in (True, False))
    workflows.replay(footage.write_drive(tmp_path / "a.mkv", "cf"), to="ros2:/cabin/image")
    wait_until(lambda: len(sure) == 50, 10)
    assert len(hasty) >= 25
    assert (sure[0].encoding, sure[0].width, sure[0].step) == ("rgb8", 80, 240)
    assert [bytes(image.data) for image in sure] == [p.tobytes() for p in footage.pictures("cf")]
    assert set(np.diff(stamps_of(sure))) == {bags.STEP}
    assert abs(stamps_of(sure)[0] / 1e9 - time.time()) < 60


def test_a_bags_camera_info_goes_with_its_pictures(peer, tmp_path):
    import cv2
    from sensor_msgs.msg import CameraInfo, CompressedImage

    pictures = [picture + np.uint8([40, 0, 0]) for picture in footage.pictures("c")]
    topics = {"/cam/image": map(bags.raw, pictures), "/cam/camera_info": [bags.camera_info(80, 64)]}
    images = collect(peer, CompressedImage, "/cabin/image/compressed")
    infos = collect(peer, CameraInfo, "/cabin/camera_info")
    workflows.replay(bags.write_bag(tmp_path / "drive", topics), to="ros2:/cabin/image/compressed")
    wait_until(lambda: len(images) == 25 and stamps_of(infos[-1:]) == stamps_of(images[-1:]), 10)
    assert (infos[-1].k[2], infos[-1].header.frame_id) == (40, "lens")
    bgr = cv2.imdecode(np.frombuffer(images[3].data, np.uint8), cv2.IMREAD_COLOR)
    assert np.abs(bgr[..., ::-1] - pictures[3].astype(float)).mean() < 2


@pytest.fixture
def camera(peer):
    """A best-effort camera with padded rows and a calibration. It shows `ccffcc` in a loop."""
    from rclpy.qos import qos_profile_sensor_data
    from sensor_msgs.msg import CameraInfo, Image

    images = peer.create_publisher(Image, "/cabin/raw", qos_profile_sensor_data)
    infos = peer.create_publisher(CameraInfo, "/cabin/camera_info", qos_profile_sensor_data)
    pictures, stop = footage.pictures("ccffcc"), threading.Event()

    def film():
        wait_until(lambda: images.get_subscription_count() or stop.is_set())
        began, number = time.monotonic(), 0
        while not stop.wait(began + number / 25 - time.monotonic()):
            fields = bags.raw(pictures[number % 150], "bgr8", padding=8)[1]
            image = Image(**fields | {"data": fields["data"].tobytes(), "is_bigendian": 0})
            image.header.stamp.sec, image.header.stamp.nanosec = divmod(
                1 + number * bags.STEP, 10**9
            )
            images.publish(image)
            infos.publish(CameraInfo(width=80, height=64, distortion_model="fisheye"))
            number += 1

    (thread := threading.Thread(target=film)).start()
    yield "ros2:/cabin/raw"
    stop.set()
    thread.join()


def test_run_watches_a_best_effort_camera_and_publishes(peer, camera, watcher, tmp_path):
    from std_msgs.msg import String

    heard, out = collect(peer, String, "/cabin/events"), tmp_path / "events.jsonl"
    with footage.command(
        "run", watcher, camera, "--publish", "ros2:/cabin/events", into=out
    ) as run:
        wait_until(lambda: any("alarm_end" in message.data for message in heard))
        run.send_signal(signal.SIGINT)
        assert run.wait(20) == 0, out.with_suffix(".err").read_text()
    printed = footage.read_lines(out)
    wait_until(lambda: json.loads(heard[-1].data)["event"] == "stop", 10)
    events = [json.loads(message.data) for message in heard]
    assert events == printed[-len(events) :] and len(footage.only(events, "alarm_start")) == 1
    assert {"calm", "fight"} <= {label for (label,) in footage.only(events, "verdict", "label")}


def test_a_live_camera_is_recorded_with_its_encoding_and_calibration(camera, tmp_path):
    workflows.replay(camera, to=f"{tmp_path}/seen.mcap#/cam/image", seconds=2)
    topics = bags.read_back(tmp_path / "seen.mcap")
    assert topics["/cam/image"][0][1].encoding == "bgr8" and len(topics["/cam/image"]) > 25
    assert topics["/cam/camera_info"][-1][1].distortion_model == "fisheye"


def test_a_topic_that_is_no_camera_is_refused(peer, watcher):
    from std_msgs.msg import String

    peer.create_publisher(String, "/speed", 1)
    with pytest.raises(InputError, match="isn't a camera, but has the type std_msgs/msg/String"):
        footage.watched(watcher, "ros2:/speed", fast=False, seconds=20)


def test_a_topic_that_nobody_publishes_is_a_fault(watcher, tmp_path):
    words = ["run", watcher, "ros2:/nothing", "--seconds", 6]
    with footage.command(*words, stdout=subprocess.PIPE, text=True) as run:
        assert "nothing publishes it" in run.stdout.read() and run.wait() == 3
