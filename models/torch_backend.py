"""The PyTorch back end, on the CPU or on CUDA."""

import copy
import logging

import torch

from cabinbench.core.errors import EngineError, MissingPartError, cause_of
from cabinbench.core.model.probes import moving_scene
from cabinbench.core.protocols import Clips, EngineInfo, Logits, Resident
from cabinbench.models.network import Network, copy_sharing_weights
from cabinbench.models.pools import make_pools_repeatable
from cabinbench.runtime.backends.base import CheckedBackend

_log = logging.getLogger(__name__)


def check_torch_cuda(instead: str = "--backend torch") -> None:
    if not torch.cuda.is_available():
        raise MissingPartError(f"PyTorch finds no CUDA device here; use {instead} for the CPU")


def on_device(network: Network, *, cuda: bool) -> Network:
    """A loaded network stays on the CPU, where it is exported; CUDA gets a copy."""
    if not cuda:
        return network
    check_torch_cuda()
    return copy.deepcopy(network).cuda()


def for_gradients(network: Network) -> Network:
    """A copy on CUDA if there is a GPU and the model runs on it, and otherwise the network.

    A model fails on CUDA if, for example, it holds a tensor that is no parameter or buffer.
    """
    if not torch.cuda.is_available():
        return network
    try:
        moved = on_device(network, cuda=True)
        make_pools_repeatable(moved)
        with torch.no_grad(), moved.running():
            moved(torch.tensor(moving_scene(network.card.clip, 0)[None]).cuda().float())
    except Exception as error:  # the user's code may raise anything
        _log.warning("gradients are computed on the CPU, since CUDA failed: %s", cause_of(error))
        return network
    return moved


class TorchBackend(CheckedBackend):
    """Runs the source model itself, with no export."""

    def __init__(self, network: Network, *, cuda: bool = False) -> None:
        super().__init__(network.card)
        self._source, self._cuda = network, cuda
        self.suits_threads = not cuda and network.is_self_contained

    def copy_for_thread(self, threads: int) -> "TorchBackend":
        """PyTorch has one count of threads for the whole process."""
        return type(self)(copy_sharing_weights(self._source), cuda=self._cuda)

    def _open(self) -> None:
        self._network = on_device(self._source, cuda=self._cuda)
        self.info = EngineInfo(
            backend="torch-cuda" if self._cuda else "torch",
            precision="fp32",
            device=self._network.device_name,
            hash=self._source.fingerprint(),
            versions={"torch": str(torch.__version__)},
        )

    def run_resident(self, clips: Resident) -> Logits:
        return self._checked(self._compute(clips), len(clips))

    def _compute(self, clips: Clips | Resident) -> Logits:
        try:
            with torch.no_grad(), self._network.running():
                batch = torch.asarray(clips, device=self._network.device, copy=True).float()
                logits: Logits = self._network(batch).float().cpu().numpy()
        except Exception as error:
            raise EngineError(f"the PyTorch model failed: {cause_of(error)}") from error
        return logits

    def _close(self) -> None:
        del self._network
