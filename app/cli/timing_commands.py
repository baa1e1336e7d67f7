"""The arguments of `bench` and `compare`, and what they print."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from cabinbench.cli.messages import FAILED, INCONCLUSIVE, printable
from cabinbench.cli.options import DEFENCE, ENGINE, RATE, VIDEO, Model, command, option
from cabinbench.cli.progress import show_progress
from cabinbench.cli.signals import clean_up_on_signals

if TYPE_CHECKING:
    from cabinbench.bench.timing.results import Gate

_WHAT_TO_TIME = {
    "data": option(
        Path, "Clips to time on: a clip set, or a run that saved them.  [default: generated]"
    ),
    "condition": option(str, "Time on the run's clips under this attack.", metavar="SPEC"),
    "defence": DEFENCE,
    **ENGINE,
    **VIDEO,
}
_MARGIN_HELP = "For median, tail, misses, memory or accuracy. May be repeated."
_STATUS = {"pass": 0, None: 0, "fail": FAILED, "inconclusive": INCONCLUSIVE}


@command(
    scenarios=option(str, "Some of single,camera,throughput.  [default: all]", "--scenario"),
    seconds=option(float, "How long the camera runs.  [default: 120, or 600 on a Jetson]"),
    rate=RATE,
    video=option(Path, "A recording of your camera, to play in a loop."),
    **_WHAT_TO_TIME,
)
@clean_up_on_signals()
def bench(
    model: Model,
    out: Annotated[Path, Option(help="A new JSON file. Its report goes beside it.")],
    **options: Any,
) -> int:
    """Time a model on this machine, against the profile's budgets."""
    from cabinbench import workflows
    from cabinbench.bench.report.bench_page import headline_of, tables_of
    from cabinbench.cli.summary import print_tables
    from cabinbench.workflows.benchmarking import page_beside

    result = workflows.bench(model, out=out, progress=show_progress, **options)
    print(printable(f"{result.model.name}: {result.engine.name} on {result.engine.device}"))
    print_tables(tables_of(result))
    _print_gates(result.budgets)
    if result.not_judged:
        print(f"NOT JUDGED: {', '.join(result.not_judged)}")
    for line in (headline_of(result), *(f"Note: {caution}" for caution in result.cautions)):
        print(printable(line))
    print(printable(f"Report: {page_beside(out)}"))
    return _STATUS[result.outcome]


@command(
    junit=option(Path, "Write JUnit XML here."),
    markdown=option(Path, "Write a Markdown summary here."),
    margin=option(list[str], _MARGIN_HELP, metavar="GATE=PERCENT"),
    seconds=option(float, "The most to spend on timing."),
    **_WHAT_TO_TIME,
)
@clean_up_on_signals()
def compare(
    baseline: Annotated[
        Path, Argument(metavar="BASELINE", help="A model, a bench result or a run.")
    ],
    candidate: Annotated[
        Path, Argument(metavar="CANDIDATE", help="The same, or a model after a result.")
    ],
    **options: Any,
) -> int:
    """Fail if the candidate is slower, larger or less robust than the baseline."""
    from cabinbench import workflows

    margins = {}
    for written in options.pop("margin", ()):
        gate, _, percent = written.partition("=")
        margins[gate.strip().lower()] = percent.strip().removesuffix("%") or "?"
    options |= {"margins": margins, "progress": show_progress}
    compared = workflows.compare(baseline, candidate, **options)
    _print_gates(compared.gates)
    print(printable(f"{compared.outcome.capitalize()}. {compared.method}"))
    return _STATUS[compared.outcome]


def _print_gates(gates: "list[Gate]") -> None:
    for gate in gates:
        print(printable(f"{gate.outcome.upper()}: {gate.name}: {gate.detail}"))
