"""`--field`, and the other ways of reading a log that came with it."""

import json
from datetime import datetime, timezone

import pytest

from cabinbench import workflows
from cabinbench.bench.streams.alarm_tables import read_alarm_log
from cabinbench.bench.streams.pipeline_fields import MessageFields
from cabinbench.core.errors import InputError

START = 1_800_000_000


def date(second):
    return datetime.fromtimestamp(START + second, timezone.utc).isoformat()[:19] + ".000Z"


def minimal(second, is_fight, camera="cabin"):
    objects = ["7|10|20|90|80|Person|#|0.9"] * (second % 3) + [
        "8|1|2|9|8|Person|#|Fight"
    ] * is_fight
    return {
        "version": "4.0",
        "id": second,
        "@timestamp": date(second),
        "sensorId": camera,
        "objects": objects,
    }


def full(second, is_fight):
    seen = {
        "id": "7",
        "fight" if is_fight else "person": {"confidence": 0.9},
        "bbox": {"topleftx": 1},
    }
    return {
        "@timestamp": date(second),
        "sensor": {"id": "cabin"},
        "object": seen,
        "event": {"type": "moving"},
    }


def nested(second, is_fight):
    people = [{"violent": False}, {"violent": is_fight}] if second % 4 or is_fight else []
    return {
        "header": {"stamp": {"sec": START + second, "nanosec": 5}},
        "result": {"people": people},
    }


def scored(tmp_path, messages, fields, **options):
    (tmp_path / "log.jsonl").write_text("".join(json.dumps(each) + "\n" for each in messages))
    (tmp_path / "events.csv").write_text(f"start,end\n{date(10)},{date(20)}\n{date(70)},{date(75)}")
    files = tmp_path / "log.jsonl", tmp_path / "events.csv"
    (score,) = workflows.score(*files, fields=fields, **options).scores
    return score.missed_alarms.count, score.false_alarms, score.median_seconds_to_alarm


def alarms_at(second):
    return 12 <= second < 20 or 40 <= second < 43


@pytest.mark.parametrize(
    ("form", "fields"),
    [
        (minimal, ["deepstream"]),
        (full, ["deepstream"]),
        (nested, ["time=header.stamp", "alarm=result.people[].violent"]),
    ],
)
def test_nested_messages_are_scored(tmp_path, form, fields):
    messages = [form(second, alarms_at(second)) for second in range(100)]
    messages.insert(5, {"status": "heartbeat"})
    assert scored(tmp_path, messages, fields, alarm="fight") == (1, 1, 2)


def test_an_alarm_that_is_sent_for_each_frame_counts_once(tmp_path):
    messages = [minimal(second, True) for second in range(100) if alarms_at(second)]
    assert scored(tmp_path, messages, ["deepstream"], alarm="fight", hours=1) == (1, 1, 2)


def test_one_cameras_alarm_does_not_count_for_another(tmp_path):
    messages = [minimal(n, own and alarms_at(n), f"cam{own}") for n in range(100) for own in (0, 1)]
    assert scored(tmp_path, messages, ["deepstream"], alarm="fight", camera="cam0")[:2] == (2, 0)


@pytest.mark.parametrize(
    ("field", "reason"),
    [
        ("alarm=result.violent", "the first has header.stamp.sec, header.stamp.nanosec, result"),
        ("alram=x", "did you mean 'alarm'"),
        ("alarm", "give NAME=PATH"),
    ],
)
def test_a_wrong_field_is_refused(tmp_path, field, reason):
    with pytest.raises(InputError, match=reason):
        scored(tmp_path, [nested(1, True)], ["time=header.stamp", field])


@pytest.mark.parametrize(
    ("path", "message", "row"),
    [
        ("alarm=a[1].b", {"a": [{"b": 1}, {"b": "off"}]}, {"alarm": False}),
        ("alarm=a.b", {"a.b": "yes"}, {"alarm": True}),
        ("alarm=a", {"a": None}, {"alarm": None}),
        ("alarm=a", {"a": "no fight"}, {"label": "no fight"}),
        ("alarm=true", {}, {"alarm": True}),
        ("label=a.name", {"a": [{"name": "seat"}, {"name": "FIGHT"}]}, {"label": "FIGHT"}),
        ("probability=a.p", {"a": [{"p": 0.2}, {"p": 0.7}]}, {"probability": 0.7}),
    ],
)
def test_a_path_finds_its_value(path, message, row):
    assert MessageFields.parse([path]).flatten(message, "fight") == row


def test_a_threshold_reads_the_probabilities(tmp_path):
    (log := tmp_path / "log.csv").write_text("time,alarm,score\n1,1,0.6\n2,0,0.4\n3,1,0.9\n4,0,\n")
    ((entries,),) = (
        own.values() for own in read_alarm_log(log, None, threshold=0.7).entries.values()
    )
    assert [entry.raised for entry in entries] == [False, False, True, None]


@pytest.mark.parametrize("number", [0.93, "0.93", 2, [0, 1e-5]])
def test_a_probability_or_a_count_is_not_taken_for_a_calm_label(number):
    fields = MessageFields.parse(["alarm=found"])
    with pytest.raises(InputError, match="alarm is the number"):
        fields.flatten({"found": number}, "fight")
    assert fields.flatten({"found": 7}, "7") == {"label": "7"}
