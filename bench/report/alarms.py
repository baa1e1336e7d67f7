"""The table of a model's several alarms, and what a reader must know about alarms' rules."""

from collections.abc import Iterator

from cabinbench.bench.report.tables import Cell, ReportTable, rate_cell
from cabinbench.bench.runs.records import setup_name
from cabinbench.bench.runs.results import Results
from cabinbench.core.model.description import ModelCard
from cabinbench.core.text import counted


def rule_in_words(card: ModelCard, alarm: str) -> str:
    """Such as "a probability of 0.8 or more, in 2 windows in a row"."""
    threshold = card.alarms[alarm] or (0.5 if card.has_sigmoids else None)
    rule = f"a probability of {threshold:g} or more" if threshold else "being the top class"
    count = card.windows_to_confirm(alarm)
    return f"{rule}, in {count} windows in a row" if count > 1 else rule


def alarms_table(results: Results) -> ReportTable | None:
    """Each alarm's errors, clean and at their worst. None unless the model has several."""
    if not results.model.has_several_alarms:
        return None
    table = ReportTable(
        "Each alarm",
        ["Alarm", "Raised by", "Condition", "Missed alarms", "False alarms"],
        "Each alarm is judged and attacked as a detector of its own, so an attack that raises one "
        "doesn't count as hiding another.",
    )
    several = len({(clean.engine, clean.defence) for clean in results.setups}) > 1
    for clean in results.setups:
        alarm, rule = str(clean.alarm), rule_in_words(results.model, str(clean.alarm))
        for condition in results.clean_and_worst(clean.setup):
            name = Cell(condition.name, setup_name(clean.engine, clean.defence) if several else "")
            errors = map(rate_cell, (condition.missed_alarms, condition.false_alarms))
            table.add_row(alarm, rule, name, *errors)
    return table


def alarm_cautions(results: Results) -> Iterator[str]:
    card = results.model
    for clean in results.setups:
        if clean.unconfirmed:
            alarm = clean.alarm or str(card.alarm)
            yield (
                f"run needs {card.windows_to_confirm(alarm)} windows in a row to raise {alarm}. "
                f"Counted as caught, but too short for that: {counted(clean.unconfirmed, 'clip')}."
            )
    if results.data.several_alarms and not card.has_sigmoids:
        yield (
            f"The data has {counted(results.data.several_alarms, 'clip')} with several alarms, but "
            "the model's probabilities are taken to add up to 1. If it was trained with a sigmoid "
            "for each label, write 'multi_label: true' in model.yaml."
        )
