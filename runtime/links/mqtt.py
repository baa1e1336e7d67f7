"""MQTT, to publish events and to listen to a pipeline."""

import logging
import os
import socket
import ssl
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from cabinbench.core.errors import InputError, cause_of, suggest
from cabinbench.core.extras import require
from cabinbench.core.secrets import redact

SCHEMES = {"mqtt": 1883, "mqtts": 8883}
_FILES = ("ca", "cert", "key")
_KEEP_ALIVE, _LONGEST_RETRY = 10, 2  # seconds
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BrokerAddress:
    """`mqtt://[USER:PASSWORD@]HOST[:PORT]/TOPIC`, or `mqtts://` for TLS."""

    name: str
    """Without the login, so it is safe to print."""
    host: str
    port: int
    topic: str
    tls: ssl.SSLContext | None
    login: tuple[str, str | None] | None = field(repr=False)

    @classmethod
    def parse(cls, address: str, *, wildcards: bool) -> "BrokerAddress":
        require("paho", "MQTT")
        try:
            url = urlsplit(address, allow_fragments=False)
            host, port, topic = url.hostname, url.port, unquote(url.path[1:])
        except ValueError:
            host = None
        if not host or not topic or "@" in url.path + url.query:
            raise InputError(
                f"{redact(address)}: give a host and a topic, as in mqtt://HOST/cabin/alarms; in "
                "a password, write / as %2F, ? as %3F and @ as %40"
            )
        name = f"{url.scheme}://{url.netloc.rpartition('@')[2]}/{topic}"
        levels = topic.split("/")
        wild = [level for level in levels if "+" in level or "#" in level]
        if wild and not (wildcards and set(wild) <= {"+", "#"} and "#" not in levels[:-1]):
            raise InputError(f"{name}: the topic can't have + or # there")
        user = unquote(url.username or "") or os.environ.get("CABINBENCH_MQTT_USER")
        password = unquote(url.password or "") or os.environ.get("CABINBENCH_MQTT_PASSWORD")
        tls = _tls_for(name, dict(parse_qsl(url.query, keep_blank_values=True)))
        return cls(
            name, host, port or SCHEMES[url.scheme], topic, tls, (user, password) if user else None
        )


def _tls_for(name: str, files: dict[str, str]) -> ssl.SSLContext | None:
    """The broker's certificate and its name are always checked."""
    if unknown := files.keys() - set(_FILES):
        raise InputError(f"{name} has a setting that isn't known; {suggest(min(unknown), _FILES)}")
    if not name.startswith("mqtts"):
        if files:
            raise InputError(f"{name}: certificates are for TLS; write mqtts://")
        return None
    for key, file in files.items():
        if not Path(file).is_file():
            raise InputError(f"{name}: its '{key}' file, {file}, doesn't exist")
    try:
        context = ssl.create_default_context(cafile=files.get("ca"))
        if "cert" in files:
            context.load_cert_chain(files["cert"], files.get("key"), password="")
    except ssl.SSLError as error:
        raise InputError(f"{name}: give certificates in PEM form ({cause_of(error)})") from None
    return context


class Connection:
    """Connects on a thread of its own, and again whenever the broker is lost."""

    def __init__(
        self, address: BrokerAddress, on_message: Callable[[bytes], None] | None = None
    ) -> None:
        """With `on_message` it subscribes to the topic."""
        import paho.mqtt.client as mqtt
        from paho.mqtt.enums import CallbackAPIVersion

        self.address, self.is_ready, self.losses = address, False, 0
        self.trouble = "the broker doesn't answer"
        self._on_message, self._is_quiet, self._is_closed = on_message, False, False
        self._client = client = mqtt.Client(CallbackAPIVersion.VERSION2)
        if address.login:
            client.username_pw_set(*address.login)
        if address.tls:
            client.tls_set_context(address.tls)
        client.reconnect_delay_set(1, _LONGEST_RETRY)
        client.on_connect, client.on_subscribe = self._connected, self._subscribed
        client.on_connect_fail, client.on_disconnect = self._failed, self._lost
        client.on_message = self._received
        client.on_socket_open = _send_without_delay
        client.connect_async(address.host, address.port, _KEEP_ALIVE)
        client.loop_start()

    def publish(self, text: str, must_arrive: bool) -> bool:
        """Send a message, and return whether it went. Only one that must arrive outlasts an outage.

        It waits for the broker, so that messages keep their order across a reconnection.
        """
        if not (must_arrive or self.is_ready):
            return False
        sent = self._client.publish(self.address.topic, text, qos=int(must_arrive))
        if must_arrive:  # with no connection it counts as failed, and yet is kept and sent later
            sent.rc = type(sent.rc)(0)
        with suppress(RuntimeError):
            while not (self._is_closed or sent.is_published()):
                sent.wait_for_publish(0.1)
            return sent.is_published()
        return False

    def close(self) -> None:
        self._is_quiet = self._is_closed = True
        self._client.disconnect()  # its thread then ends; to join it would wait for the broker

    def _connected(self, client: Any, _: Any, flags: Any, reason: Any, properties: Any) -> None:
        if reason.is_failure:
            self._report(f"the broker refused the login ({reason})")
        elif self._on_message:
            client.subscribe(self.address.topic, qos=1)
        else:
            self.is_ready, self._is_quiet = True, False

    def _subscribed(self, client: Any, _: Any, number: int, reasons: Any, properties: Any) -> None:
        self.is_ready = not reasons[0].is_failure
        if not self.is_ready:
            self._report("the broker refused the subscription")

    def _received(self, client: Any, _: Any, message: Any) -> None:
        if self._on_message and not message.retain:  # a retained one is from before we listened
            self._on_message(message.payload)

    def _failed(self, client: Any, _: Any) -> None:
        error = sys.exc_info()[1]  # the client calls this while it handles the error
        self._report(f"no connection to the broker ({cause_of(error)})" if error else self.trouble)

    def _lost(self, *_: Any) -> None:
        if self.is_ready:
            self.is_ready, self.losses = False, self.losses + 1
            self._report("the connection to the broker was lost")

    def _report(self, trouble: str) -> None:
        """Say it once for each time that the broker is out of reach."""
        if not self._is_quiet:
            _log.warning("%s: %s; trying again", self.address.name, trouble)
        self.trouble, self._is_quiet = trouble, True


def _send_without_delay(client: Any, _: Any, link: Any) -> None:
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
