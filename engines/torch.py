"""Opening the source model on PyTorch."""

from collections.abc import Iterator
from contextlib import contextmanager

from cabinbench.core.errors import InputError
from cabinbench.core.extras import require
from cabinbench.core.model.probes import make_probes
from cabinbench.core.registry import register
from cabinbench.engines.batching import Batching, batching_on_gpu
from cabinbench.engines.engine import Engine
from cabinbench.engines.opener import EngineOpener, EngineRequest
from cabinbench.runtime.agreement import check_consistency


@register("back end", "torch")
class TorchOpener(EngineOpener):
    runs_pytorch = True
    cuda = False

    def check_usable(self) -> None:
        require("torch", "this back end")
        from cabinbench.models.torch_backend import check_torch_cuda

        if self.cuda:
            check_torch_cuda()

    @contextmanager
    def open(self, request: EngineRequest) -> Iterator[Engine]:
        model = request.model
        if model.options.precisions not in (None, ("fp32",)):
            raise InputError("the torch back end runs fp32 only; leave out --precision")
        model.require_network("the torch back end")
        self.check_usable()
        from cabinbench.models.streaming_network import StreamingTorchBackend
        from cabinbench.models.torch_backend import TorchBackend

        make = StreamingTorchBackend if model.card.state else TorchBackend
        with make(model.network, cuda=self.cuda) as backend:
            check_consistency(backend, make_probes(model.card.clip), "fp32", batch=1)
            batching = (
                batching_on_gpu(model.card.clip)
                if self.cuda and not model.card.state
                else Batching()
            )
            yield Engine(backend, model.network.card, batching=batching)


@register("back end", "torch-cuda")
class TorchCudaOpener(TorchOpener):
    cuda = True
