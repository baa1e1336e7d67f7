"""Filling in the report's templates."""

from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from cabinbench.bench.report import findings
from cabinbench.bench.report.bench_page import charts_for, headline_of, tables_of
from cabinbench.bench.report.comparison import Comparison, paper_tables
from cabinbench.bench.report.evaluated import Entrant, entrants_of
from cabinbench.bench.report.plots import Plot, plots_of
from cabinbench.bench.report.series import charts_of
from cabinbench.bench.runs.folder import Examples, FinishedRun
from cabinbench.bench.runs.results import CLEAN, ClipRecord
from cabinbench.bench.streams.findings import cautions, duration, headline, per_hour
from cabinbench.bench.streams.results import StreamResults
from cabinbench.bench.timing.results import BenchResult
from cabinbench.core.text import counted, percent, safe_text, span

MAX_UNSCORED_ROWS = 500
MAX_FRAGILE_ROWS = 20
MAX_PICTURE_BYTES = 14_000_000


def render_report(evaluated: FinishedRun | None, streams: Sequence[StreamResults]) -> str:
    if evaluated is None:
        return _render("streams_alone.html", "", streams=streams)
    results, unscored = evaluated.results, _unscored(evaluated.records)
    kept = evaluated.examples
    wanted = {attack.name: kept[attack.name] for attack in results.attacks if attack.name in kept}
    entrants, examples = entrants_of([("", evaluated)]), _fitting(wanted)
    fragile = [record for record in evaluated.records if record.smallest_eps is not None]
    fragile.sort(key=lambda record: (record.smallest_eps, record.id))
    return _render(
        "evaluation.html",
        results.model.name,
        results=results,
        verdict=findings.verdict_of(results),
        rows=[condition for clean in results.setups for condition in results.under(clean.setup)],
        plots=_plots(entrants),
        windowed=len({record.id for record in evaluated.records if record.windows}),
        tables=paper_tables(entrants),
        fragile=fragile[:MAX_FRAGILE_ROWS],
        examples=examples,
        examples_cut=examples != wanted,
        unscored=unscored[:MAX_UNSCORED_ROWS],
        unscored_count=len(unscored),
        streams=streams,
    )


def render_comparison(entrants: Sequence[Entrant], comparison: Comparison) -> str:
    return _render(
        "comparison.html", "", comparison=comparison, entrants=entrants, plots=_plots(entrants)
    )


def render_bench(result: BenchResult) -> str:
    plots = [plot for chart in charts_for(result) for plot in plots_of(chart)]
    return _render(
        "bench.html",
        result.model.name,
        bench=result,
        title=headline_of(result),
        tables=tables_of(result),
        plots=plots,
    )


def _render(body: str, name: str, **facts: object) -> str:
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        finalize=lambda value: safe_text(value) if type(value) is str else value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    wordings = (
        percent,
        span,
        counted,
        cautions,
        duration,
        headline,
        per_hour,
    )
    for words in wordings:
        templates.filters[words.__name__] = words
    return templates.get_template("report.html").render(body=body, name=name, **facts)


def _plots(entrants: Sequence[Entrant]) -> list[Plot]:
    return [plot for chart in charts_of(entrants) for plot in plots_of(chart)]


def _fitting(examples: Examples) -> Examples:
    """Each attack's first example before any second one."""
    kept: Examples = {}
    room = MAX_PICTURE_BYTES
    for rank in range(max(map(len, examples.values()), default=0)):
        for spec, shown in examples.items():
            if rank < len(shown) and (room := room - shown[rank].size) >= 0:
                kept.setdefault(spec, []).append(shown[rank])
    return kept


def _unscored(records: Sequence[ClipRecord]) -> list[ClipRecord]:
    """A clip that failed when clean is listed once, not again under each attack."""
    failed = [record for record in records if record.predicted is None]
    when_clean = {(r.id, r.engine, r.defence) for r in failed if r.condition == CLEAN}
    return [
        r for r in failed if r.condition == CLEAN or (r.id, r.engine, r.defence) not in when_clean
    ]
