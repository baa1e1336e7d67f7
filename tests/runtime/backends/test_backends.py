import os
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import torch

from cabinbench.core.errors import EngineError
from tests.support import grey, opened, write_model

HAS_CUDA = {
    "torch-cuda": torch.cuda.is_available(),
    "onnxruntime-cuda": "CUDAExecutionProvider" in onnxruntime.get_available_providers(),
}
BACKENDS = ["onnxruntime", "torch"] + [
    pytest.param(name, marks=[pytest.mark.gpu, pytest.mark.skipif(not has, reason="no CUDA here")])
    for name, has in HAS_CUDA.items()
]


@pytest.mark.parametrize("name", BACKENDS)
def test_the_contract(tmp_path, name):
    with opened(write_model(tmp_path, "nan_when_dark"), name) as backend:
        assert backend.info.backend == name
        logits = backend.run(np.stack([grey(108), grey(168), grey(128)]))
        assert logits.dtype == np.float32
        assert np.allclose(logits, [[1, -1], [-2, 2], [0, 0]], atol=1e-2)
        assert backend.run(grey(0)[None][:0]).shape == (0, 2)
        for bad in (grey(128), grey(128)[None].astype(np.float32)):
            with pytest.raises(EngineError, match="takes uint8 clips"):
                backend.run(bad)
        with pytest.raises(EngineError, match="NaN"):
            backend.run(grey(10)[None])
    with pytest.raises(EngineError, match="'with' block"):
        backend.run(grey(128)[None])


@pytest.mark.parametrize("name", [name for name, has in HAS_CUDA.items() if not has])
def test_a_missing_device_is_an_error_and_no_fall_back(cli, brightness, grey_clips, name):
    cli("predict", brightness, grey_clips.parent / "calm/60.mkv", "--backend", name).refused("CUDA")


def test_with_no_gpu_tensorrt_is_refused_in_one_line(brightness, grey_clips, tmp_path):
    """The library is there, as with tensorrt-rtx, and would crash if it were used."""
    (tmp_path / "tensorrt.py").write_text("from tensorrt_rtx import *")
    command = [sys.executable, "-m", "cabinbench", "evaluate", brightness, grey_clips]
    command += ["--backend", "tensorrt", "--out", tmp_path / "run"]
    for path in ("", str(tmp_path)):
        hidden = os.environ | {"PYTHONPATH": path, "CUDA_VISIBLE_DEVICES": ""}
        done = subprocess.run(command, env=hidden, capture_output=True, text=True, check=False)
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
        assert "the tensorrt back end" in done.stderr
    assert not (tmp_path / "run").exists()


def test_telemetry_is_off_before_any_library_loads():
    clean = {key: value for key, value in os.environ.items() if "TELEMETRY" not in key}
    code = "import cabinbench, os; print(os.environ['ORT_DISABLE_TELEMETRY'])"
    assert subprocess.check_output([sys.executable, "-c", code], env=clean, text=True) == "1\n"
