"""`run --publish` and listening, against a real broker."""

import json
import signal
from urllib.parse import quote

import pytest

from cabinbench.core.errors import InputError
from cabinbench.runtime.links import publishing
from cabinbench.runtime.links.listening import find_alarm_source
from cabinbench.runtime.links.mqtt import BrokerAddress
from tests import footage
from tests.mqtt_broker import Broker, needs_mosquitto
from tests.rtsp_server import free_port, wait_until

pytestmark = needs_mosquitto
PASSWORD = "s3c/r@et#?"


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(publishing, "_FIRST_CONTACT", 0.2)
    monkeypatch.setattr(publishing, "_LAST_WORDS", 0.5)


@pytest.fixture
def patient(monkeypatch):
    for name in ("_FIRST_CONTACT", "_LAST_WORDS", "_STALE"):
        monkeypatch.setattr(publishing, name, 60)


def test_every_event_goes_out_in_order_over_tls_with_a_login(
    tmp_path, watcher, drive, cli, patient
):
    with Broker(tmp_path, PASSWORD, tls=True) as broker, broker.client() as car:
        login = f"driver:{quote(PASSWORD, safe='')}"
        address = f"mqtts://{login}@127.0.0.1:{broker.port}/cabin/events?ca={broker.ca}"
        done = cli("run", watcher, drive, "--fast", "--publish", address)
        wait_until(lambda: footage.only(car.got, "stop"))
    assert car.got == [json.loads(line) for line in done.out.splitlines()]
    assert footage.only(car.got, "alarm_start") and "s3c" not in done.out + done.err


@pytest.mark.parametrize(
    ("login", "trusts", "why"),
    [("driver:wr0ng", True, "refused the login"), ("driver:right", False, "certificate verify")],
)
def test_a_refused_connection_is_named_without_the_login(
    tmp_path, caplog, monkeypatch, login, trusts, why
):
    monkeypatch.setattr(publishing, "_LAST_WORDS", 0.1)
    with Broker(tmp_path, "right", tls=True) as broker:
        address = f"mqtts://{login}@127.0.0.1:{broker.port}/a" + f"?ca={broker.ca}" * trusts
        with publishing.publishing([address]) as put:
            put({"event": "alarm_start"})
            wait_until(lambda: why in caplog.text)
    assert "never got 0 verdicts and 1 other event" in caplog.text
    assert not any(secret in caplog.text for secret in login.split(":"))


def test_the_login_may_come_from_the_environment(tmp_path, monkeypatch, patient):
    monkeypatch.setenv("CABINBENCH_MQTT_USER", "driver")
    monkeypatch.setenv("CABINBENCH_MQTT_PASSWORD", PASSWORD)
    with Broker(tmp_path, PASSWORD) as broker, broker.client() as car:
        with publishing.publishing([broker.url()]) as put:
            put({"event": "alarm_start"})
        assert wait_until(lambda: car.got) == [{"event": "alarm_start"}]


def test_alarms_outlast_a_restart_of_the_broker(tmp_path, caplog, patient):
    alarms = [{"event": ("alarm_start", "alarm_end")[n % 2], "n": n} for n in range(60)]
    with (
        Broker(tmp_path) as broker,
        broker.client() as car,
        publishing.publishing([broker.url()]) as put,
    ):
        put(alarms[0])
        wait_until(lambda: car.got)
        broker.stop()
        for alarm in alarms[1:50]:
            put({"event": "verdict"})
            put(alarm)
        wait_until(lambda: "was lost" in caplog.text)
        broker.start()
        for alarm in alarms[50:]:
            put(alarm)
        wait_until(lambda: alarms[-1] in car.got)
    # MQTT may deliver a message twice.
    assert list(dict.fromkeys(event["n"] for event in car.got if "n" in event)) == list(range(60))


def test_a_broker_that_is_down_or_hung_stalls_nothing(tmp_path, watcher, drive, impatient, caplog):
    expected = footage.only(footage.watched(watcher, drive)[0], "verdict", "logits")
    with Broker(tmp_path) as broker:
        broker.process.send_signal(signal.SIGSTOP)
        try:
            addresses = [broker.url(), f"mqtt://127.0.0.1:{free_port()}/cabin"]
            events, _ = footage.watched(watcher, drive, publish=addresses)
        finally:
            broker.process.send_signal(signal.SIGCONT)
    assert footage.only(events, "verdict", "logits") == expected
    assert caplog.text.count(f"never got {len(expected)} verdicts and 4 other events") == 2


def test_a_listener_passes_over_retained_messages_and_counts_breaks(tmp_path):
    heard = []
    with Broker(tmp_path) as broker, broker.client("other") as car:
        car.publish("cabin/old", "true", qos=1, retain=True).wait_for_publish()
        with find_alarm_source(broker.url("cabin/#")).listen(heard.append) as listener:
            wait_until(lambda: not listener.trouble())
            for payload in ('{"alarm": true}', "fight", "0"):
                car.publish("cabin/new", payload, qos=1)
            wait_until(lambda: len(heard) == 3)
            broker.stop()
            wait_until(listener.trouble)
            assert listener.breaks() == 1
    assert heard == [{"alarm": True}, {"data": "fight"}, {"data": 0}]


@pytest.mark.parametrize(
    ("address", "reason"),
    [
        ("mqtt://127.0.0.1", "give a host and a topic"),
        ("mqtt://me:s3c/ret@127.0.0.1/a", "write / as %2F"),
        ("mqtt://me:s3c@127.0.0.1/a/#", "can't have . or # there"),
        ("mqtt://me:s3c@127.0.0.1/a?ca=x", "write mqtts://"),
        ("mqtts://me:s3c@127.0.0.1/a?ca=none.pem", "doesn't exist"),
        ("mqtts://127.0.0.1/a?password=s3c", "use one of: ca, cert, key"),
    ],
)
def test_a_wrong_address_is_refused_without_its_password(address, reason):
    with pytest.raises(InputError, match=reason) as refusal:
        BrokerAddress.parse(address, wildcards=False)
    assert "s3c" not in str(refusal.value)
