"""A third party's back end, made from any library that runs an ONNX graph."""

from abc import abstractmethod

import numpy as np

from cabinbench.core.errors import EngineError, InputError, cause_of
from cabinbench.core.hashes import hash_bytes
from cabinbench.core.model.description import ModelCard
from cabinbench.core.model.source_section import Precision
from cabinbench.core.protocols import Backend, Clips, EngineInfo, Logits
from cabinbench.core.user_code import running_user_code
from cabinbench.device_profiles.host import describe_host
from cabinbench.engines.opener import GraphOpener
from cabinbench.runtime.backends.base import CheckedBackend, RunsClips


class BackendPlugin(GraphOpener):
    """Subclass it, set `device` and `versions`, and write `load`. Its engines get the same check
    against the bundle as those of ONNX Runtime.
    """

    device: str
    """`cpu`, or the name of the accelerator that it computes on."""
    versions: dict[str, str]
    """The version of each library that its answers depend on."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        for attribute in ("device", "versions"):
            if not hasattr(self, attribute):
                raise InputError(f"the back end '{name}' has no '{attribute}'; set it in its class")

    @abstractmethod
    def load(self, graph: bytes, card: ModelCard, threads: int) -> RunsClips:
        """Load an ONNX graph, to compute on at most `threads` threads.

        The result's `run(clips)` takes uint8 of shape (N, T, H, W, 3), and gives logits of shape
        (N, labels). If the result has a `close()`, that is called at the end.
        """

    def device_key(self) -> list[object]:
        return [describe_host().processor, self.name, self.device, self.versions]

    def make_backend(
        self, graph: bytes, card: ModelCard, precision: Precision, spare_cores: int
    ) -> Backend:
        return _PluginBackend(self, graph, card, precision, spare_cores)


def _takes_one_clip(graph: bytes) -> bool:
    import onnx

    from cabinbench.export.graphs import dims_of

    return dims_of(onnx.load_from_string(graph).graph.input[0])[0] == 1


class _PluginBackend(CheckedBackend):
    def __init__(
        self, plugin: BackendPlugin, graph: bytes, card: ModelCard, precision: str, spare_cores: int
    ) -> None:
        super().__init__(card)
        if card.state:
            raise InputError(
                f"the back end '{plugin.name}' can't carry a streaming model's state; "
                "use onnxruntime or tensorrt"
            )
        host, self._singly = describe_host(), _takes_one_clip(graph)
        device = host.cpu_name if plugin.device.lower() == "cpu" else plugin.device
        self.info = EngineInfo(plugin.name, precision, device, hash_bytes(graph), plugin.versions)
        self._load = lambda: plugin.load(graph, card, max(1, host.cores - spare_cores))

    def _open(self) -> None:
        with running_user_code(f"loading the graph on {self.info.backend}", EngineError):
            self._loaded = self._load()

    def _compute(self, clips: Clips) -> Logits:
        if self._singly and len(clips) > 1:
            return np.concatenate([self._compute(clip[None]) for clip in clips])
        # Not `running_user_code`: this runs on a thread of the live loop, and redirecting
        # standard output here would redirect it for every thread.
        try:
            return np.array(self._loaded.run(clips), np.float32)  # a library may reuse its buffer
        except Exception as error:  # a package's code may raise anything
            raise EngineError(f"{self.info.name} failed: {cause_of(error)}") from error

    def _close(self) -> None:
        if close := getattr(self._loaded, "close", None):
            close()
        del self._loaded
