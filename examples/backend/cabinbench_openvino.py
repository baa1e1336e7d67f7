"""OpenVINO on the CPU, as a back end: `--backend openvino`, after `pip install` of this folder."""

import sys

from cabinbench.plugins import BackendPlugin

sys.modules["openvino_telemetry"] = None  # otherwise importing OpenVINO sends a usage report

import openvino  # noqa: E402


class CompiledGraph:
    def __init__(self, graph, threads):
        core = openvino.Core()
        # By default OpenVINO computes in bfloat16 where the processor has it, and the check
        # against the bundle would then refuse the engine.
        settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
        self._model = core.compile_model(core.read_model(graph), "CPU", settings)

    def run(self, clips):
        return self._model(clips)[0]


class OpenVino(BackendPlugin):
    device = "cpu"
    versions = {"openvino": openvino.__version__}  # noqa: RUF012

    def load(self, graph, card, threads):
        return CompiledGraph(graph, threads)
