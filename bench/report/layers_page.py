"""A `layers` result as sentences, tables and a page."""

from collections.abc import Sequence
from itertools import accumulate

from cabinbench.bench.layers.results import Fault, Layer, LayersResult, Rounding, Total
from cabinbench.bench.report.page import render_page
from cabinbench.bench.report.plots import draw_charts
from cabinbench.bench.report.series import Chart, Line
from cabinbench.bench.report.tables import ReportTable
from cabinbench.core.text import counted

TOP, _MOST_BARS, _MOST_OPERATORS = 10, 20, 3


def render_layers(result: LayersResult) -> str:
    so_far = [0, *accumulate(layer.ms / result.layers_ms for layer in result.layers)]
    chart = Chart(
        "How the time adds up through the model",
        "layers run",
        "share of their time",
        "A tall step is a slow layer. The last table has the layers in this order.",
        style="steps",
        lines=[Line("time so far", range(len(so_far)), so_far)],
    )
    return render_page(
        "layers.html",
        result.model.name,
        result=result,
        title=headline_of(result),
        findings=findings_of(result),
        bars={
            "The slowest layers": [
                (layer.label, _operators(layer), layer) for layer in slowest(result)[:_MOST_BARS]
            ],
            "By block": _bars_of([*result.blocks, result.reformatting]),
            "By kind": _bars_of([*result.kinds, result.reformatting]),
        },
        plots=draw_charts([chart]),
        errors=error_table(result.rounding, _MOST_BARS),
    )


def _bars_of(totals: Sequence[Total]) -> list[tuple[str, str, Total]]:
    return [(total.name, counted(total.layers, "layer"), total) for total in totals]


def slowest(result: LayersResult) -> list[Layer]:
    return sorted(result.layers, key=lambda layer: -layer.ms)


def headline_of(result: LayersResult) -> str:
    first, unit = slowest(result)[0], "step" if result.model.state else "clip"
    return (
        f"A {unit} takes {result.unprofiled_ms:.3g} ms, and {first.share:.0%} is in {first.label}."
    )


def findings_of(result: LayersResult) -> list[str]:
    share = result.layers_ms / result.unprofiled_ms
    total = (
        f"The {counted(len(result.layers), 'layer')} add up to {result.layers_ms:.3g} ms, which is "
        f"{share:.0%} of the unprofiled time"
    )
    lines = [f"{total}, because {result.why_not}." if result.why_not else f"{total}."]
    if rounding := result.rounding:
        clips = counted(rounding.clips, "generated clip" if rounding.generated else "clip")
        if rounding.error is not None and not any(fault.clips_lost for fault in rounding.faults):
            lines.append(
                f"On {clips}, {result.engine.precision} moves a margin by up to "
                f"{rounding.error:.2g} logits."
            )
        lines += [_in_words(fault, clips) for fault in rounding.faults]
        if not rounding.faults:
            lines.append(f"No layer gives NaN or overflows on the {clips}.")
        if rounding.mixture and rounding.mixture.kept:
            lines.append(rounding.mixture.summary(result.engine.precision))
    return lines


def _in_words(fault: Fault, clips: str) -> str:
    what = "A NaN" if fault.kind == "nan" else "An overflow"
    place = f"{fault.module} (node {fault.node})" if fault.module else f"node {fault.node}"
    return f"{what} starts in {place}. The logits aren't finite on {fault.clips_lost} of {clips}."


def tables_of(result: LayersResult) -> list[ReportTable]:
    """The top ten, for the terminal."""
    header = ["layer", "operators", "precision", "ms", "share", "error"]
    layers = ReportTable("The slowest layers", header)
    for layer in slowest(result)[:TOP]:
        error = "" if layer.error is None else f"{layer.error:.2g}"
        layers.add_row(layer.label, _operators(layer), layer.precision, *_time(layer), error)
    tables = [layers]
    for name, totals in (("block", result.blocks), ("kind", result.kinds)):
        tables.append(ReportTable(f"By {name}", [name, "layers", "ms", "share"]))
        for total in (*totals[:TOP], result.reformatting):
            tables[-1].add_row(total.name, str(total.layers), *_time(total))
    errors = error_table(result.rounding, TOP)
    return [*tables, errors] if errors else tables


def error_table(rounding: Rounding | None, most: int) -> ReportTable | None:
    if not (rounding and rounding.nodes):
        return None
    note = (
        "The most that a margin moves, in logits, when that node alone is in the lower precision. "
        f"It is simulated on ONNX Runtime, on {counted(rounding.clips_a_node, 'clip')}."
    )
    table = ReportTable("The largest errors", ["layer", "node", "error"], note)
    for node in rounding.nodes[:most]:
        error = "NaN" if node.error is None else f"{node.error:.2g}"
        short = node.node.rpartition("/")[2] if node.module else ""
        table.add_row(node.module or node.node, short, error)
    return table


def _operators(layer: Layer) -> str:
    names = list(dict.fromkeys(layer.operators))
    return "+".join(names[:_MOST_OPERATORS]) + "+..." * (len(names) > _MOST_OPERATORS)


def _time(part: Layer | Total) -> tuple[str, str]:
    return f"{part.ms:.3f}", f"{part.share:.1%}"
