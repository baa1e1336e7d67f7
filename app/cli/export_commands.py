"""`cabinbench export` and `cabinbench build`: their arguments, and what they print."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from cabinbench.cli.messages import printable
from cabinbench.cli.options import CALIBRATION, CLIP_SET, PRECISIONS, PROFILE, command, option
from cabinbench.cli.progress import show_progress

if TYPE_CHECKING:
    from cabinbench.core.model.bundle import Agreement, Manifest
    from cabinbench.core.model.mixture import Mixture

_KEEP_HELP = (
    "Keep this module or node in float32, or 'none'. May be repeated, and may have *.  "
    "[default: the fewest that meet --max-error]"
)
_MAX_ERROR_HELP = "How far fp16 or int8 may move a verdict's margin, in logits.  [default: 0.5]"


@command(
    precision=PRECISIONS,
    profile=PROFILE,
    keep=option(list[str], _KEEP_HELP, metavar="LAYER"),
    max_error=option(float, _MAX_ERROR_HELP, metavar="LOGITS"),
    **CALIBRATION,
    **CLIP_SET,
)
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
    for graph in manifest.graphs:
        if graph.mixture:
            _print_mixture(graph.mixture, graph.precision)
    if manifest.takes_one_clip and not manifest.model.state:
        print("Note: the model's batch can't be freed, so it runs a clip at a time.")
    if manifest.checked_for_tensorrt:
        print(f"No node is known to fail on TensorRT {manifest.checked_for_tensorrt}.")
    for graph in manifest.graphs:
        if graph.blind_to and graph.variant == "plain":
            faults = " or ".join(graph.blind_to)
            print(f"Note: at {graph.precision}, {faults} would change too little to be noticed.")


def _print_mixture(mixture: "Mixture", precision: str) -> None:
    print()
    print(mixture.summary(precision))
    for layer in mixture.kept:
        print(printable(f"  {layer.description}"))
    print(mixture.agreement)
