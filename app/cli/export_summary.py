"""A bundle's manifest as text."""

from pathlib import Path

from cabinbench.cli.summary import print_table
from cabinbench.core.bundle import Agreement, Manifest


def print_manifest(manifest: Manifest, out: Path) -> None:
    def cells(found: Agreement | None) -> list[str]:
        if found is None:
            return ["", ""]
        return [f"{found.largest_logit_error:.2g}", f"{found.same_verdict}/{found.clips}"]

    rows = [["graph", "MB", "probes: error", "same verdict", "clips: error", "same verdict"]]
    for graph in manifest.graphs:
        size = [str(out / graph.file), f"{graph.size_bytes / 1e6:.1f}"]
        rows.append([*size, *cells(graph.on_probes), *cells(graph.on_calibration)])
    print_table(rows)
    print("The error is the largest in any logit, against the source model.")
    if manifest.checked_for_tensorrt:
        print(f"No node is known to fail on TensorRT {manifest.checked_for_tensorrt}.")
    for graph in manifest.graphs:
        if graph.blind_to and graph.variant == "plain":
            faults = " or ".join(graph.blind_to)
            print(f"Note: at {graph.precision}, {faults} would change too little to be noticed.")
