"""The clips whose verdict differs between precisions, in words and as a table."""

from collections import Counter, defaultdict

from cabinbench.bench.report.tables import Cell, ReportTable
from cabinbench.bench.runs.notable_clips import Flip
from cabinbench.bench.runs.results import Results
from cabinbench.core.errors import some_of
from cabinbench.core.text import counted

MAX_FLIP_ROWS = 500


def flips_in_words(results: Results) -> list[str]:
    """A sentence for each engine that has any."""
    by_engine: dict[tuple[str, str], list[Flip]] = defaultdict(list)
    for flip in results.flips:
        by_engine[flip.engine, flip.reference].append(flip)
    sentences = []
    for (engine, reference), flips in by_engine.items():
        directions = Counter(f"from {flip.before} to {flip.after}" for flip in flips)
        clips = list(dict.fromkeys(flip.id for flip in flips))
        ways = some_of(f"{count} {way}" for way, count in directions.most_common())
        sentences.append(
            f"{engine} differs from {reference} on {counted(len(clips), 'clean clip')} "
            f"({some_of(clips, 3)}): {ways}."
        )
    return sentences


def flips_table(results: Results) -> ReportTable | None:
    if not results.flips:
        return None
    note = " ".join(flips_in_words(results))
    if results.flips[MAX_FLIP_ROWS:]:
        note += f" These are the first {MAX_FLIP_ROWS}; results.json has them all."
    header = ["Clip", "Labelled", "Engine", "From", "To", "Effect"]
    table = ReportTable("Verdicts that differ between precisions", header, note)
    for flip in results.flips[:MAX_FLIP_ROWS]:
        table.add_row(
            flip.key,
            flip.label,
            Cell(flip.engine, f"against {flip.reference}"),
            _verdict(flip.before, flip.probability_before),
            _verdict(flip.after, flip.probability_after),
            flip.effect,
        )
    return table


def _verdict(name: str, probability: float | None) -> Cell:
    return Cell(name, "" if probability is None else f"alarm probability {probability:.3f}")
