"""The real-time loop and replay, on real RTSP. Run it on an idle machine.

python -m benchmarks.streams model.yaml clips.csv [NAME]...
"""

import argparse
import json
import math
import os
import re
import tempfile
import time
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path

import numpy as np

from benchmarks.rig import FPS, RECORDING_SECONDS, Rig, lines_of, spread, started
from cabinbench import workflows
from cabinbench.bench.timing.latency import measure_latency
from cabinbench.core.model.bundle import load_bundle
from cabinbench.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from tests.rtsp_server import RtspServer, wait_until
from tests.support import opened

LONG = float(os.environ.get("BENCHMARK_SHARE", 1))
"""Shortens the timed runs, for a quick look."""


def latency(rig: Rig, height: int = 1080, streams: int = 1) -> None:
    recording, seconds = rig.recording(height), 120 * LONG
    with opened(rig.bundle, "onnxruntime") as engine:
        alone = measure_latency(engine, list(load_bundle(rig.bundle).probes))
    print(
        f"{streams} x {height}p (p50 / p99); the engine alone: {alone.p50:.1f} / {alone.p99:.1f} ms"
    )
    for reader in ("ours", "plain"):
        said = rig.scratch / f"{reader}.jsonl"
        with RtspServer(rig.scratch) as server, ExitStack() as held:
            logs = {server.url(f"c{n}"): rig.scratch / f"{reader}{n}.log" for n in range(streams)}
            for number, (url, log) in enumerate(logs.items()):
                held.enter_context(
                    started("replay", recording, "--to", url, "--loop", "--log", log)
                )
                server.wait_for_stream(f"c{number}")
            arguments = reader, rig.bundle, seconds, *logs
            with started(*arguments, into=said, module="benchmarks.readers") as process:
                process.wait()
        verdicts, delays = lines_of(said, "verdict"), []
        for url, log in logs.items():
            began = lines_of(log, "frame")[0]["clock"]
            own = [v["said"] - began - v["frame_time"] for v in verdicts if v["source"] == url]
            # A reader starts at a key frame, a whole number of seconds into the stream.
            delays += list(1000 * (np.array(own) - math.floor(min(own)))[25:])
        cpu = lines_of(said, "end")[0]["cpu"] / seconds
        print(
            f"  {reader}: {len(verdicts)} verdicts, "
            f"newest frame sent to verdict {spread(delays)}, {cpu:.2f} cores"
        )
        for totals in lines_of(said, "summary"):
            for name in ("latency_ms", "processing_ms", "engine_ms"):
                print(f"    {name} {spread([verdict[name] for verdict in verdicts])}")
            over = [verdict["latency_ms"] - verdict["engine_ms"] for verdict in verdicts]
            print(f"    over the engine's time {spread(over)}")
            print(
                "   ", {key: totals[key] for key in ("windows_dropped", "frames_dropped", "faults")}
            )


def four_streams(rig: Rig) -> None:
    latency(rig, 720, 4)


def slow_engine(rig: Rig) -> None:
    """Each call is held to 600 ms, where 200 ms would keep up."""
    compute, verdicts = OnnxRuntimeBackend._compute, []

    def slowly(backend: OnnxRuntimeBackend, clips: np.ndarray) -> np.ndarray:
        until, logits = time.monotonic() + 0.6, compute(backend, clips)
        time.sleep(max(0, until - time.monotonic()))
        return logits

    def note(event: dict[str, object]) -> None:
        OnnxRuntimeBackend._compute = slowly
        verdicts.extend([event["latency_ms"]] if event["event"] == "verdict" else [])

    with (
        RtspServer(rig.scratch) as server,
        started("replay", rig.recording(1080), "--to", server.url(), "--loop"),
    ):
        server.wait_for_stream()
        totals = workflows.run(rig.bundle, [server.url()], on_event=note, seconds=60 * LONG)
    OnnxRuntimeBackend._compute = compute
    first, last = (max(half) for half in np.array_split(verdicts, 2))
    print(
        f"slow engine: {totals.windows} verdicts, {totals.windows_dropped} dropped, "
        f"{totals.frames_dropped} frames lost; "
        f"longest latency {first:.0f} ms, then {last:.0f} ms"
    )


def memory(rig: Rig) -> None:
    long, said, frames = rig.scratch / "long.mp4", rig.scratch / "said.jsonl", 105_000 * LONG
    workflows.replay(rig.recording(360), to=long, loop=True, seconds=frames / FPS)
    sizes = []
    with started("run", rig.bundle, long, "--fast", into=said) as process:
        wait_until(lambda: said.stat().st_size > 50_000)
        while process.poll() is None:
            sizes += _megabytes(process.pid)
            time.sleep(0.2)
    tenths = [np.median(tenth) for tenth in np.array_split(sizes, 10)]
    print(
        f"memory over {lines_of(said, 'verdict')[-1]['time'] * FPS:,.0f} frames: "
        f"{tenths[0]:.1f} MB in the first tenth, {tenths[-1]:.1f} in the last, "
        f"{max(tenths):.1f} at most"
    )


