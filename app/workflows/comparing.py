"""`cabinbench compare`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from cabinbench.bench.evaluation.regression import gates_for_runs
from cabinbench.bench.runs.folder import CLAIM, open_run
from cabinbench.bench.timing.ci_files import MARKS, as_junit, as_markdown
from cabinbench.bench.timing.interleaving import Runner, interleave
from cabinbench.bench.timing.processes import TimingOptions, fresh_process, get_ready
from cabinbench.bench.timing.regression import Margins
from cabinbench.bench.timing.results import FORMAT, BenchResult, Compared, Gate
from cabinbench.bench.timing.stored import check_same_machine, gates_for_stored
from cabinbench.core.cleanup import scratch_folder
from cabinbench.core.errors import InputError
from cabinbench.core.model.bundle import Bundle
from cabinbench.core.progress import Progress, no_progress
from cabinbench.core.reading import read_stored
from cabinbench.core.secrets import keeps_secrets
from cabinbench.core.settings import validate
from cabinbench.core.text import counted
from cabinbench.core.writing import check_writable, holds_mark, write_text
from cabinbench.device_profiles.host import describe_host
from cabinbench.engines.model_source import ModelSource
from cabinbench.runtime.live.settings import check_seconds
from cabinbench.workflows.benchmarking import measure

_STORED = "Measured at different times, so the bounds allow for the machine's drift."


@keeps_secrets
def compare(
    baseline: str | Path,
    candidate: str | Path,
    *,
    junit: str | Path | None = None,
    markdown: str | Path | None = None,
    margins: Mapping[str, float | str] | None = None,
    seconds: float | None = None,
    data: str | Path | None = None,
    condition: str | None = None,
    defence: str | None = None,
    backend: str | None = None,
    precision: str | None = None,
    profile: str | Path | None = None,
    pins: Sequence[str] = (),
    fps: float | None = None,
    track: int | None = None,
    progress: Progress = no_progress,
) -> Compared:
    """Two models, a bench result and a model or another result, or two runs."""
    allowed = validate(Margins, margins or {}, where="--margin")
    check_seconds(seconds)
    files = {"junit": (junit, as_junit), "markdown": (markdown, as_markdown)}
    for kind, (file, _) in files.items():
        if file and Path(file).exists() and not holds_mark(Path(file), MARKS[kind]):
            raise InputError(f"{file} holds something else; give --{kind} a new file")
        if file:
            check_writable(Path(file))
    options = TimingOptions(
        backend, precision, profile, tuple(pins), defence, data, condition, fps, track
    )
    with scratch_folder() as scratch:
        gates, method = _gates(
            Path(baseline), Path(candidate), allowed, seconds, options, scratch, progress
        )
    compared = Compared(
        baseline=str(baseline), candidate=str(candidate), method=method, gates=gates
    )
    for file, render in files.values():
        if file:
            write_text(Path(file), render(compared))
    return compared


def _gates(
    baseline: Path,
    candidate: Path,
    margins: Margins,
    seconds: float | None,
    options: TimingOptions,
    scratch: Path,
    progress: Progress,
) -> tuple[list[Gate], str]:
    kinds = _kind_of(baseline), _kind_of(candidate)
    if kinds[1] != "model" and (seconds or options != TimingOptions()):
        raise InputError(
            f"{candidate} is already measured, so only --margin and the output files apply"
        )
    if kinds == ("run", "run"):
        runs = open_run(baseline), open_run(candidate)
        return gates_for_runs(*runs, margins.accuracy / 100), "Robustness, clip by clip."
    if kinds == ("result", "result"):
        return gates_for_stored(_read(baseline), _read(candidate), margins), _STORED
    if kinds == ("result", "model"):
        stored = _read(baseline)
        check_same_machine(stored.host, describe_host())
        like_it = replace(
            options,
            backend=options.backend or stored.engine.backend,
            precision=options.precision or _if_offered(stored.engine.precision, candidate),
            defence=options.defence or stored.engine.defence,
        )
        ready = get_ready(candidate, like_it, scratch / "candidate", progress)
        if options.profile is None:
            ready = replace(ready, profile=stored.profile)
        gates = gates_for_stored(stored, measure(ready, ["single"], seconds, progress), margins)
        return gates, f"{ready.engine.name} against {stored.engine.name}. {_STORED}"
    if kinds == ("model", "model"):
        return _interleaved(baseline, candidate, margins, seconds, options, scratch, progress)
    raise InputError(
        f"a {kinds[0]} can't be the baseline of a {kinds[1]}; give two models, two runs, or a "
        "bench result and then another or a model"
    )


def _if_offered(precision: str, model: Path) -> str | None:
    """Timing a bundle's first precision against another would miss a slowdown in that other."""
    subject = ModelSource(model)
    if isinstance(subject.model, Bundle):
        return precision if precision in subject.model.precisions else None
    return precision if precision == "fp16" and not subject.own_engine else None


def _interleaved(
    baseline: Path,
    candidate: Path,
    margins: Margins,
    seconds: float | None,
    options: TimingOptions,
    scratch: Path,
    progress: Progress,
) -> tuple[list[Gate], str]:
    old = get_ready(baseline, options, scratch / "baseline", progress)
    new = get_ready(candidate, options, scratch / "candidate", progress)

    @contextmanager
    def start_pair() -> Iterator[tuple[Runner, Runner]]:
        with fresh_process(old.job) as first, fresh_process(new.job) as second:
            first.warm_up()
            second.warm_up()
            yield first, second

    for _ in progress([candidate], "Timing both"):
        gates, pairs = interleave(start_pair, margins, new.profile.budgets.latency_ms, seconds)
    engines = f"{new.engine.name} against {old.engine.name} on {new.engine.device}"
    return gates, f"{engines}, turn about in {counted(pairs, 'pair')} of fresh processes."


def _kind_of(path: Path) -> str:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if path.is_dir():
        return "run" if (path / CLAIM).is_file() else "model"
    return "model" if path.suffix.lower() in (".yaml", ".yml") else "result"


def _read(path: Path) -> BenchResult:
    return read_stored(path, BenchResult, newest_format=FORMAT)
