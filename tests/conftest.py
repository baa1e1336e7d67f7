import sys
from dataclasses import dataclass

import pytest

from cabinbench import cli as command_line
from cabinbench import workflows
from cabinbench.bench.timing import latency
from cabinbench.core.model.probes import moving_scene
from cabinbench.core.video.encoding import write_lossless
from cabinbench.device_profiles import host
from cabinbench.engines import batching
from tests import footage, stand_ins, support
from tests.stand_ins.cuda import Cuda
from tests.stand_ins.tensorrt import TensorRt


@dataclass
class Finished:
    status: int
    out: str
    err: str

    def refused(self, *words):
        """Exit 2, with one line that has all these words."""
        assert self.status == 2, self.out + self.err
        assert len(self.err.splitlines()) == 1, self.err
        for word in words:
            assert str(word) in self.err


@pytest.fixture
def cli(capfd):
    def run(*arguments):
        capfd.readouterr()
        status = command_line.run([str(argument) for argument in arguments])
        return Finished(status, *capfd.readouterr())

    return run


@pytest.fixture(scope="session")
def brightness(tmp_path_factory):
    """model.yaml of a model whose answers can be worked out by hand."""
    return support.write_model(tmp_path_factory.mktemp("brightness"), "brightness")


@pytest.fixture(scope="session")
def grey_clips(tmp_path_factory):
    """Flat clips: two far from the line, two near it, and one that the model gets wrong."""
    levels = {"calm": [60, 124], "fight": [132, 200, 100]}
    return support.write_grey_clips(tmp_path_factory.mktemp("grey"), levels)


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A clip list of moving scenes with a train and a test split. The labels mean nothing."""
    folder, rows = tmp_path_factory.mktemp("scenes"), ["path,label,split"]
    for index in range(20):
        scene = moving_scene(support.SHAPE, index % 8)[:, :: 1 if index < 8 else -1]
        write_lossless(folder / f"{index}.mkv", scene // (1 + index // 16), support.SHAPE)
        rows.append(
            f"{index}.mkv,{support.CARD.labels[index % 2]},{'test' if index > 11 else 'train'}"
        )
    (folder / "clips.csv").write_text("\n".join(rows))
    return folder / "clips.csv"


@pytest.fixture(scope="session")
def bundle(tmp_path_factory, scenes):
    """The `conv` model at every precision, with its model.yaml beside the folder."""
    model = support.write_model(tmp_path_factory.mktemp("conv"), "conv")
    out = model.parent / "bundle"
    workflows.export(model, out=out, precision="fp32,fp16,int8", calibration=scenes)
    return out


@pytest.fixture(scope="session")
def watcher(tmp_path_factory):
    """A bundle of the brightness model that holds an alarm for 0.6 s, made with no torch."""
    folder = tmp_path_factory.mktemp("watcher")
    workflows.export(footage.write_onnx_model(folder, hold_seconds=0.6), out=folder / "bundle")
    return folder / "bundle"


@pytest.fixture(scope="session")
def drive(tmp_path_factory):
    """6 s at 25 frames a second, with a fight from 2 s to 4 s."""
    return footage.write_drive(tmp_path_factory.mktemp("drive") / "drive.mkv", "ccffcc")


@pytest.fixture(autouse=True)
def _brief_timing(request, monkeypatch):
    if request.path.name != "test_latency.py":
        monkeypatch.setattr(latency, "CALLS", latency.SAMPLES_FOR_P99)


@pytest.fixture(autouse=True)
def _own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("CABINBENCH_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def trt(request, monkeypatch):
    """A stand-in GPU with TensorRT 10.3, or the version given as a parameter."""
    cuda = Cuda()
    tensorrt = TensorRt(getattr(request, "param", "10.3.0"), cuda)
    stand_ins.install(monkeypatch, tensorrt=tensorrt, cuda=cuda)
    monkeypatch.setattr(batching, "_drawing_device", lambda: None)  # it can't read a real one
    yield tensorrt
    stand_ins.uninstall()
    assert (cuda.pushed_on, cuda.allocations) == ([], []), "something was left on the GPU"


@pytest.fixture
def trt_on_real_cuda(monkeypatch):
    """The stand-in TensorRT, under the real pycuda on a real GPU."""
    pytest.importorskip("pycuda.driver")
    from tests.stand_ins.real_cuda import RealCuda

    stand_ins.uninstall()
    monkeypatch.setitem(sys.modules, "tensorrt", TensorRt("10.3.0", RealCuda()))
    yield
    stand_ins.uninstall()


@pytest.fixture
def board(tmp_path_factory, monkeypatch):
    """A folder that mimics the files of an Orin Nano 8GB on JetPack 6.2, taken as the root."""
    root = tmp_path_factory.mktemp("board")
    files = {
        "proc/device-tree/model": "NVIDIA Jetson Developer Kit\0",
        "proc/device-tree/compatible": "nvidia,p3768-0000+p3767-0003\0nvidia,tegra234\0",
        "etc/nv_tegra_release": "# R36 (release), REVISION: 4.3, GCID: 1, BOARD: generic\n",
        "var/lib/nvpmodel/status": "pmode:0002 fmode:quiet",
        "etc/nvpmodel.conf": "# < POWER_MODEL ID=2 NAME=example >\n< POWER_MODEL ID=0 NAME=15W >\n"
        "< POWER_MODEL ID=2 NAME=MAXN_SUPER >\n",
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    monkeypatch.setattr(host, "ROOT", root)
    return root


@pytest.fixture(scope="session")
def shared():
    folder = support.ROOT.parent / "shared"
    if not (folder / "reference").is_dir():
        pytest.skip("the real footage and the reference detector aren't at ../shared")
    return folder


@pytest.fixture(scope="session")
def clip_list(tmp_path_factory):
    """Clips of 2 s. In the test split, one of each class is within 8 levels of the line."""
    folder, rows = tmp_path_factory.mktemp("clips"), ["path,label,split"]
    for split, levels in (("train", (122, 125, 131, 134)), ("test", (100, 124, 132, 170))):
        for level in levels:
            footage.write_drive(folder / f"{level}.mkv", "xx", {"x": level})
            rows.append(f"{level}.mkv,{'fight' if level > 128 else 'calm'},{split}")
    (folder / "clips.csv").write_text("\n".join(rows))
    return folder / "clips.csv"


@pytest.fixture(scope="session")
def flicker(brightness, clip_list):
    """It darkens every frame by 8."""
    out = clip_list.with_name("flicker.json")
    workflows.craft(brightness, clip_list, attack="flicker:steps=20", out=out)
    return out
