import json
import sys
from types import SimpleNamespace

import pytest

from cabinbench.bench.doctor import diagnosis
from cabinbench.device_profiles import host
from cabinbench.device_profiles.host import describe_host
from cabinbench.device_profiles.install_checks import find_problems


def test_a_board_is_read_from_its_files(board):
    found = describe_host().jetson
    assert (found.module, found.l4t) == ("Jetson Orin Nano 8GB", "36.4.3")
    assert found.power_mode == "MAXN_SUPER"
    (board / "var/lib/nvpmodel/status").write_text("pmode:0000")
    assert describe_host().jetson.power_mode == "15W"
    (board / "var/lib/nvpmodel/status").unlink()
    assert describe_host().jetson.power_mode is None


@pytest.mark.parametrize(
    ("part", "profile"),
    [
        ("p3767-0000", "orin-nx-16gb"),
        ("p3767-0001", "orin-nx-8gb"),
        ("p3767-0004", "orin-nano-4gb"),
        ("p3767-0005-super", "orin-nano-8gb"),
        ("p3701-0005", "agx-orin-64gb"),
        ("p3701-0004", "jetson"),
        ("p3834-0008", "thor-t5000"),
    ],
)
def test_the_part_number_picks_the_profile(board, part, profile):
    (board / "proc/device-tree/compatible").write_text(f"nvidia,p3768-0000+{part}\0nvidia,tegra\0")
    found = describe_host().jetson
    assert (found.profile, found.part_number) == (profile, part[:10])
    assert "\0" not in found.module


def test_another_arm_board_is_no_jetson(tmp_path, monkeypatch):
    (tmp_path / "proc/device-tree").mkdir(parents=True)
    (tmp_path / "proc/device-tree/compatible").write_text("raspberrypi,5-model-b\0")
    monkeypatch.setattr(host, "ROOT", tmp_path)
    assert describe_host().jetson is None


@pytest.mark.parametrize(
    ("installed", "gstreamer", "mends"),
    [
        ({}, True, []),
        ({"numpy": "2.1.0"}, True, ['pip install "numpy<2"']),
        ({"opencv-python": "4.10"}, False, ["pip uninstall opencv-python"]),
        ({}, False, ["sudo apt install python3-opencv"]),
    ],
)
def test_each_wrong_install_on_a_board_has_its_mend(
    board, monkeypatch, installed, gstreamer, mends
):
    registry = SimpleNamespace(hasBackend={1800: gstreamer}.__getitem__)
    cv2 = SimpleNamespace(videoio_registry=registry, CAP_GSTREAMER=1800)
    monkeypatch.setitem(sys.modules, "cv2", cv2)
    problems = find_problems(describe_host(), {"numpy": "1.26.4"} | installed)
    assert [problem.mend for problem in problems] == mends


def test_doctor_on_a_board_with_pips_opencv_and_no_tensorrt(board, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    done = cli("doctor")
    assert done.status == 1
    for words in ("L4T: 36.4.3, power mode MAXN_SUPER", "hides JetPack's", "system-site-packages"):
        assert words in done.out


def test_doctor_finds_a_silent_fall_back_to_the_cpu(cli, monkeypatch):
    import onnxruntime

    real = onnxruntime.InferenceSession
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None, raising=False)
    monkeypatch.setattr(
        onnxruntime,
        "InferenceSession",
        lambda graph, options, *_, **more: real(graph, options, ["CPUExecutionProvider"]),
    )
    monkeypatch.setattr(diagnosis, "installed_versions", lambda: {"onnxruntime-gpu": "1.20"})
    found = json.loads(cli("doctor", "--json").out)
    assert found["backends"]["onnxruntime"] is None
    assert "couldn't start CUDA" in found["backends"]["onnxruntime-cuda"]
    assert "silently run on the CPU" in found["problems"][0]["what"]
