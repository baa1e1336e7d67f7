"""Back ends that aren't ours: the example package, and classes that a program registers."""

import shutil
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

from cabinbench import workflows
from cabinbench.core import registry
from cabinbench.core.errors import EngineError, InputError
from cabinbench.engines.plugin import BackendPlugin
from cabinbench.runtime.backends.onnx_runtime import open_session
from tests.support import ROOT, read_records, read_run


@pytest.fixture
def example(tmp_path, monkeypatch):
    """examples/backend, on the path with the entry point that its own pyproject.toml declares."""
    if not find_spec("openvino"):  # only the example imports it, with its telemetry off
        pytest.skip("OpenVINO isn't installed")
    folder = shutil.copytree(ROOT / "examples/backend", tmp_path / "package")
    describe = [sys.executable, "-c", "import setuptools; setuptools.setup()", "-q", "egg_info"]
    subprocess.run(describe, cwd=folder, check=True)
    monkeypatch.syspath_prepend(folder)


@pytest.fixture
def register(monkeypatch):
    """Registers a back end `mine`, which is ONNX Runtime behind `feed`, and can't be imported."""
    monkeypatch.setitem(registry._registered, "back end", dict(registry._registered["back end"]))

    def add(feed=lambda clips: clips, **attributes):
        class Loaded:
            def __init__(self, graph):
                self.session = open_session(graph)

            def run(self, clips):
                return self.session.run(None, {"clips": np.ascontiguousarray(feed(clips))})[0]

        members = {"load": lambda self, graph, card, threads: Loaded(graph)}
        members |= attributes or {"device": "cpu", "versions": {}}
        registry.register("back end", "mine")(type("Mine", (BackendPlugin,), members))

    return add


def verdicts(run):
    return sorted((r["id"], r["condition"], r["status"]) for r in read_records(run))


def test_the_example_gives_onnx_runtimes_verdicts_also_in_workers(
    example, cli, bundle, scenes, tmp_path
):
    options = [bundle, scenes, "--limit", 4, "--attack", "square:queries=10"]
    assert cli("evaluate", *options, "--out", tmp_path / "ours").status == 0
    for workers in (1, 2):
        run = tmp_path / f"with-{workers}"
        done = cli("evaluate", *options, "--backend=openvino", "--workers", workers, "--out", run)
        assert done.status == 0, done.err
        (engine,) = read_run(run)[0]["engines"]
        assert (engine["backend"], list(engine["versions"])) == ("openvino", ["openvino"])
        assert verdicts(run) == verdicts(tmp_path / "ours")
    assert workflows.doctor().backends["openvino"] is None
    cli("predict", bundle, scenes.parent / "0.mkv", "--backend=openvin").refused("'openvino'?")


def test_one_that_a_notebook_registers_reaches_the_timing_process(register, watcher, tmp_path):
    register()
    options = {"scenarios": "throughput", "seconds": 0.1, "backend": "mine"}
    result = workflows.bench(watcher, out=tmp_path / "bench.json", **options)
    assert (result.engine.name, result.engine.device) == ("mine-fp32", result.host.cpu_name)
    assert result.throughput[0].calls


@pytest.mark.parametrize(
    ("feed", "words"),
    [
        (lambda clips: clips[..., ::-1], "mine-fp32 disagrees with"),
        (lambda clips: clips[:1], "mine-fp32 gave shape"),
        (lambda clips: 1 / 0, "mine-fp32 failed: division by zero"),
    ],
)
def test_a_wrong_one_is_refused_and_doctor_says_so(register, bundle, scenes, feed, words):
    register(feed)
    with pytest.raises(EngineError, match=words):
        list(workflows.predict(bundle, [scenes.parent / "0.mkv"], backend="mine"))
    assert words in workflows.doctor().backends["mine"]


def test_one_must_say_where_it_computes(register, bundle):
    register(versions={})
    with pytest.raises(InputError, match="has no 'device'"):
        list(workflows.predict(bundle, [], backend="mine"))
