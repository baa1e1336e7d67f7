"""`replay` and `run` as processes, over a real RTSP server and over UDP."""

import errno
import json
import os
import shutil
import socket
import subprocess
from pathlib import Path

import av
import numpy as np
import pytest

from cabinbench import workflows
from cabinbench.core.errors import StreamError
from cabinbench.device_profiles.profiles import Camera
from cabinbench.runtime.sources import find_source
from tests import rtsp_server
from tests.footage import command, only, read_lines, watched
from tests.rtsp_server import RtspServer, free_port, wait_until

needs_server = pytest.mark.skipif(not rtsp_server.PROGRAM, reason="MediaMTX isn't installed")


@pytest.fixture(scope="module")
def prepared(drive):
    workflows.replay(drive, to=drive.with_suffix(".mp4"))
    return drive.with_suffix(".mp4")


def verdicts(path, count):
    return wait_until(lambda: len(found := only(read_lines(path), "verdict")) >= count and found)


def listening_sockets(pid):
    own = {link.readlink().name for link in Path(f"/proc/{pid}/fd").iterdir() if link.exists()}
    tables = (Path("/proc/net", name) for name in ("tcp", "tcp6", "udp", "udp6"))
    rows = [line.split() for t in tables if t.exists() for line in t.read_text().splitlines()[1:]]
    return [row[1] for row in rows if f"socket:[{row[9]}]" in own and row[3] in ("0A", "07")]


@needs_server
def test_rtsp_gives_the_offline_verdicts_and_can_be_scored(watcher, drive, prepared, tmp_path):
    said, log, events = tmp_path / "said.jsonl", tmp_path / "log.jsonl", tmp_path / "events.csv"
    events.write_text("start,end\n2,4\n")
    with RtspServer(tmp_path) as server, command("run", watcher, server.url(), into=said) as reader:
        wait_until(lambda: only(read_lines(said), "fault"))
        workflows.replay(drive, to=server.url(), log=log, events=events, loop=True, seconds=11)
        assert listening_sockets(reader.pid) == []
    offline = dict(only(watched(watcher, prepared)[0], "verdict", "time", "logits"))
    live, began = verdicts(said, 20), read_lines(log)[1]["clock"]
    joined = round(min(v["clock"] - v["time"] for v in live) - began)
    pairs = [(v["logits"], offline.get(round(v["time"] + joined, 3))) for v in live]
    compared = [ours == theirs for ours, theirs in pairs if theirs]
    assert len(compared) > 5 and all(compared)
    (score,) = workflows.score(said, log).scores
    assert (score.missed_alarms.of, score.missed_alarms.count - score.unwatched) == (2, 0)


@needs_server
def test_the_loop_outlives_the_server_and_never_shows_the_password(watcher, prepared, tmp_path):
    said, summary = tmp_path / "said.jsonl", tmp_path / "summary.json"
    server = RtspServer(tmp_path, password="hunter2")
    wrong = server.url().replace("hunter2", "hunter3")
    with command("run", watcher, server.url(), wrong, "--summary", summary, into=said) as reader:
        wait_until(lambda: len(only(read_lines(said), "fault")) >= 2)
        for turn in range(2):
            options = "--to", server.url(), "--loop", "--log", tmp_path / f"{turn}.jsonl"
            with (
                server,
                command("replay", prepared, *options, into=tmp_path / f"{turn}.out") as sender,
            ):
                verdicts(said, len(only(read_lines(said), "verdict")) + 1)
                server.kill()
                assert sender.wait(30) == 2
                wait_until(lambda: read_lines(said)[-1].get("fault") == "lost")
        reader.terminate()
        reader.wait(30)
    good, refused = json.loads(summary.read_text())["sources"]
    assert (good["faults"]["lost"], refused["windows"]) == (3, 0)
    written = [file for file in tmp_path.iterdir() if not file.name.startswith("mediamtx")]
    assert len(written) == 9
    assert [file.name for file in written if "hunter" in file.read_text()] == []


