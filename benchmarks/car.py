"""Bags and live ROS 2: agreement with the offline round trip, pacing, and the cost of reading.

scripts/with-ros -m benchmarks.car agree MODEL.yaml DETECTOR.onnx CLIPS.csv
scripts/with-ros -m benchmarks.car pace --seconds 300
python -m benchmarks.car read --seconds 60
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import deque
from itertools import product
from pathlib import Path
from statistics import median

import cv2
import numpy as np
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory
from rosbags.highlevel import AnyReader

from cabinbench import workflows
from cabinbench.core.model.description import load_description
from cabinbench.core.specs import parse_size
from cabinbench.core.video.encoding import write_h264
from cabinbench.core.video.playback import play
from tests import bags
from tests.ros.isolation import require_isolation
from tests.ros.test_round_trip import example_node

RATE = 30


def scene(seconds, size=(1280, 720)):
    """A textured picture that pans, with a little of a sensor's noise."""
    rng = np.random.default_rng(0)
    layers = (rng.uniform(0, 85, (9 * n, 16 * n, 3)).astype(np.float32) for n in (1, 4, 16))
    wide = sum(cv2.resize(layer, size, interpolation=cv2.INTER_LINEAR) for layer in layers)
    noisy = [
        np.clip(wide + rng.normal(0, 2, wide.shape), 0, 255).astype(np.uint8) for _ in range(4)
    ]
    return (np.roll(noisy[n % 4], 3 * n, axis=1) for n in range(round(seconds * RATE)))


def agree(options, folder):
    """The example node behind ROS, against our own loop in memory."""
    require_isolation()
    card = load_description(options.model)
    data = {"split": options.split, "attacks": options.attack}
    offline = workflows.round_trip(
        options.model, options.clips, out=folder / "a", h264=False, **data
    )
    with example_node(options.onnx, "--window", card.clip.seconds):
        live = workflows.round_trip(
            None,
            options.clips,
            out=folder / "b",
            to="ros2:/cabin/image",
            alarms="ros2:/cabin/alarms",
            alarm=next(iter(card.alarms)),
            window=card.clip.seconds,
            window_frames=card.clip.frames,
            fit=card.clip.fit,
            wait=60,
            **data,
        )
    for name, results in (("offline", offline), ("ROS node", live)):
        for score, played in zip(results.scores, results.conditions, strict=True):
            missed = (
                score.missed_alarms and f"{score.missed_alarms.count} of {score.missed_alarms.of}"
            )
            print(f"{name}, {score.name}: missed {missed}, {score.false_alarms} false alarms")
            print("   ", *played.no_result, played.latency_ms or "")
    print(*live.cautions, sep="\n")


def pace(options, folder):
    """720p at 30 frames a second, to a reliable subscriber in another process."""
    require_isolation()
    write_h264(folder / "drive.mp4", scene(min(10, options.seconds)), fps=RATE)
    frames = round(options.seconds * RATE)
    for topic in options.topic or ["/cabin/image", "/cabin/image/compressed"]:
        words = [sys.executable, "-m", "benchmarks.car", "subscribe", topic]
        with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as subscriber:
            subscriber.stdout.readline()
            log = folder / f"{len(topic)}.jsonl"
            timing = {"loop": True, "seconds": options.seconds, "log": log}
            sent = workflows.replay(folder / "drive.mp4", to=f"ros2:{topic}", **timing)
            delays = np.array(json.loads(subscriber.communicate()[0])) / 1e6
        late = [json.loads(line)["late_ms"] for line in log.read_text().splitlines()[1:]]
        print(f"{topic}: {sent.frames} of {frames} frames sent, {len(delays)} delivered")
        for name, times in (("publish() returned", np.array(late)), ("delivered", delays)):
            p50, p99 = np.quantile(times, [0.5, 0.99])
            print(
                f"    {name} after the schedule: {np.mean(times <= 5):.2%} within 5 ms; "
                f"median {p50:.2f}, p99 {p99:.2f}, max {times.max():.2f} ms"
            )


