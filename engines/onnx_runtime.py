"""Opening a bundle on ONNX Runtime."""

from cabinbench.core.model.description import ModelCard
from cabinbench.core.model.source_section import Precision
from cabinbench.core.protocols import Backend
from cabinbench.core.registry import register
from cabinbench.device_profiles.host import describe_host
from cabinbench.engines.batching import Batching, batching_on_gpu
from cabinbench.engines.opener import GraphOpener
from cabinbench.runtime.backends.onnx_runtime import OnnxRuntimeBackend, import_onnx_runtime


@register("back end", "onnxruntime")
class OnnxRuntimeOpener(GraphOpener):
    cuda = False

    def device_key(self) -> list[object]:
        version = import_onnx_runtime(cuda=self.cuda).__version__
        return [describe_host().processor, self.cuda, version]

    def make_backend(
        self, graph: bytes, card: ModelCard, precision: Precision, spare_cores: int
    ) -> Backend:
        return OnnxRuntimeBackend(
            graph, card, precision=precision, cuda=self.cuda, spare_cores=spare_cores
        )

    def cautions(self, precision: Precision) -> tuple[str, ...]:
        simulated = (
            f"ONNX Runtime only simulates {precision}. TensorRT's verdicts may differ, and this "
            "latency says nothing of its speed."
        )
        return () if precision == "fp32" else (simulated,)

    def batching(self, card: ModelCard) -> Batching:
        return batching_on_gpu(card.clip) if self.cuda else Batching()


@register("back end", "onnxruntime-cuda")
class OnnxRuntimeCudaOpener(OnnxRuntimeOpener):
    cuda = True
