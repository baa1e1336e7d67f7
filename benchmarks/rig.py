"""What the stream benchmarks share: a camera-like recording, and commands as processes."""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np

from cabinbench import workflows
from cabinbench.bench.streams.playlists import ReplayInputReader
from cabinbench.device_profiles.profiles import Camera
from cabinbench.runtime.replay.pictures import FrameTransform
from cabinbench.runtime.replay.playlist import Playlist

FPS, RECORDING_SECONDS = 30, 40
MEGABITS = {1080: 6, 720: 3, 360: 1}


@dataclass(frozen=True)
class Rig:
    model: Path
    data: Path
    kept: Path
    """For what is slow to make, and can be used again."""
    scratch: Path

    @property
    def bundle(self) -> Path:
        if not (self.kept / "bundle").exists():
            workflows.export(self.model, out=self.kept / "bundle")
        return self.kept / "bundle"

    def attack(self, spec: str) -> Path:
        path = self.kept / f"{spec}.json"
        if not path.exists():
            workflows.craft(self.model, self.data, attack=spec, out=path)
        return path

    def recording(self, height: int) -> Path:
        """The test clips enlarged, with sensor noise, and encoded as an IP camera would."""
        path, width = self.kept / f"{height}p.mp4", height * 16 // 9
        if path.exists():
            return path
        alarm = json.loads((self.bundle / "manifest.json").read_text())["model"]["alarm"]
        parts = ReplayInputReader(str(self.data), {"split": "test"}, alarm).read(Camera()).parts
        rng = np.random.default_rng(0)
        playlist = Playlist(
            [parts[i] for i in rng.permutation(len(parts))], True, RECORDING_SECONDS
        )
        treatment = FrameTransform(size=(width, height), fit="stretch", rate=Fraction(FPS))
        noise = rng.normal(0, 2, (7, height, width, 1)).round().astype(np.int16)
        options = {"preset": "veryfast", "bf": "0", "g": str(FPS), "sc_threshold": "0"}
        with av.open(str(self.scratch / path.name), "w") as container:
            stream = container.add_stream("libx264", rate=FPS, options=options)
            stream.width, stream.height, stream.bit_rate = width, height, MEGABITS[height] * 10**6
            pictures = treatment.start(playlist, even=True, steady=True)[1]
            for index, (_, picture) in zip(range(FPS * RECORDING_SECONDS), pictures, strict=False):
                noisy = (picture + noise[index % len(noise)]).clip(0, 255).astype(np.uint8)
                container.mux(stream.encode(av.VideoFrame.from_ndarray(noisy, format="rgb24")))
            container.mux(stream.encode(None))
        path.write_bytes((self.scratch / path.name).read_bytes())
        return path


@contextmanager
def started(
    *arguments: object, into: Path | None = None, module: str = "cabinbench"
) -> Iterator[Any]:
    command = [sys.executable, "-m", module, *map(str, arguments)]
    with (
        (into or Path("/dev/null")).open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=subprocess.DEVNULL) as process,
    ):
        try:
            yield process
        finally:
            process.terminate()


def lines_of(path: Path, event: str) -> list[dict[str, Any]]:
    rows = map(json.loads, path.read_text().split("\n")[:-1])
    return [row for row in rows if row["event"] == event]


def spread(values: Any) -> str:
    return "{:.1f} / {:.1f} ms".format(*np.quantile(values, [0.5, 0.99], method="higher"))
