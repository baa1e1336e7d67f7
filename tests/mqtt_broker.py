"""A real MQTT broker on the loopback interface."""

import getpass
import json
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest

from tests.rtsp_server import free_port, wait_until

PROGRAM = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
needs_mosquitto = pytest.mark.skipif(PROGRAM is None, reason="it needs mosquitto")


class Broker:
    """It keeps its subscribers' sessions when it is stopped, as a fleet's would."""

    def __init__(self, folder, password=None, tls=False):
        self.port, self.password, self.ca = (
            free_port(),
            password,
            folder / "cert.pem" if tls else None,
        )
        lines = [f"listener {self.port} 127.0.0.1", f"user {getpass.getuser()}"]
        lines += ["persistence true", f"persistence_location {folder}/"]
        lines += [f"password_file {folder}/logins" if password else "allow_anonymous true"]
        if password:
            (folder / "logins").write_text(f"driver:{password}\n")
            subprocess.run(
                ["mosquitto_passwd", "-U", folder / "logins"], capture_output=True, check=True
            )
        if tls:
            request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
            names = (
                "-subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
            )
            subprocess.run(
                f"{request} {names}".split(), cwd=folder, capture_output=True, check=True
            )
            lines += [f"certfile {self.ca}", f"keyfile {folder}/key.pem"]
        self._settings = folder / "mosquitto.conf"
        self._settings.write_text("\n".join(lines) + "\n")

    def url(self, topic="cabin/events"):
        return f"mqtt://127.0.0.1:{self.port}/{topic}"

    def start(self):
        self.process = subprocess.Popen([PROGRAM, "-c", self._settings], stderr=subprocess.DEVNULL)
        wait_until(self._listens)
        return self

    def stop(self, *_):
        self.process.terminate()
        self.process.wait()

    __enter__, __exit__ = start, stop

    def _listens(self):
        assert self.process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    @contextmanager
    def client(self, topic="cabin/events"):
        """A plain paho client. `got` has the JSON that came on the topic."""
        import paho.mqtt.client as mqtt

        client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, "test", clean_session=False)
        client.got, subscribed = [], []
        client.on_message = lambda _, __, message: client.got.append(json.loads(message.payload))
        client.on_subscribe = lambda *_: subscribed.append(True)
        client.reconnect_delay_set(0.1, 0.2)
        if self.password:
            client.username_pw_set("driver", self.password)
        if self.ca:
            client.tls_set(str(self.ca))
        client.connect("127.0.0.1", self.port)
        client.subscribe(topic, qos=1)
        client.loop_start()
        try:
            wait_until(lambda: subscribed)
            yield client
        finally:
            client.disconnect()
            client.loop_stop()
