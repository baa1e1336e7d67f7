"""What the page's sections on alarms, slices, the worst clips and flipped verdicts are given."""

from cabinbench.bench.report.alarms import alarms_table
from cabinbench.bench.report.flips import flips_table
from cabinbench.bench.report.slices import slice_tables, slice_tables_by_attack, weakest_slice
from cabinbench.bench.runs.folder import FinishedRun


def where_it_fails(run: FinishedRun) -> dict[str, object]:
    """The variables of `alarms.html`, `slices.html`, `worst_clips.html` and `flips.html`."""
    results = run.results
    return {
        "alarms_table": alarms_table(results),
        "slice_tables": slice_tables(results),
        "slice_tables_by_attack": slice_tables_by_attack(results),
        "weakest_slice": weakest_slice(results),
        "flips_table": flips_table(results),
        "stills": run.stills,
    }
