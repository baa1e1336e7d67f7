"""Filling in the report's HTML templates."""

from collections.abc import Callable, Sequence
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from cabinbench.bench.report.alarms import rule_in_words
from cabinbench.bench.report.bench_page import bench_charts, headline_of, tables_of
from cabinbench.bench.report.comparison import Comparison
from cabinbench.bench.report.drive_page import STREAM_FILTERS
from cabinbench.bench.report.evaluated import engines_of
from cabinbench.bench.report.findings import cautions_of, conclusion_of, tone
from cabinbench.bench.report.next_steps import next_steps
from cabinbench.bench.report.overview import threats_of
from cabinbench.bench.report.paper_tables import Engines, detail_tables
from cabinbench.bench.report.plain_words import capitalised, one_call, plain_name
from cabinbench.bench.report.plots import draw_charts
from cabinbench.bench.report.series import charts_of
from cabinbench.bench.report.worst_clips import where_it_fails
from cabinbench.bench.runs.folder import Examples, FinishedRun
from cabinbench.bench.runs.records import ClipRecord
from cabinbench.bench.runs.results import CLEAN
from cabinbench.bench.streams.results import StreamResults
from cabinbench.bench.timing.results import BenchResult
from cabinbench.core.text import counted, percent, safe_text, span

MAX_UNSCORED_ROWS = 500
MAX_PICTURE_BYTES = 14_000_000
_FILTERS: tuple[Callable[..., object], ...] = (
    *(percent, span, counted, tone, plain_name, capitalised, one_call, rule_in_words),
    *STREAM_FILTERS,
)


def render_report(run: FinishedRun | None, streams: Sequence[StreamResults]) -> str:
    """The page of a folder that holds a run, the results of streams, or both."""
    if run is None:
        return render_page("streams_alone.html", streams=streams)
    results, engines = run.results, engines_of([("", run)])
    all_examples = {a.name: run.examples[a.name] for a in results.attacks if a.name in run.examples}
    examples, unscored = _examples_that_fit(all_examples), _unscored(run.records)
    return render_page(
        "evaluation.html",
        results.model.name,
        results=results,
        conclusion=conclusion_of(results, streams),
        threats=threats_of(results),
        next_steps=next_steps(results),
        run_cautions=cautions_of(results),
        rows=[condition for clean in results.setups for condition in results.under(clean.setup)],
        plots=draw_charts(charts_of(engines)),
        windowed=len({record.id for record in run.records if record.windows}),
        tables=detail_tables(engines),
        examples=examples,
        examples_cut=examples != all_examples,
        unscored=unscored[:MAX_UNSCORED_ROWS],
        unscored_count=len(unscored),
        streams=streams,
        **where_it_fails(run),
    )


def render_comparison(engines: Engines, comparison: Comparison) -> str:
    """The page that puts several runs side by side."""
    plots = draw_charts(charts_of(engines))
    return render_page("comparison.html", comparison=comparison, engines=engines, plots=plots)


def render_bench(result: BenchResult) -> str:
    """The page that goes beside a bench result."""
    return render_page(
        "bench.html",
        result.model.name,
        bench=result,
        title=headline_of(result),
        tables=tables_of(result),
        plots=draw_charts(bench_charts(result)),
    )


def render_page(body: str, model_name: str = "", **variables: object) -> str:
    """Fill in the template `body`, inside the frame that all pages share."""
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        finalize=lambda value: safe_text(value) if type(value) is str else value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {function.__name__: function for function in _FILTERS}
    return templates.get_template("report.html").render(body=body, name=model_name, **variables)


def _examples_that_fit(examples: Examples) -> Examples:
    """As many as `MAX_PICTURE_BYTES` allows. Every attack gets one before any gets a second."""
    kept: Examples = {}
    room = MAX_PICTURE_BYTES
    for rank in range(max(map(len, examples.values()), default=0)):
        for spec, shown in examples.items():
            if rank < len(shown) and (room := room - shown[rank].size) >= 0:
                kept.setdefault(spec, []).append(shown[rank])
    return kept


def _unscored(records: Sequence[ClipRecord]) -> list[ClipRecord]:
    """A clip that failed when clean is listed once, not again under each attack."""
    failed = list({(r.id, *r.key[:3]): r for r in records if r.predicted is None}.values())
    when_clean = {(r.id, r.engine, r.defence) for r in failed if r.condition == CLEAN}
    return [
        r for r in failed if r.condition == CLEAN or (r.id, r.engine, r.defence) not in when_clean
    ]