def subscribe(options, folder):
    """For `pace`: until its input ends, note how long after its stamp each frame came."""
    require_isolation()
    import select
    import struct

    import rclpy
    from sensor_msgs.msg import CompressedImage, Image

    def note(data):
        seconds, nanoseconds = struct.unpack_from("<iI", data, 4)
        delays.append(time.time_ns() - seconds * 10**9 - nanoseconds)

    rclpy.init(args=[])
    node, delays = rclpy.create_node("subscriber"), []
    kind = CompressedImage if options.topic.endswith("compressed") else Image
    node.create_subscription(kind, options.topic, note, 30, raw=True)
    executor = rclpy.get_global_executor()
    executor.add_node(node)
    print("ready", flush=True)
    while True:
        before = len(delays)
        executor.spin_once(timeout_sec=0.5)
        if len(delays) == before and select.select([sys.stdin], [], [], 0)[0]:
            break
    print(json.dumps(delays))


def as_rgb(message):
    """What a user's script would do with each message."""
    data = np.frombuffer(message.data, np.uint8)
    if hasattr(message, "format"):
        return cv2.cvtColor(cv2.imdecode(data, cv2.IMREAD_COLOR), cv2.COLOR_BGR2RGB)
    return cv2.cvtColor(data.reshape(message.height, message.width, 3), cv2.COLOR_BGR2RGB)


def with_mcap(path):
    with path.open("rb") as file:
        reader = make_reader(file, decoder_factories=[DecoderFactory()])
        yield from (as_rgb(each.decoded_message) for each in reader.iter_decoded_messages())


def with_rosbags(path):
    with AnyReader([path]) as reader:
        for link, _, data in reader.messages():
            yield as_rgb(reader.deserialize(data, link.msgtype))


def with_cabinbench(path):
    return (frame.picture() for frame in play(path))


def read(options, folder):
    """Every frame as RGB. The baseline is whichever library is faster on that bag."""
    cv2.setNumThreads(1)
    second = list(scene(1, parse_size(options.size)))
    raw = bags.raw(second[0], "bgr8")[1]
    kinds = {
        "JPEG": [bags.still(picture, quality=90) for picture in second] * options.seconds,
        # A tenth as long, as a second of 720p is 83 MB.
        "raw": [(bags.IMAGE, raw | {"data": p[..., ::-1].ravel()}) for p in second]
        * max(1, options.seconds // 10),
    }
    forms = [("mcap", None), ("mcap", "STORAGE"), ("sqlite3", None), ("ros1", None)]
    for (kind, messages), (form, compress) in product(kinds.items(), forms):
        with tempfile.TemporaryDirectory(dir=folder) as own:
            path = bags.write_bag(
                Path(own, "a.bag" if form == "ros1" else "a"), {"/c": messages}, form, compress
            )
            readers = [with_cabinbench, with_rosbags] + [with_mcap] * (form == "mcap")
            path = path / "a.mcap" if form == "mcap" else path
            assert len({next(reader(path)).tobytes() for reader in readers}) == 1
            times = {reader: [] for reader in readers}
            for _, reader in product(range(options.repeats), readers):
                began = options.clock()
                deque(reader(path), maxlen=0)
                times[reader].append(1000 * (options.clock() - began) / len(messages))
        ours, *theirs = map(median, times.values())
        each = ", ".join(f"{r.__name__[5:]} {median(own):.2f}" for r, own in times.items())
        name = f"{kind} in {form}{', zstd' if compress else ''}"
        print(f"{name}: {ours / min(theirs):.2f} times as long ({each} ms a frame)")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parts = parser.add_subparsers(required=True)
    jobs = {
        job: parts.add_parser(job.__name__, help=job.__doc__)
        for job in (agree, pace, subscribe, read)
    }
    for job, own in jobs.items():
        own.set_defaults(job=job)
    for name in ("model", "onnx", "clips"):
        jobs[agree].add_argument(name, type=Path)
    jobs[agree].add_argument("--split", default="test")
    jobs[agree].add_argument("--attack", action="append", default=[])
    jobs[pace].add_argument("--seconds", type=float, default=300)
    jobs[pace].add_argument("--topic", action="append")
    jobs[subscribe].add_argument("topic")
    jobs[read].add_argument("--seconds", type=int, default=60)
    jobs[read].add_argument("--size", default="1280x720")
    jobs[read].add_argument("--repeats", type=int, default=3)
    jobs[read].add_argument(
        "--cpu",
        dest="clock",
        action="store_const",
        const=time.process_time,
        default=time.perf_counter,
        help="count CPU time, for a busy machine",
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        options.job(options, Path(folder))


if __name__ == "__main__":
    main()
