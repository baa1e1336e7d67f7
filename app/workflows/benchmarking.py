"""`cabinbench bench`."""

from collections.abc import Sequence
from pathlib import Path

from typing_extensions import Unpack

from cabinbench.bench.layers.slowdowns import layer_times
from cabinbench.bench.report.page import render_bench
from cabinbench.bench.timing.budgets import leave_unjudged
from cabinbench.bench.timing.results import BenchResult
from cabinbench.bench.timing.revision import branch_of, commit_of
from cabinbench.bench.timing.scenarios import parse_scenarios, run_scenarios
from cabinbench.bench.timing.target import TimingOptions, prepare_target
from cabinbench.core.errors import InputError
from cabinbench.core.tracks import with_track
from cabinbench.core.video.playback import check_playable
from cabinbench.core.writing import check_new, check_writable, write_text
from cabinbench.engines.in_memory import ModelLike
from cabinbench.runtime.live.settings import check_seconds
from cabinbench.workflows.options import workflow


@workflow
def bench(
    model: ModelLike,
    *,
    out: str | Path,
    scenarios: str | Sequence[str] | None = None,
    rate: float | None = None,
    video: str | Path | None = None,
    label: str | None = None,
    **options: Unpack[TimingOptions],
) -> BenchResult:
    """Time the model on this machine, and hold it against the profile's budgets. The result goes
    to the new file `out`, and its report beside it.
    """
    chosen = None if scenarios is None else parse_scenarios(scenarios)
    path, seconds = Path(out), options.get("seconds")
    check_seconds(seconds)
    check_result_file(path, "bench.json")
    recording = with_track(Path(video), options.get("track")) if video else None
    if recording:
        check_playable(recording, None)
    target = prepare_target(model, options)
    result = run_scenarios(target, chosen, seconds, rate, recording)
    result.layer_ms = layer_times(target) if result.single else None
    if chosen and "camera" not in chosen:
        leave_unjudged(result)
    folder = Path(model).absolute().parent if isinstance(model, str | Path) else Path()
    result.label, result.commit = label or branch_of(folder), commit_of(folder)
    write_text(path, result.model_dump_json() + "\n")
    write_text(page_beside(path), render_bench(result))
    return result


def check_result_file(path: Path, example: str) -> None:
    """Raise now unless the result and its page can both be written as new files."""
    if path.suffix.lower() == ".html":
        raise InputError(
            f"--out {path}: name the result, such as {example}; its report goes beside it"
        )
    for file in (path, page_beside(path)):
        check_new(file, "--out")
    check_writable(path)


def page_beside(result: Path) -> Path:
    return result.with_suffix(".html")
