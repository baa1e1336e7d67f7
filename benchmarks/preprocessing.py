"""Which planted mistakes the self-check `preprocessing` finds, and how many calls it takes.

python -m benchmarks.preprocessing MODEL.yaml DATA

MODEL must be a right description with an ONNX source and RGB input.
"""

import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import yaml

from cabinbench import workflows
from cabinbench.bench.timing import latency
from cabinbench.runtime.backends.base import CheckedBackend


def main(model: Path, data: Path) -> None:
    right = yaml.safe_load(model.read_text())
    right["source"]["onnx"] = str(model.parent.resolve() / right["source"]["onnx"])
    form, clip = right["input"], right["clip"]
    planted = {
        "nothing": {},
        "labels swapped": {"labels": right["labels"][::-1]},
        "0 to 255": {"input": form | {"mean": 0, "std": 1 / 255}},
        "0 to 1": {"input": form | {"mean": 0, "std": 1}},
        "bgr": {"input": form | {"channels": "bgr"}},
        "another fit": {"clip": clip | {"fit": "stretch" if clip["fit"] == "crop" else "crop"}},
    }
    run = CheckedBackend.run_unrounded
    for name, mistake in planted.items():
        with (
            tempfile.TemporaryDirectory() as folder,
            patch.object(latency, "CALLS", latency.SAMPLES_FOR_P99),
            patch.object(CheckedBackend, "run_unrounded", autospec=True, side_effect=run) as calls,
        ):
            (described := Path(folder, "model.yaml")).write_text(yaml.safe_dump(right | mistake))
            results = workflows.evaluate(described, data, suite="clean")
        clean = results.conditions[0]
        check = next((each for each in results.self_checks if each.name == "preprocessing"), None)
        said = f"{check.outcome}. {check.detail}" if check else "left out"
        print(f"{name}: {clean.correct}/{clean.clips} right, {calls.call_count} calls, {said}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
