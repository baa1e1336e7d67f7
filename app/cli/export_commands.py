"""`cabinbench export` and `cabinbench build`: their arguments, and what they print."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from cabinbench.cli.messages import printable
from cabinbench.cli.options import CALIBRATION, CLIP_SET, PRECISIONS, PROFILE, command
from cabinbench.cli.progress import show_progress

if TYPE_CHECKING:
    from cabinbench.core.model.bundle import Agreement, Manifest


@command(precision=PRECISIONS, profile=PROFILE, **CALIBRATION, **CLIP_SET)
def export(
    model: Annotated[Path, Argument(metavar="MODEL", help="A model.yaml.")],
    out: Annotated[Path, Option(help="A new folder for the bundle.")],
    **options: Any,
) -> None:
    """Export a model to a bundle, checked against the model."""
    from cabinbench import workflows

    _print_manifest(workflows.export(model, out=out, progress=show_progress, **options), out)


@command(precision=PRECISIONS, profile=PROFILE)
def build(
    bundle: Annotated[Path, Argument(metavar="BUNDLE", help="A bundle folder.")], **options: Any
) -> None:
    """Build and check TensorRT engines for this machine's GPU."""
    from cabinbench import workflows

    for engine in workflows.build(bundle, progress=show_progress, **options):
        print(printable(f"{engine.precision}  {engine.hash}  {engine.path}"))


def _print_manifest(manifest: "Manifest", out: Path) -> None:
    from cabinbench.cli.summary import print_table

    def cells(found: "Agreement | None") -> list[str]:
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
