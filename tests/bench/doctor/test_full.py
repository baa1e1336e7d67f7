import getpass
import json
import os
import socket
import time

import pytest

from cabinbench import workflows
from cabinbench.bench.doctor import full, step_process
from cabinbench.bench.doctor.anonymiser import Anonymiser
from cabinbench.bench.doctor.step_process import Step, StepResult, run_step
from cabinbench.bench.doctor.steps import DoctorSteps
from cabinbench.core.errors import MissingPartError
from cabinbench.device_profiles.host import find_camera
from tests.stand_ins.children import WITHOUT_TORCH, on_board, plant, write_files, write_memory
from tests.support import ROOT

STEPS = ["install", "export", "fp32", "fp16", "int8", "camera", "live loop", "bench"]


def outcomes_in(file):
    return {step["name"]: step["outcome"] for step in json.loads(file.read_text())["steps"]}


@pytest.mark.large
def test_with_no_gpu_and_no_torch_every_step_passes(tmp_path, cli, monkeypatch, drive):
    plant(monkeypatch, tmp_path, WITHOUT_TORCH)
    monkeypatch.chdir(tmp_path)
    done = cli("doctor", "--full", "--camera", drive)
    assert done.status == 0, done.out
    assert outcomes_in(tmp_path / "cabinbench-doctor.json") == dict.fromkeys(STEPS, "pass")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["cabinbench-doctor.json", "planted"]


@pytest.mark.large
def test_on_a_board_a_crash_is_recorded_and_the_rest_go_on(board, tmp_path, monkeypatch):
    write_memory(board)
    crash_in_int8 = """
import os, signal
from tests.stand_ins.tensorrt import Parser
parse = Parser.parse
Parser.parse = lambda self, graph: (
    os.kill(os.getpid(), signal.SIGSEGV) if b"QuantizeLinear" in graph else parse(self, graph)
)
"""
    plant(monkeypatch, tmp_path, on_board(board) + crash_in_int8)
    with socket.socket() as closed:  # bound, so that it is ours, and not listening
        closed.bind(("127.0.0.1", 0))
        camera = f"rtsp://driver:hunter2@127.0.0.1:{closed.getsockname()[1]}/cabin?k=t0ken"
        found = workflows.doctor(full=True, camera=camera, out=tmp_path / "report.json")
    failed = dict.fromkeys(["install", "int8", "camera", "bench"], "fail")
    assert outcomes_in(tmp_path / "report.json") == dict.fromkeys(STEPS, "pass") | failed
    steps = {step.name: step for step in found.steps}
    assert "tensorrt-fp16" in steps["fp16"].detail
    assert "Segmentation fault" in steps["int8"].detail
    assert "build_engine" in str(steps["int8"].log)
    assert steps["bench"].detail == "It couldn't measure watts, celsius."
    text = (tmp_path / "report.json").read_text()
    for private in ("hunter2", "t0ken", "127.0.0.1", "driver:", str(tmp_path), str(ROOT)):
        assert private not in text


def faulty(fault):
    print("about to fail")
    if fault == "hang":
        time.sleep(99)
    if fault == "crash":
        os.abort()
    raise {"missing": MissingPartError, "bug": KeyError}[fault]("no such part")


@pytest.mark.parametrize(
    ("fault", "outcome", "words"),
    [
        ("missing", "not run", "no such part"),
        ("bug", "fail", "KeyError: 'no such part'"),
        ("crash", "fail", "crashed: Aborted"),
        ("hang", "fail", "It hung"),
    ],
)
def test_whatever_a_step_does_is_a_result(tmp_path, monkeypatch, fault, outcome, words):
    monkeypatch.setattr(step_process, "SECONDS", 0.1 if fault == "hang" else 600)
    step = run_step("test", lambda: faulty(fault), tmp_path)
    assert step.outcome == outcome
    assert words in step.detail