def restarts(rig: Rig) -> None:
    said, server, waits, sizes = rig.scratch / "said.jsonl", RtspServer(rig.scratch), [], []
    with started("run", rig.bundle, server.url(), into=said) as process:
        for _ in range(21):
            with server, started("replay", rig.recording(720), "--to", server.url(), "--loop"):
                server.wait_for_stream()
                began, before = time.monotonic(), len(lines_of(said, "verdict"))
                wait_until(lambda: len(lines_of(said, "verdict")) > before)  # noqa: B023
                waits.append(time.monotonic() - began)
                sizes.append(
                    (*_megabytes(process.pid), len(list(Path(f"/proc/{process.pid}/fd").iterdir())))
                )
                server.kill()
    lost = sum(fault["fault"] == "lost" for fault in lines_of(said, "fault"))
    print(
        f"20 restarts: {lost} 'lost' events; verdicts again within {max(waits):.1f} s; "
        f"(MB, open files) {sizes[1]} after the first and {sizes[-1]} after the last"
    )


def schedule(rig: Rig, spec: str = "universal") -> None:
    """With an attack drawn and encoded as it goes, and FFmpeg's demuxer as the reader."""
    import av

    log, arrivals = rig.scratch / "schedule.log", []
    options = "--attack", rig.attack(spec), "--loop", "--log", log
    with (
        RtspServer(rig.scratch) as server,
        started("replay", rig.recording(1080), "--to", server.url(), *options),
    ):
        server.wait_for_stream()
        with av.open(server.url(), options={"rtsp_transport": "tcp"}) as container:
            until = time.monotonic() + 600 * LONG
            for packet in container.demux():
                if time.monotonic() > until:
                    break
                arrivals.append(time.monotonic() - float((packet.pts or 0) * packet.time_base))
    late = np.array([frame["late_ms"] for frame in lines_of(log, "frame")])
    first, *_, last = (np.median(tenth) for tenth in np.array_split(arrivals, 10))
    off = 1000 * np.abs(arrivals[FPS:] - np.median(arrivals))
    print(
        f"replay of 1080p with {spec}: {len(late)} frames, {np.mean(late <= 5):.2%} within 5 ms "
        f"({spread(late)}); at the reader {np.mean(off <= 5):.2%} ({spread(off)}), "
        f"and a drift of {1000 * (last - first):+.2f} ms"
    )


def agreement(rig: Rig) -> None:
    recording, attack, seconds = (
        rig.recording(720),
        rig.attack("universal"),
        3 * RECORDING_SECONDS * LONG,
    )
    said, log = rig.scratch / "said.jsonl", rig.scratch / "agreement.log"
    options = "--attack", attack, "--loop", "--log", log, "--seconds", seconds
    with (
        RtspServer(rig.scratch) as server,
        started("replay", recording, "--to", server.url(), *options) as sender,
    ):
        server.wait_for_stream()
        with started("run", rig.bundle, server.url(), into=said):
            sender.wait()
    copy, rows = rig.scratch / "agreement.mp4", []
    workflows.replay(recording, to=copy, attack=attack, loop=True, seconds=seconds)
    workflows.run(rig.bundle, [copy], on_event=rows.append, fast=True)
    offline = {Fraction(str(row["time"])): row for row in rows if row["event"] == "verdict"}
    live = lines_of(said, "verdict")
    joined = round(live[0]["clock"] - live[0]["time"] - lines_of(log, "frame")[0]["clock"])
    pairs = [(v, offline[joined + Fraction(str(round(v["time"], 1)))]) for v in live]
    same, alarms = (
        sum(a["label"] == b["label"] for a, b in pairs),
        sum(b["alarm"] is True for _, b in pairs),
    )
    exact = sum(a["logits"] == b["logits"] for a, b in pairs)
    print(
        f"live against offline: {same} of {len(pairs)} verdicts agree ({alarms} are alarms), "
        f"{exact} to the last bit"
    )


def _megabytes(process: int) -> list[float]:
    status = Path(f"/proc/{process}/status").read_text()
    return [round(int(size) / 1024, 1) for size in re.findall(r"VmRSS:\s+(\d+)", status)]


BENCHMARKS = [latency, four_streams, slow_engine, memory, restarts, schedule, agreement]

if __name__ == "__main__":
    by_name = {benchmark.__name__: benchmark for benchmark in BENCHMARKS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path, help="a clip list with train and test splits")
    parser.add_argument("names", nargs="*", help=json.dumps(list(by_name)))
    parser.add_argument("--keep", type=Path, help="a folder for recordings, to use them again")
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        for name in chosen.names or by_name:
            (scratch := Path(temporary, name)).mkdir()
            by_name[name](Rig(chosen.model, chosen.data, chosen.keep or Path(temporary), scratch))
