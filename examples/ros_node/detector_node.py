"""A small ROS 2 node that stands for a car's own pipeline. It uses nothing of cabinbench.

It runs an ONNX classifier, whose input is (1, 3, T, H, W), on a sliding window of a camera topic.
For each window it publishes a verdict, as JSON in a std_msgs/String:

    python3 detector_node.py detector.onnx --images /cabin/image --alarms /cabin/alarms
"""

import argparse
import json
from collections import deque
from contextlib import suppress

import cv2
import numpy as np
import onnxruntime
import rclpy
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import String

SECOND = 10**9
SLACK = 1000  # nanoseconds, as stamps are rounded


class Detector(Node):
    def __init__(self, settings):
        super().__init__("detector")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.model = onnxruntime.InferenceSession(settings.model, options, ["CPUExecutionProvider"])
        (self.input,) = self.model.get_inputs()
        frames, height, width = self.input.shape[2:]
        self.settings, self.size = settings, (width, height)
        # A window takes the frame that is on screen at the middle of each of its equal parts.
        self.offsets = [round((n + 0.5) / frames * settings.window * SECOND) for n in range(frames)]
        self.recent, self.window_start, self.received = deque(), None, 0
        self.verdicts = self.create_publisher(String, settings.alarms, 100)
        kind = CompressedImage if settings.images.endswith("/compressed") else Image
        self.create_subscription(kind, settings.images, self.on_image, 100)

    def on_image(self, message):
        stamp = message.header.stamp.sec * SECOND + message.header.stamp.nanosec
        self.received += 1
        if not self.recent or not 0 < stamp - self.recent[-1][0] < SECOND:  # a new stream
            self.recent.clear()
            self.window_start = stamp
        while self.window_start + self.offsets[-1] + SLACK < stamp:
            self.judge_window()
            self.window_start += round(SECOND / self.settings.rate)
        self.recent.append(
            (stamp, cv2.resize(as_rgb(message), self.size, interpolation=cv2.INTER_AREA))
        )
        while len(self.recent) > 1 and self.recent[1][0] <= self.window_start:
            self.recent.popleft()

    def judge_window(self):
        picked = [
            next(frame for frame in reversed(self.recent) if frame[0] <= instant + SLACK)
            for instant in (self.window_start + offset for offset in self.offsets)
        ]
        clip = (
            np.stack([picture for _, picture in picked]) / 255 - self.settings.mean
        ) / self.settings.std
        (logits,) = self.model.run(
            None, {self.input.name: np.float32(clip.transpose(3, 0, 1, 2))[None]}
        )
        logits = logits.ravel()
        odds = logits[0] if len(logits) == 1 else logits[1] - logits[0]  # the second class alarms
        seconds, nanoseconds = divmod(picked[-1][0], SECOND)
        verdict = {
            "stamp": {"sec": seconds, "nanosec": nanoseconds},  # of the newest frame that was used
            "alarm": bool(odds > 0),
            "frames": self.received,
        }
        self.verdicts.publish(String(data=json.dumps(verdict)))


def as_rgb(message):
    data = np.frombuffer(message.data, np.uint8)
    if isinstance(message, CompressedImage):
        return cv2.cvtColor(cv2.imdecode(data, cv2.IMREAD_COLOR), cv2.COLOR_BGR2RGB)
    if message.encoding not in ("rgb8", "bgr8"):
        raise ValueError(f"this node reads rgb8 and bgr8, not {message.encoding}")
    rows = data.reshape(message.height, message.step)[:, : 3 * message.width]
    picture = rows.reshape(message.height, message.width, 3)
    return picture if message.encoding == "rgb8" else cv2.cvtColor(picture, cv2.COLOR_BGR2RGB)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("--images", default="/cabin/image")
    parser.add_argument("--alarms", default="/cabin/alarms")
    parser.add_argument("--window", type=float, default=2, help="seconds")
    parser.add_argument("--rate", type=float, default=5, help="verdicts a second")
    parser.add_argument("--mean", type=float, nargs=3, default=[0.485, 0.456, 0.406])
    parser.add_argument("--std", type=float, nargs=3, default=[0.229, 0.224, 0.225])
    settings = parser.parse_args()
    rclpy.init(args=[])
    with suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(Detector(settings))


if __name__ == "__main__":
    main()
