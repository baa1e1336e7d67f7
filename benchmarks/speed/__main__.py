"""Our speed beside the peers', as ratios from one run. Keep the machine idle.

python -m benchmarks.speed model.yaml clips.csv [PART]...
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.speed import engines, gradients, queries

PARTS = {
    "pgd": gradients.to_the_same_verdicts,
    "pgd-x3d": gradients.with_every_step,
    "queries": queries.beside_the_bare_engine,
    "x3d-graph": engines.x3d_beside_a_plain_export,
    "back-end": engines.beside_a_bare_session,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    arguments = parser.parse_args()
    for name in arguments.parts:
        with tempfile.TemporaryDirectory() as scratch:
            for line in PARTS[name](arguments.model, arguments.data, Path(scratch)):
                print(f"{name}: {line}", flush=True)


if __name__ == "__main__":
    main()
