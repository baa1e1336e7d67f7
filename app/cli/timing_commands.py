"""The arguments of `bench`, `compare` and `history`, and what they print."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from cabinbench.cli.messages import FAILED, INCONCLUSIVE, printable
from cabinbench.cli.options import DEFENCE, ENGINE, RATE, VIDEO, Model, command, option
from cabinbench.cli.progress import show_progress
from cabinbench.cli.signals import clean_up_on_signals
from cabinbench.core.text import counted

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
_MARGIN_HELP = "For median, tail, misses, memory, accuracy, false_alarms or delay. May be repeated."
_HISTORY_MARGIN_HELP = "For median, tail, memory, power or accuracy. May be repeated."
_STATUS = {"pass": 0, None: 0, "fail": FAILED, "inconclusive": INCONCLUSIVE}


@command(
    scenarios=option(str, "Some of single,camera,throughput.  [default: all]", "--scenario"),
    seconds=option(float, "How long the camera runs.  [default: 120, or 600 on a Jetson]"),
    rate=RATE,
    video=option(Path, "A recording of your camera, to play in a loop."),
    label=option(str, "A name for it in the history.  [default: the branch or tag]"),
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

    options |= {"margins": _margins(options.pop("margin", ())), "progress": show_progress}
    compared = workflows.compare(baseline, candidate, **options)
    _print_gates(compared.gates)
    for line in compared.slowdowns:
        print(printable(f"  {line}"))
    print(printable(f"{compared.outcome.capitalize()}. {compared.method}"))
    return _STATUS[compared.outcome]


@command(
    margin=option(list[str], _HISTORY_MARGIN_HELP, metavar="FIGURE=PERCENT"),
    since=option(str, "Start at the result with this label or commit, to accept a slowdown."),
)
def history(
    results: Annotated[
        list[Path], Argument(metavar="RESULT...", help="Bench results, runs, or folders of them.")
    ],
    out: Annotated[Path, Option(help="The page to write.")],
    **options: Any,
) -> int:
    """Plot results over time, and fail if the latest is still worse than they have been."""
    from cabinbench import workflows
    from cabinbench.bench.report.history_page import headline_of

    margins = _margins(options.pop("margin", ()))
    found = workflows.history(results, out=out, margins=margins, **options)
    for series in found.series:
        print(printable(f"{series.name}, {counted(len(series.origins), 'result')}"))
        for figure in series.figures:
            _print_gates([figure.gate])
            for change in figure.changes:
                if change.description not in figure.gate.detail:
                    print(printable(f"  Earlier: {change.description}"))
        print()
    print(printable(headline_of(found)))
    print(printable(f"Report: {out}"))
    return _STATUS[found.outcome]


def _margins(written: Sequence[str]) -> dict[str, str]:
    pairs = (margin.partition("=") for margin in written)
    return {name.strip().lower(): size.strip().removesuffix("%") or "?" for name, _, size in pairs}


def _print_gates(gates: "list[Gate]") -> None:
    for gate in gates:
        print(printable(f"{gate.outcome.upper()}: {gate.name}: {gate.detail}"))
