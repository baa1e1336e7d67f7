"""However a command ends, it leaves no footage and no process."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from cabinbench.cli.signals import stop_on_signals

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it finds processes in /proc")


def wait_until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.02)
    raise AssertionError("it never happened")


def is_running(process_id):
    try:
        return ") Z " not in Path(f"/proc/{process_id}/stat").read_text()
    except OSError:
        return False


@pytest.mark.parametrize(
    ("program", "number", "status"),
    [
        ("cli.run(['bench', model, '--out', 'b.json', *options])", signal.SIGTERM, 143),
        ("cli.run(['bench', model, '--out', 'b.json', *options])", signal.SIGHUP, 129),
        (
            "workflows.bench(model, out='b.json', data=data, profile='small.yaml')",
            signal.SIGKILL,
            -9,
        ),
    ],
)
def test_a_bench_that_is_ended(tmp_path, watcher, grey_clips, program, number, status):
    (scratch := tmp_path / "tmp").mkdir()
    (tmp_path / "small.yaml").write_text("camera: {width: 64, height: 48}")
    (tmp_path / "tegrastats").write_text(
        "#!/bin/sh\necho $$ $PPID > draft; mv draft ids; exec sleep 99"
    )
    (tmp_path / "tegrastats").chmod(0o755)
    start = "import sys; from cabinbench import cli, workflows; model, data = sys.argv[1:]; "
    start += "options = ['--data', data, '--profile', 'small.yaml']; "
    settings = {"TMPDIR": str(scratch), "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    with subprocess.Popen(
        [sys.executable, "-c", start + program, watcher, grey_clips],
        cwd=tmp_path,
        env=os.environ | settings,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as process:
        try:
            wait_until((tmp_path / "ids").exists)
            assert list(scratch.rglob("camera.mp4"))
        finally:
            process.send_signal(number)
    assert process.returncode == status
    if number == signal.SIGKILL:
        wait_until(lambda: not any(scratch.glob("cabinbench-*")))
    assert list(scratch.glob("cabinbench-*")) == []
    wait_until(lambda: not any(map(is_running, (tmp_path / "ids").read_text().split())))


@pytest.mark.parametrize(("before", "stops"), [(signal.SIG_DFL, True), (signal.SIG_IGN, False)])
def test_a_hang_up_stops_a_live_command_unless_it_runs_under_nohup(before, stops):
    usual = signal.signal(signal.SIGHUP, before)
    try:
        with stop_on_signals() as stop:
            signal.raise_signal(signal.SIGHUP)
    finally:
        signal.signal(signal.SIGHUP, usual)
    assert stop.is_set() == stops
