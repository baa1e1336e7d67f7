"""`cabinbench compare`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from typing_extensions import Unpack

from cabinbench.bench.drives import regression as on_drives
from cabinbench.bench.evaluation.regression import gates_for_runs
from cabinbench.bench.layers.slowdowns import got_slower, layer_times, name_slowdowns
from cabinbench.bench.report.publishing import newest_round_trip
from cabinbench.bench.runs.folder import CLAIM, STREAMS, open_run
from cabinbench.bench.timing import stored
from cabinbench.bench.timing.ci_files import as_junit, as_markdown, check_ci_file
from cabinbench.bench.timing.interleaving import compare_targets
from cabinbench.bench.timing.regression import Margins
from cabinbench.bench.timing.results import BenchResult, CompareResult, Gate
from cabinbench.bench.timing.scenarios import run_scenarios
from cabinbench.bench.timing.target import TimingOptions, TimingTarget, prepare_target
from cabinbench.core.errors import InputError
from cabinbench.core.settings import validate
from cabinbench.core.writing import write_text
from cabinbench.runtime.live.settings import check_seconds
from cabinbench.workflows.options import workflow


@workflow
def compare(
    baseline: str | Path,
    candidate: str | Path,
    *,
    junit: str | Path | None = None,
    markdown: str | Path | None = None,
    margins: Mapping[str, float | str] | None = None,
    **options: Unpack[TimingOptions],
) -> CompareResult:
    """Find whether the candidate is slower, larger or less robust than the baseline.

    Give two models, two runs, or a bench result and then another result or a model.
    """
    allowed = validate(Margins, margins or {}, where="--margin")
    check_seconds(options.get("seconds"))
    for kind, file in (("junit", junit), ("markdown", markdown)):
        if file:
            check_ci_file(kind, Path(file))
    gates, method, sides = _compare_by_kind(Path(baseline), Path(candidate), allowed, options)
    compared = CompareResult(
        baseline=str(baseline), candidate=str(candidate), method=method, gates=gates
    )
    if got_slower(gates):
        times = (s.layer_ms if isinstance(s, BenchResult) else layer_times(s) for s in sides)
        compared.slowdowns = name_slowdowns(*times)
    for file, render in ((junit, as_junit), (markdown, as_markdown)):
        if file:
            write_text(Path(file), render(compared))
    return compared


def _compare_by_kind(
    baseline: Path, candidate: Path, margins: Margins, options: TimingOptions
) -> tuple[list[Gate], str, Sequence[BenchResult | TimingTarget]]:
    """Return the gates, a sentence on how they were measured, and the two that were timed."""
    kinds = _kind_of(baseline), _kind_of(candidate)
    given = {key for key, value in options.items() if value not in (None, (), [])}
    if kinds[1] != "model" and given - {"progress"}:
        raise InputError(
            f"{candidate} is already measured, so only --margin and the output files apply"
        )
    if kinds == ("run", "run"):
        return *_compare_runs(baseline, candidate, margins), ()
    if kinds == ("model", "model"):
        first, second = (
            prepare_target(model, options, for_cold_start=False) for model in (baseline, candidate)
        )
        return *compare_targets(first, second, margins, options.get("seconds")), (first, second)
    if kinds == ("result", "result"):
        old, new = stored.read_bench_result(baseline), stored.read_bench_result(candidate)
        return stored.gates_for_stored(old, new, margins), stored.METHOD, (old, new)
    if kinds == ("result", "model"):
        old = stored.read_bench_result(baseline)
        target = stored.target_like(old, candidate, options)
        new = run_scenarios(target, ["single"], options.get("seconds"))
        method = f"{new.engine.name} against {old.engine.name}. {stored.METHOD}"
        return stored.gates_for_stored(old, new, margins), method, (old, target)
    raise InputError(
        f"a {kinds[0]} can't be the baseline of a {kinds[1]}; give two models, two runs, or a "
        "bench result and then another or a model"
    )


def _compare_runs(baseline: Path, candidate: Path, margins: Margins) -> tuple[list[Gate], str]:
    """Whatever the baseline has: an evaluation, its newest round trip, or both."""
    gates, methods, old = [], [], newest_round_trip(baseline)
    if (baseline / CLAIM).is_file() or old is None:
        gates += gates_for_runs(open_run(baseline), open_run(candidate), margins.accuracy / 100)
        methods.append("Robustness, clip by clip.")
    if old is not None:
        allowed = margins.accuracy / 100, margins.false_alarms / 100, margins.delay
        new = newest_round_trip(candidate)
        gates += on_drives.gates_for_drives(old, new, on_drives.DriveMargins(*allowed))
        methods.append(on_drives.METHOD)
    return gates, " ".join(methods)


def _kind_of(path: Path) -> str:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if path.is_dir():
        return "run" if (path / CLAIM).is_file() or (path / STREAMS).is_dir() else "model"
    return "model" if path.suffix.lower() in (".yaml", ".yml") else "result"
