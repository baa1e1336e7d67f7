"""Our loop and a plain OpenCV one, each printing when it had a window's verdict."""

import json
import os
import sys
import threading
import time
from collections import deque
from pathlib import Path

import cv2
import numpy as np

from benchmarks.rig import FPS
from cabinbench import workflows
from cabinbench.core.model.bundle import load_bundle
from cabinbench.core.video.clips import fit_picture
from cabinbench.runtime.backends.onnx_runtime import OnnxRuntimeBackend


def say(event: dict[str, object]) -> None:
    os.write(1, (json.dumps(event | {"said": time.time()}) + "\n").encode())


def ours(bundle: Path, urls: list[str], seconds: float) -> None:
    summary = workflows.run(bundle, urls, on_event=say, seconds=seconds)
    say({"event": "summary", **summary.model_dump()})


def plain(bundle: Path, urls: list[str], seconds: float) -> None:
    """Read, resize, and infer on every sixth frame, with a clip that ends in that very frame. It
    has a thread for each stream, on one engine.
    """
    os.environ["OPENCV_FFMPEG_CAPTURE_OPTIONS"] = "rtsp_transport;tcp"
    opened = load_bundle(bundle)
    shape, until = opened.card.clip, time.monotonic() + seconds
    length = round(FPS * (shape.seconds_at(FPS) or 0))
    picked = [(2 * part + 1) * length // (2 * shape.frames) for part in range(shape.frames)]
    newest = picked[-1]

    def watch(url: str) -> None:
        capture, window, count = cv2.VideoCapture(url, cv2.CAP_FFMPEG), deque(maxlen=newest + 1), 0
        while time.monotonic() < until and (frame := capture.read()[1]) is not None:
            window.append(fit_picture(frame, shape, aspect=16 / 9)[..., ::-1])
            if count >= newest and (count - newest) % (FPS // 5) == 0:
                engine.run(np.stack([window[index] for index in picked])[None])
                say({"event": "verdict", "source": url, "frame_time": count / FPS})
            count += 1

    with OnnxRuntimeBackend(opened.files[opened.variants("fp32")[0].file], opened.card) as engine:
        threads = [threading.Thread(target=watch, args=(url,)) for url in urls]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()


if __name__ == "__main__":
    name, folder, duration, *addresses = sys.argv[1:]
    {"ours": ours, "plain": plain}[name](Path(folder), addresses, float(duration))
    say({"event": "end", "cpu": time.process_time()})
