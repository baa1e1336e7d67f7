"""The arguments of `bench` and `compare`, and what they print."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from cabinbench.cli.arguments import Backend, Defence, Fps, Model, Pins, Precision, Profile, Track
from cabinbench.cli.messages import FAILED, INCONCLUSIVE, printable
from cabinbench.cli.options import app
from cabinbench.cli.progress import show_progress
from cabinbench.cli.signals import clean_up_on_signals

if TYPE_CHECKING:
    from cabinbench.bench.timing.results import Gate


Data = Annotated[
    Path | None,
    Option(help="Clips to time on: a clip set, or a run that saved them.  [default: generated]"),
]
Condition = Annotated[
    str | None, Option(metavar="SPEC", help="Time on the run's clips under this attack.")
]
_STATUS = {"pass": 0, None: 0, "fail": FAILED, "inconclusive": INCONCLUSIVE}


@app.command()
@clean_up_on_signals()
def bench(
    model: Model,
    out: Annotated[Path, Option(help="A new JSON file. Its report goes beside it.")],
    scenario: Annotated[
        str | None, Option(help="Some of single,camera,throughput.  [default: all]")
    ] = None,
    seconds: Annotated[
        float | None, Option(help="Of the camera.  [default: 120, or 600 on a Jetson]")
    ] = None,
    rate: Annotated[float, Option(help="Verdicts a second.")] = 5,
    video: Annotated[
        Path | None, Option(help="A recording of your camera, to play in a loop.")
    ] = None,
    data: Data = None,
    condition: Condition = None,
    defence: Defence = None,
    backend: Backend = None,
    precision: Precision = None,
    profile: Profile = None,
    pins: Pins = None,
    fps: Fps = None,
    track: Track = None,
) -> int:
    """Time a model on this machine, against the profile's budgets."""
    from cabinbench import workflows
    from cabinbench.bench.report.bench_page import headline_of, tables_of
    from cabinbench.cli.summary import print_tables
    from cabinbench.workflows.benchmarking import page_beside

    result = workflows.bench(
        model,
        out=out,
        scenarios=scenario,
        seconds=seconds,
        rate=rate,
        video=video,
        data=data,
        condition=condition,
        defence=defence,
        backend=backend,
        precision=precision,
        profile=profile,
        pins=pins or (),
        fps=fps,
        track=track,
        progress=show_progress,
    )
    print(printable(f"{result.model.name}: {result.engine.name} on {result.engine.device}"))
    print_tables(tables_of(result))
    _print_gates(result.budgets)
    if result.not_judged:
        print(f"NOT JUDGED: {', '.join(result.not_judged)}")
    for line in (headline_of(result), *(f"Note: {caution}" for caution in result.cautions)):
        print(printable(line))
    print(printable(f"Report: {page_beside(out)}"))
    return _STATUS[result.outcome]


@app.command()
@clean_up_on_signals()
def compare(
    baseline: Annotated[
        Path, Argument(metavar="BASELINE", help="A model, a bench result or a run.")
    ],
    candidate: Annotated[
        Path, Argument(metavar="CANDIDATE", help="The same, or a model after a result.")
    ],
    junit: Annotated[Path | None, Option(help="Write JUnit XML here.")] = None,
    markdown: Annotated[Path | None, Option(help="Write a Markdown summary here.")] = None,
    margin: Annotated[
        list[str] | None,
        Option(
            metavar="GATE=PERCENT",
            help="For median, tail, misses, memory or accuracy. May be repeated.",
        ),
    ] = None,
    seconds: Annotated[float | None, Option(help="The most to spend on timing.")] = None,
    data: Data = None,
    condition: Condition = None,
    defence: Defence = None,
    backend: Backend = None,
    precision: Precision = None,
    profile: Profile = None,
    pins: Pins = None,
    fps: Fps = None,
    track: Track = None,
) -> int:
    """Fail if the candidate is slower, larger or less robust than the baseline."""
    from cabinbench import workflows

    pairs = (item.partition("=") for item in margin or ())
    compared = workflows.compare(
        baseline,
        candidate,
        junit=junit,
        markdown=markdown,
        margins={
            name.strip().lower(): value.strip().removesuffix("%") or "?" for name, _, value in pairs
        },
        seconds=seconds,
        data=data,
        condition=condition,
        defence=defence,
        backend=backend,
        precision=precision,
        profile=profile,
        pins=pins or (),
        fps=fps,
        track=track,
        progress=show_progress,
    )
    _print_gates(compared.gates)
    print(printable(f"{compared.outcome.capitalize()}. {compared.method}"))
    return _STATUS[compared.outcome]


def _print_gates(gates: "list[Gate]") -> None:
    for gate in gates:
        print(printable(f"{gate.outcome.upper()}: {gate.name}: {gate.detail}"))
