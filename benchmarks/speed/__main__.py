"""Our speed beside the peers', as ratios from one run. Keep the machine idle.

python -m benchmarks.speed model.yaml clips.csv [PART]...
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.speed import engines, gradients, queries

PARTS = {
    "pgd": partial(gradients.to_the_same_verdicts, backend="onnxruntime"),
    "pgd-x3d": partial(gradients.with_every_step, backend="onnxruntime"),
    "pgd-graph": gradients.from_the_graph,
    "queries": queries.beside_the_bare_engine,
    "queries-x3d": queries.on_x3d,
    "x3d-graph": engines.x3d_beside_a_plain_export,
    "back-end": engines.beside_a_bare_session,
}
ON_CUDA = {
    "cuda-pgd": partial(gradients.to_the_same_verdicts, backend="torch-cuda"),
    "cuda-pgd-x3d": partial(gradients.with_every_step, backend="torch-cuda"),
    "cuda-queries": queries.on_cuda,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS | ON_CUDA))
    arguments = parser.parse_args()
    for name in arguments.parts:
        with tempfile.TemporaryDirectory() as scratch:
            for line in (PARTS | ON_CUDA)[name](arguments.model, arguments.data, Path(scratch)):
                print(f"{name}: {line}", flush=True)


if __name__ == "__main__":
    main()
