"""`cabinbench layers`: its arguments, and what it prints."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from cabinbench.cli.messages import printable
from cabinbench.cli.options import CALIBRATION, CLIP_SET, ENGINE, SPLIT, Model, command, option
from cabinbench.cli.progress import show_progress

_DATA_HELP = "Clips to find errors and NaN on, and to calibrate int8 on.  [default: generated]"


@command(
    data=option(Path, _DATA_HELP, metavar="DATA"), split=SPLIT, **ENGINE, **CALIBRATION, **CLIP_SET
)
def layers(
    model: Model,
    out: Annotated[Path, Option(help="A new JSON file. Its page goes beside it.")],
    **options: Any,
) -> None:
    """Show each layer's time, and the error that its precision adds."""
    from cabinbench import workflows
    from cabinbench.bench.report.layers_page import findings_of, headline_of, tables_of
    from cabinbench.cli.summary import print_tables
    from cabinbench.workflows.benchmarking import page_beside

    result = workflows.layers(model, out=out, progress=show_progress, **options)
    print(printable(f"{result.model.name}: {result.engine.name} on {result.engine.device}"))
    print_tables(tables_of(result))
    lines = [headline_of(result), *findings_of(result)]
    if result.rounding and result.rounding.mixture:
        lines += [f"  {layer.description}" for layer in result.rounding.mixture.kept]
    lines += [f"Note: {caution}" for caution in result.cautions]
    for line in (*lines, f"Report: {page_beside(out)}"):
        print(printable(line))
