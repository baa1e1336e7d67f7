"""From the judge's records to a condition's figures."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean, median
from typing import Any

from cabinbench.attacks.base import Attack, Sweep
from cabinbench.bench.runs.records import ClipRecord
from cabinbench.bench.runs.results import CLEAN, WORST_CASE, Condition, Curve, Interval, Point, Rate
from cabinbench.bench.stats.intervals import f1_interval, rate_interval, weighted_f1
from cabinbench.bench.stats.thresholds import over_thresholds
from cabinbench.core.model.description import ModelCard

Records = Sequence[ClipRecord]
_ATTACK_BROKE = ("attack_failed", "rejected", "engine_failed", "not_crafted")


def clean_condition(records: Records, card: ModelCard) -> Condition:
    thresholds = over_thresholds(_scored(records), card)
    return Condition(name=CLEAN, thresholds=thresholds, **figures_of(records, card))


def attack_condition(
    spec: str, attack: Attack, records: Records, card: ModelCard, *, crafted_earlier: bool = False
) -> Condition:
    figures = figures_of(records, card, attack) | {"crafted_earlier": crafted_earlier}
    if figures["clips"] and (sweep := attack.sweep(card.clip)):
        figures["curve"] = None if crafted_earlier else _curve(sweep, _scored(records))
    elif figures["clips"] and not attack.stops_early:
        figures["thresholds"] = over_thresholds(_scored(records), card)
    settings = attack.model_dump(mode="json")
    return Condition(
        name=spec, access=attack.access, description=attack.describe(), settings=settings, **figures
    )


def figures_of(records: Records, card: ModelCard, attack: Attack | None = None) -> dict[str, Any]:
    """A condition's figures without its curves, on all its clips or on a slice of them.

    With no `attack`, the records are the clean ones, or each clip's worst.
    """
    if records[0].condition == CLEAN:
        return _accuracy(records, _scored(records), card)
    figures = _under_attack(records, card)
    if attack is None:
        return figures
    if replayed := [record for record in records if record.fooled_by_replay is not None]:
        figures["replayed"] = _rate(replayed, [bool(r.fooled_by_replay) for r in replayed])
    if lengths := [r.l2_change or 0 for r in records if r.status == "fooled"]:
        figures["median_l2_change"] = median(lengths)
    if attack.access == "white-box":
        adversarial = [record for record in _scored(records) if record.fools_source]
        figures["transfer"] = _rate(adversarial, [r.status == "fooled" for r in adversarial])
    if attack.access == "black-box":
        figures |= _query_cost(records)
    return figures


def worst_for_each_clip(records: Records, card: ModelCard) -> list[ClipRecord]:
    """`records` are those of several attacks. A clip holds only if it held against each."""
    by_clip = defaultdict(list)
    for record in records:
        # A targeted attack that missed its target may still have brought about a wrong answer.
        astray = record.status == "held" and record.predicted != record.label
        by_clip[record.id].append(
            record.model_copy(update={"status": "fooled"}) if astray else record
        )

    def harm(record: ClipRecord) -> tuple[bool, ...]:
        fooled = record.status == "fooled"
        false_alarm = fooled and record.predicted == card.alarm
        return fooled, false_alarm, record.predicted is None, record.status == "held"

    return [max(outcomes, key=harm) for outcomes in by_clip.values()]


def worst_case(records: Records, card: ModelCard) -> Condition:
    worst = worst_for_each_clip(records, card)
    return Condition(name=WORST_CASE, **_under_attack(worst, card))


def _under_attack(records: Records, card: ModelCard) -> dict[str, Any]:
    scored = _scored(records)
    attacked = _attacked(records)
    if not attacked and any(record.status in _ATTACK_BROKE for record in records):
        scored = []  # only clips that were wrong anyway are left, and they measure nothing
    fooling = _rate(attacked, [record.status == "fooled" for record in attacked])
    lost = sum(record.predicted != record.label for record in attacked)
    return _accuracy(records, scored, card) | {
        "attacked": len(attacked),
        "fooled": fooling.count if fooling else 0,
        "fooling_rate": fooling and fooling.rate,
        "fooling_interval": fooling and fooling.interval,
        "accuracy_drop": lost / len(scored) if scored else None,
    }


def _curve(sweep: Sweep, scored: Records) -> Curve:
    points = []
    for value in sweep.values:
        records = [record.at(value) for record in scored]
        attacked, (f1, interval) = _attacked(records), _f1(records)
        accuracy = _rate(records, [record.predicted == record.label for record in records])
        fooling = _rate(attacked, [record.status == "fooled" for record in attacked])
        assert accuracy is not None
        points.append(
            Point(
                value=value,
                accuracy=accuracy,
                f1_weighted=f1,
                f1_interval=interval,
                fooling=fooling,
            )
        )
    return Curve(setting=sweep.setting, points=points)


def _f1(scored: Records) -> tuple[float, Interval]:
    names = sorted({str(name) for record in scored for name in (record.label, record.predicted)})
    index = {name: number for number, name in enumerate(names)}
    truth = [index[record.label] for record in scored]
    predicted = [index[str(record.predicted)] for record in scored]
    groups = [record.group for record in scored]
    return weighted_f1(truth, predicted), f1_interval(truth, predicted, groups)


def _accuracy(records: Records, scored: Records, card: ModelCard) -> dict[str, Any]:
    right = _rate(scored, [record.predicted == record.label for record in scored])
    f1, interval = _f1(scored) if scored else (None, None)
    alarming = [record for record in scored if record.label == card.alarm]
    quiet = [record for record in scored if card.alarm and record.label != card.alarm]
    return {
        "engine": records[0].engine,
        "defence": records[0].defence,
        "alarm": records[0].alarm,
        "clips": len(scored),
        "unscored": Counter(record.status for record in records if record.predicted is None),
        "correct": right.count if right else 0,
        "accuracy": right and right.rate,
        "accuracy_interval": right and right.interval,
        "f1_weighted": f1,
        "f1_interval": interval,
        "missed_alarms": _rate(alarming, [record.predicted != card.alarm for record in alarming]),
        "false_alarms": _rate(quiet, [record.predicted == card.alarm for record in quiet]),
    }


def _query_cost(records: Records) -> dict[str, float | None]:
    """A clip that held has `queries` at the cap."""
    counts = [record.queries for record in _scored(records) if record.queries is not None]
    fooled = [record for record in records if record.status == "fooled"]
    successes = [record.queries for record in fooled if record.queries is not None]
    return {
        "mean_queries": fmean(counts) if counts else None,
        "median_queries": median(counts) if counts else None,
        "mean_queries_when_fooled": fmean(successes) if successes else None,
        "occluded_area": fmean(r.occluded_area or 0 for r in fooled) if fooled else None,
        "salient_area": fmean(r.salient_area or 0 for r in fooled) if fooled else None,
    }


def _scored(records: Records) -> list[ClipRecord]:
    return [record for record in records if record.predicted is not None]


def _attacked(records: Records) -> list[ClipRecord]:
    return [record for record in records if record.status in ("held", "fooled")]


def _rate(records: Records, hits: list[bool]) -> Rate | None:
    return rate_of(hits, [record.group for record in records])


def rate_of(hits: Sequence[bool], groups: Sequence[str]) -> Rate | None:
    if not hits:
        return None
    interval = rate_interval(hits, groups)
    return Rate(count=sum(hits), of=len(hits), rate=sum(hits) / len(hits), interval=interval)