@needs_server
def test_a_recording_is_kept_when_its_camera_is_lost(prepared, tmp_path):
    kept, log, server = tmp_path / "kept.mp4", tmp_path / "log", RtspServer(tmp_path)
    with server, command("replay", prepared, "--to", server.url(), "--loop"):
        server.wait_for_stream()
        with command(
            "replay", server.url(), "--to", kept, "--log", log, into=tmp_path / "said"
        ) as copy:
            wait_until(lambda: log.exists() and len(read_lines(log)) > 10)
            server.kill()
            assert copy.wait(30) == 2
    assert server.url() in (tmp_path / "said.err").read_text()
    assert workflows.inspect(kept).frames == len(read_lines(log)) - 1


def test_udp_carries_a_prepared_file_to_the_loop(watcher, prepared, tmp_path):
    url, said = f"udp://127.0.0.1:{free_port(socket.SOCK_DGRAM)}", tmp_path / "said.jsonl"
    with (
        command("replay", prepared, "--to", url, "--loop"),
        command("run", watcher, url, into=said) as reader,
    ):
        wait_until(lambda: only(read_lines(said), "alarm_start"))
        assert [address[:8] for address in listening_sockets(reader.pid)] == ["0100007F"]


@pytest.mark.parametrize("host", ["localhost", "[::1]", "127.0.0.2", "127.1"])
def test_udp_listens_only_on_the_address_that_was_named(prepared, host):
    family, *_, (address, *_) = socket.getaddrinfo(host.strip("[]"), None)[0]
    try:
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.bind((address, 0))
            port = probe.getsockname()[1]
    except OSError:
        pytest.skip(f"this machine has no {address}")
    frames = find_source(f"udp://{host}:{port}", Camera()).connect()
    with command("replay", prepared, "--to", f"udp://{host}:{port}", "--loop"):
        assert next(frames).picture().shape == (64, 80, 3)
    words = np.frombuffer(socket.inet_pton(family, address), np.uint32)  # as the kernel lists them
    ours = [row for row in listening_sockets(os.getpid()) if row.endswith(f":{port:04X}")]
    frames.close()
    assert ours == ["".join(f"{word:08X}" for word in words) + f":{port:04X}"]


@pytest.mark.parametrize(
    ("host", "local"), [("192.0.2.7", "192.0.2.7"), ("239.1.2.3", None), ("[ff15::1]", None)]
)
def test_ffmpeg_is_told_an_interfaces_address_and_not_a_groups(monkeypatch, host, local):
    told = {}

    def refuse(*_, container_options, **more):
        told.update(container_options)
        raise av.FFmpegError(errno.EADDRNOTAVAIL, "Cannot assign requested address")

    monkeypatch.setattr(av, "open", refuse)
    with pytest.raises(StreamError, match="doesn't have that address"):
        next(find_source(f"udp://{host}:5000", Camera()).connect())
    assert told.get("localaddr") == local


@needs_server
@pytest.mark.skipif(not shutil.which("ffprobe"), reason="ffprobe isn't installed")
@pytest.mark.parametrize("scheme", ["rtsp", "udp"])
def test_ffprobe_reads_what_replay_sends(drive, tmp_path, scheme):
    with RtspServer(tmp_path) as server:
        port = free_port(socket.SOCK_DGRAM)
        url = server.url() if scheme == "rtsp" else f"udp://127.0.0.1:{port}"
        probe = [
            "ffprobe",
            "-v",
            "quiet",
            "-of",
            "json",
            "-show_streams",
            "-analyzeduration",
            "1500000",
        ]
        with command("replay", drive, "--to", url, "--loop", "--size", "160x120"):
            if scheme == "rtsp":
                server.wait_for_stream()
            ending = (
                ["-rtsp_transport", "tcp", url]
                if scheme == "rtsp"
                else [f"{url}?localaddr=127.0.0.1"]
            )
            (stream,) = json.loads(subprocess.check_output([*probe, *ending], timeout=60))[
                "streams"
            ]
    facts = [
        stream[key] for key in ("codec_name", "width", "height", "r_frame_rate", "color_space")
    ]
    assert facts == ["h264", 160, 120, "25/1", "smpte170m"]