@pytest.fixture
def steps_give(monkeypatch, tmp_path):
    """Each step passes at once, but for the findings that the test puts in."""
    findings = {}

    def run(name, *_, **__):
        return Step(name=name, **dict(findings.get(name, StepResult(outcome="pass", detail=""))))

    monkeypatch.setattr(full, "run_step", run)
    monkeypatch.setattr(full, "find_camera", lambda: None)
    monkeypatch.chdir(tmp_path)
    return findings


@pytest.mark.parametrize(("outcome", "status"), [("pass", 0), ("fail", 1), ("not run", 3)])
def test_a_step_that_did_not_run_is_no_pass(steps_give, cli, tmp_path, outcome, status):
    steps_give["export"] = StepResult(outcome=outcome, detail="")
    done = cli("doctor", "--full")
    assert done.status == status
    assert "NOT RUN: camera" in done.out and "No problems" not in done.out
    assert list(outcomes_in(tmp_path / "cabinbench-doctor.json")) == STEPS


def test_the_report_replaces_only_an_earlier_report(steps_give, cli, tmp_path):
    assert cli("doctor", "--full").status == cli("doctor", "--full").status == 0
    (tmp_path / "notes.json").write_text('{"format": 1}')
    cli("doctor", "--full", "--out", "notes.json").refused("holds something else")
    assert (tmp_path / "notes.json").read_text() == '{"format": 1}'
    cli("doctor", "--camera", "csi://0").refused("--full")


def test_the_report_names_no_user_machine_or_camera(steps_give, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(getpass, "getuser", lambda: "mlopez")
    monkeypatch.setattr(socket, "gethostname", lambda: "van-17.fleet.example")
    monkeypatch.setenv("HOME", "/home/Maria Lopez")
    monkeypatch.setenv("FLEET_TOKEN", "0a1b2c3d4e")
    (tmp_path / "secret-project.yaml").write_text("extends: cpu")
    said = "mlopez@van-17 can't read /home/Maria Lopez/env/libx.so or /srv/acme/a.py: 0a1b2c3d4e"
    steps_give["export"] = StepResult(outcome="fail", detail=said)
    steps_give["camera"] = StepResult(
        outcome="fail", detail="cam.acme.example refused p@ssw0rd, t0ken"
    )
    camera = "rtsp://admin:p%40ssw0rd@cam.acme.example/live?k=t0ken"
    cli("doctor", "--full", "--camera", camera, "--profile", "secret-project.yaml")
    text = (tmp_path / "cabinbench-doctor.json").read_text()
    for private in ("lopez", "van-17", "acme", "0a1b2c", "ssw0rd", "t0ken", "secret-project"):
        assert private not in text.lower()
    assert "can't read" in text and "libx.so" in text


def test_a_mend_survives_a_boards_usual_user_name(monkeypatch):
    monkeypatch.setattr(getpass, "getuser", lambda: "nvidia")
    mend = "with /usr/local/cuda/bin on PATH, run: sudo apt install nvidia-l4t-dla-compiler"
    assert Anonymiser()(mend) == mend


def test_the_generated_model_exports_and_each_engine_is_checked(trt, tmp_path):
    commands = workflows.export, workflows.run, workflows.bench
    steps = DoctorSteps(*commands, tmp_path, "orin-nano-8gb", "tensorrt")
    assert steps.try_export().outcome == "pass"
    assert "exported" in steps.try_engine("int8").detail
    trt.on_input = lambda clips: clips[..., ::-1]
    with pytest.raises(workflows.CabinbenchError, match="disagrees"):
        steps.try_engine("fp16")


def test_the_default_camera_is_the_first_that_is_plugged_in(board):
    assert find_camera() is None
    write_files(board, {"sys/class/video4linux/video1/name": "USB Camera", "dev/video1": ""})
    assert find_camera() == "/dev/video1"
    write_files(board, {"sys/class/video4linux/video0/name": "vi-output, imx219 10-0010"})
    assert find_camera() == "csi://0"
