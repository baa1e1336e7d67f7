"""Time and peak memory of `evaluate` at ten times the clips.

python -m benchmarks.scale bundle clips.csv
"""

import argparse
import csv
import os
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

from cabinbench.core.data.clip_sets import load_clip_set

COUNTS = (250, 2500)
ATTACKS = ("--attack", "noise", "--attack", "bsc:queries=4")


def write_copies(data: Path, folder: Path, count: int) -> Path:
    """Each is a source of its own, which is the most work for the intervals."""
    rows = [("path", "label")]
    for number, entry in enumerate(islice(cycle(load_clip_set(data, None)), count)):
        rows.append((f"{number}{entry.file.suffix}", entry.label_name))
        shutil.copy(entry.file, folder / rows[-1][0])
    with (folder / "clips.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    return folder / "clips.csv"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    arguments, found = parser.parse_args(), []
    for count in COUNTS:
        with tempfile.TemporaryDirectory() as scratch:
            data, out = write_copies(arguments.data, Path(scratch), count), Path(scratch, "run")
            command = [
                "-m",
                "cabinbench",
                "evaluate",
                arguments.model,
                data,
                *ATTACKS,
                "--out",
                out,
            ]
            began = time.monotonic()
            process = subprocess.Popen([sys.executable, *command], stdout=subprocess.DEVNULL)
            peak = os.wait4(process.pid, 0)[2].ru_maxrss / 1024
            found.append((time.monotonic() - began, peak))
            size = (out / "report.html").stat().st_size / 1e6
        print(f"{count} clips: {found[-1][0]:.0f} s, {peak:.0f} MB, a report of {size:.1f} MB")
    (few_seconds, few_mb), (seconds, mb) = found
    print(f"time {seconds / few_seconds:.1f}x, memory {mb / few_mb - 1:+.1%}")


if __name__ == "__main__":
    main()
