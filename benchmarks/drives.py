"""The clean pass of `round-trip` on a long 720p drive, against its bare parts and a plain loop.

A drive is one generated minute of H.264, repeated without encoding it again. Each contender
runs in a fresh process, is timed after its imports, and may use every core. They take turns of a
second, so that all meet the same changes in the machine's speed.
"""

import argparse
import json
import re
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack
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
from cabinbench.core.video.decoding import DECODING_THREADS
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


def _decode(drive: Path, kind: str, threads: int = 0) -> None:
    with av.open(str(drive)) as container:
        container.streams.video[0].thread_type = kind
        container.streams.video[0].thread_count = threads
        deque(container.decode(video=0), maxlen=0)


def decoding(bundle: Path, drive: Path, scratch: Path) -> None:
    """PyAV as it comes. No frame is converted to RGB or scaled."""
    _decode(drive, "SLICE")


def threaded_decoding(bundle: Path, drive: Path, scratch: Path) -> None:
    """The same, with a thread for each core."""
    _decode(drive, "AUTO")


def tuned_decoding(bundle: Path, drive: Path, scratch: Path) -> None:
    """The same, with as many threads as we use."""
    _decode(drive, "AUTO", DECODING_THREADS)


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


DECODERS = decoding, threaded_decoding, tuned_decoding
CONTENDERS: dict[str, Callable[[Path, Path, Path], Any]] = {
    each.__name__: each for each in (ours, *DECODERS, inference, opencv_loop)
}


def measure_here(name: str, bundle: Path, drive: Path, scratch: Path) -> None:
    print("ready", flush=True)
    sys.stdin.readline()
    used = time.process_time()
    verdicts = CONTENDERS[name](bundle, drive, scratch)
    figures = {"cpu": time.process_time() - used, "peak": _peak_megabytes()}
    if verdicts is not None:
        np.save(scratch / f"{name}-{drive.stem}.npy", verdicts)
    print(json.dumps(figures), flush=True)


def _peak_megabytes() -> float:
    """Of this process alone. `getrusage` would include its parent's."""
    return int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


class Contender(ExitStack):
    """One contender on one drive, in a process that runs only during its turns."""

    def __init__(self, name: str, minutes: int, drive: Path, scratch: Path) -> None:
        super().__init__()
        self.name, self.minutes, self.seconds = name, minutes, 0.0
        self.figures: dict[str, float] = {}
        self.verdicts = scratch / f"{name}-{drive.stem}.npy"
        command = [sys.executable, "-m", __spec__.name, "--child", name, scratch / "bundle"]
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        self._process: Any = self.enter_context(
            subprocess.Popen([*command, drive, scratch], **pipes)
        )
        self.callback(self._process.kill)
        self._process.stdout.readline()
        self._process.send_signal(signal.SIGSTOP)
        self._process.stdin.write(b"start\n")

    def take_turn(self) -> None:
        began = time.perf_counter()
        self._process.send_signal(signal.SIGCONT)
        if not (has_finished := select.select([self._process.stdout], [], [], 1)[0]):
            self._process.send_signal(signal.SIGSTOP)
        self.seconds += time.perf_counter() - began
        if has_finished:
            self.figures = json.loads(self._process.stdout.readline())
            self.close()


def race(entries: list[tuple[str, int]], drives: dict[int, Path], scratch: Path) -> list[Contender]:
    """A trial on one minute shares out the turns, so that all finish at about the same time."""
    trial = {}
    for name in {name for name, _ in entries}:
        with Contender(name, 1, drives[1], scratch) as contender:
            while not contender.figures:
                contender.take_turn()
        trial[name] = contender.seconds
    with ExitStack() as held:
        everyone = [held.enter_context(Contender(*e, drives[e[1]], scratch)) for e in entries]
        while running := [each for each in everyone if not each.figures]:
            min(running, key=lambda c: c.seconds / (trial[c.name] * c.minutes)).take_turn()
    return everyone


def print_ratios(own: Contender, others: dict[str, Contender]) -> None:
    """The others keep nothing from one minute to the next, so their times scale with the drive."""
    seconds = {name: c.seconds * own.minutes / c.minutes for name, c in others.items()}
    print(f"On {own.minutes} minutes:")
    for decoder in (each.__name__ for each in DECODERS):
        if {decoder, "inference"} <= seconds.keys():
            ratio = own.seconds / (seconds[decoder] + seconds["inference"])
            print(f"  ours / ({decoder} + inference) = {ratio:.2f}")
    if "opencv_loop" in seconds:
        said, plain = np.load(own.verdicts), np.load(others["opencv_loop"].verdicts)
        if len(said) > len(plain):  # the footage repeats, and so do the right verdicts
            plain = np.resize(plain[: 60 * RATE], said.shape)
        print(
            f"  ours / opencv_loop = {own.seconds / seconds['opencv_loop']:.2f}; "
            f"{int((said[:, 0] == plain[:, 0]).sum())} of {len(plain)} verdicts agree "
            f"({int(plain[:, 0].sum())} are alarms), and probabilities differ by at most "
            f"{np.abs(said[:, 1] - plain[:, 1]).max():.2g}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a model.yaml with clip.seconds and one alarm")
    lengths = "the drives' lengths, of 2 or more; all contenders but ours play only the shortest"
    parser.add_argument("--minutes", type=int, nargs="+", default=[60], help=lengths)
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--keep", type=Path, help="a folder for the generated minute, to reuse it")
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary, ExitStack() as held:
        scratch, folder = Path(temporary), chosen.keep or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        workflows.export(chosen.model, out=scratch / "bundle")
        drives = {minutes: write_drive(folder, minutes) for minutes in {1, *chosen.minutes}}
        for drive in drives.values():
            held.callback(drive.unlink)
        rate = 8 * drives[1].stat().st_size / 60e6
        print(f"{WIDTH} x {HEIGHT} at {FPS} fps, {rate:.1f} Mbit/s", flush=True)
        entries = [(name, min(chosen.minutes)) for name in chosen.only if name != "ours"]
        entries += [("ours", minutes) for minutes in chosen.minutes if "ours" in chosen.only]
        everyone = race(entries, drives, scratch)
        for each in everyone:
            line = "{0.name:18}{0.minutes:4} min{0.seconds:9.1f} s{cpu:9.1f} s of CPU{peak:7.0f} MB"
            print(line.format(each, **each.figures))
        for own in (each for each in everyone if each.name == "ours"):
            print_ratios(own, {each.name: each for each in everyone if each.name != "ours"})


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        measure_here(sys.argv[2], *map(Path, sys.argv[3:]))
    else:
        main()
