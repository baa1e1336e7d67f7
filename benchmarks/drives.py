"""The clean pass of `round-trip` on a long 720p drive, against its bare parts and a plain loop.

The drive is one generated minute of H.264, repeated without encoding it again. Each contender
runs in a fresh process, is timed after its imports, and may use every core.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
import onnxruntime

from cabinbench import workflows
from cabinbench.bench.drives.traces import Trace
from cabinbench.core.model.bundle import INPUT_NAME
from cabinbench.core.model.decision import DecisionRule
from cabinbench.core.protocols import Image
from cabinbench.core.video.encoding import write_h264
from cabinbench.engines.loader import EngineLoader
from cabinbench.models import cabin_scenes

WIDTH, HEIGHT, FPS, RATE, FIGHT = 1280, 720, 30, 5, (20, 26)


def minute_of_footage() -> Iterator[Image]:
    """The demo's cabin at 720p, with the texture and noise that give it a camera's bit rate."""
    rng = np.random.default_rng(0)
    scenes = list(cabin_scenes.draw_drive(cabin_scenes.Cabin.random(rng), rng, 60, [FIGHT]))
    texture = cv2.resize(
        rng.integers(0, 30, (HEIGHT // 6, WIDTH // 6, 3), np.uint8), (WIDTH, HEIGHT)
    )
    noise = rng.integers(0, 8, (2 * HEIGHT, WIDTH, 1), np.uint8).repeat(3, axis=2)
    for index in range(60 * FPS):
        first, share = divmod(index * cabin_scenes.FPS / FPS, 1)
        before, after = scenes[int(first)], scenes[min(int(first) + 1, len(scenes) - 1)]
        frame = cv2.resize(cv2.addWeighted(before, 1 - share, after, share, 0), (WIDTH, HEIGHT))
        yield np.asarray(cv2.add(cv2.add(frame, texture), noise[rng.integers(HEIGHT) :][:HEIGHT]))


def write_drive(folder: Path, minutes: int) -> Path:
    minute, drive = folder / "minute.mp4", folder / f"{minutes}-minutes.mp4"
    if not minute.exists():
        write_h264(minute, minute_of_footage(), fps=FPS)
    with av.open(str(drive), "w") as output, av.open(str(minute)) as first:
        stream = output.add_stream_from_template(first.streams.video[0])
        for repeat in range(minutes):
            with av.open(str(minute)) as source:
                for packet in source.demux(video=0):
                    if packet.pts is not None and packet.dts is not None:
                        shift = round(60 * repeat / packet.time_base)
                        packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                        packet.stream = stream
                        output.mux(packet)
    # One incident in ten minutes is marked, and every mistake costs a thumbnail.
    starts = range(FIGHT[0], 60 * minutes, 600)
    rows = "".join(f"{drive.name},{start},{start + FIGHT[1] - FIGHT[0]}\n" for start in starts)
    drive.with_suffix(".csv").write_text(f"video,start,end\n{rows}")
    return drive


def ours(bundle: Path, drive: Path, scratch: Path) -> Any:
    """The whole command: opening the engine, the fault checks, scoring, thumbnails and report."""
    run = Path(tempfile.mkdtemp(dir=scratch))
    workflows.round_trip(bundle, events=drive.with_suffix(".csv"), out=run)
    trace = Trace.load(next(run.rglob("*.npz")))
    assert trace
    return np.column_stack([trace.raised[:, 0], trace.probability[:, 0]])


def _decode(drive: Path, threads: str) -> None:
    with av.open(str(drive)) as container:
        container.streams.video[0].thread_type = threads
        deque(container.decode(video=0), maxlen=0)


def decoding(bundle: Path, drive: Path, scratch: Path) -> None:
    """PyAV as it comes. No frame is converted to RGB or scaled."""
    _decode(drive, "SLICE")


def threaded_decoding(bundle: Path, drive: Path, scratch: Path) -> None:
    """The same, with a thread for each core."""
    _decode(drive, "AUTO")


def _session(bundle: Path) -> tuple[Any, Any]:
    card = EngineLoader.from_options(bundle, {}).model.card
    return onnxruntime.InferenceSession(str(bundle / "model-fp32.onnx")), card


def inference(bundle: Path, drive: Path, scratch: Path) -> None:
    """ONNX Runtime as it comes, once for each window, on a clip that is ready."""
    session, card = _session(bundle)
    with av.open(str(drive)) as container:
        seconds = (container.duration or 0) / av.time_base
    clip = np.random.default_rng(0).integers(0, 256, (1, *card.clip.dims), np.uint8)
    for _ in range(round((seconds - card.clip.seconds) * RATE) + 1):
        session.run(None, {INPUT_NAME: clip})


def opencv_loop(bundle: Path, drive: Path, scratch: Path) -> Any:
    """What a team would write: read and scale each frame, and run the model five times a second."""
    session, card = _session(bundle)
    shape, rule, capture = card.clip, DecisionRule.of(card), cv2.VideoCapture(str(drive))
    span = round(shape.seconds * FPS)
    picks = [int((part + 0.5) * span / shape.frames) for part in range(shape.frames)]
    width = shape.width if shape.fit == "stretch" else round(shape.height * WIDTH / HEIGHT)
    left, recent, said, count = (width - shape.width) // 2, deque[Any](maxlen=span), [], 0
    while (read := capture.read())[0]:
        rgb = cv2.cvtColor(read[1], cv2.COLOR_BGR2RGB)
        small = cv2.resize(rgb, (width, shape.height), interpolation=cv2.INTER_AREA)
        recent.append(small[:, left : left + shape.width])
        count += 1
        if count >= span and (count - span) % (FPS // RATE) == 0:
            clip = np.stack([recent[pick] for pick in picks])[None]
            logits = session.run(None, {INPUT_NAME: clip})[0][0]
            said.append((rule.verdict(logits) == rule.alarm, rule.alarm_probability(logits)))
    return np.array(said)


CONTENDERS: dict[str, Callable[[Path, Path, Path], Any]] = {
    each.__name__: each for each in (ours, decoding, threaded_decoding, inference, opencv_loop)
}


def measure_here(name: str, bundle: Path, drive: Path, scratch: Path) -> None:
    began, used = time.perf_counter(), time.process_time()
    verdicts = CONTENDERS[name](bundle, drive, scratch)
    figures = {"wall": time.perf_counter() - began, "cpu": time.process_time() - used}
    if verdicts is not None:
        np.save(scratch / f"{name}.npy", verdicts)
    print(json.dumps(figures | {"peak": _peak_megabytes()}))


def _peak_megabytes() -> float:
    """Of this process alone. `getrusage` would include its parent's."""
    return int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def compare(bundle: Path, drive: Path, scratch: Path, names: list[str]) -> None:
    walls = {}
    for name in names:
        command = [sys.executable, "-m", __spec__.name, "--child", name, bundle, drive, scratch]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
        found = json.loads(output.splitlines()[-1])
        walls[name] = found["wall"]
        print(
            "{:18}{wall:9.1f} s{cpu:9.1f} s of CPU{peak:7.0f} MB".format(name, **found), flush=True
        )
    for decoder in ("decoding", "threaded_decoding"):
        if {"ours", decoder, "inference"} <= walls.keys():
            ratio = walls["ours"] / (walls[decoder] + walls["inference"])
            print(f"ours / ({decoder} + inference) = {ratio:.2f}")
    if {"ours", "opencv_loop"} <= walls.keys():
        own, plain = (np.load(scratch / f"{name}.npy") for name in ("ours", "opencv_loop"))
        own = own[: len(plain)]
        print(
            f"ours / opencv_loop = {walls['ours'] / walls['opencv_loop']:.2f}; "
            f"{int((own[:, 0] == plain[:, 0]).sum())} of {len(plain)} verdicts agree "
            f"({int(plain[:, 0].sum())} are alarms), and probabilities differ by at most "
            f"{np.abs(own[:, 1] - plain[:, 1]).max():.2g}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a model.yaml with clip.seconds and one alarm")
    parser.add_argument("--minutes", type=int, default=60)
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--keep", type=Path, help="a folder for the generated minute, to reuse it")
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        scratch, folder = Path(temporary), chosen.keep or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        workflows.export(chosen.model, out=scratch / "bundle")
        drive = write_drive(folder, chosen.minutes)
        try:
            rate = 8 * drive.stat().st_size / 60e6 / chosen.minutes
            print(f"{chosen.minutes} minutes of {WIDTH} x {HEIGHT} at {FPS} fps, {rate:.1f} Mbit/s")
            compare(scratch / "bundle", drive, scratch, chosen.only)
        finally:
            drive.unlink()


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        measure_here(sys.argv[2], *map(Path, sys.argv[3:]))
    else:
        main()
