"""What `layers` stores. Times are in milliseconds, and errors in logits."""

from typing import Literal

from pydantic import BaseModel

from cabinbench.core.model.description import ModelCard
from cabinbench.core.model.mixture import Mixture
from cabinbench.core.protocols import EngineInfo
from cabinbench.device_profiles.host import Host

FORMAT = 1
REFORMATTING = "reformatting"
"""The kind of a layer that only changes a tensor's layout or type."""
WITHIN = 0.1
"""How near the layers' times must add up to the unprofiled time, or else the result says why."""


class Layer(BaseModel):
    """What the back end runs as one step, which may be several ONNX nodes fused."""

    name: str
    nodes: list[str]
    operators: list[str]
    module: str | None
    block: str | None
    kind: str
    ms: float
    share: float
    """Of the unprofiled time."""
    precision: str
    """That of its inputs, as the back end reports them. It may be `unknown`."""
    error: float | None = None
    """The largest of its nodes' errors. It is None for a NaN, or if none was measured."""

    @property
    def label(self) -> str:
        return self.module or (self.nodes[0] if self.nodes else self.name)


class Total(BaseModel):
    name: str
    layers: int
    ms: float
    share: float


class NodeError(BaseModel):
    node: str
    module: str | None
    error: float | None
    """The most that it moves a margin, when it alone is in the lower precision. None is a NaN."""


class Fault(BaseModel):
    """The first node that gives a value which isn't a finite number."""

    kind: Literal["overflow", "nan"]
    node: str
    module: str | None
    clips_lost: int
    """How many clips end with NaN or infinity among their logits."""


class Rounding(BaseModel):
    """What the precision does to the answers. It is simulated on ONNX Runtime's CPU."""

    clips: int
    generated: bool
    """Whether the clips are the probes."""
    error: float | None = None
    """The most that a margin moves with all the layers together, on clips with finite logits."""
    nodes: list[NodeError] = []
    clips_a_node: int = 0
    """Each node is tried on this many of the clips, those with the largest error."""
    faults: list[Fault] = []
    mixture: Mixture | None = None


class LayersResult(BaseModel):
    """What `layers` returns and stores."""

    format: int = FORMAT
    finished: str
    model: ModelCard
    engine: EngineInfo
    variant: str | None
    host: Host
    calls: int
    unprofiled_ms: float
    """The median call with no profiler. On TensorRT it is the GPU's work, without the copies."""
    profiled_ms: float
    layers_ms: float
    """The sum of the layers' times."""
    why_not: str | None
    """Why that sum isn't within 10% of the unprofiled time, if it isn't."""
    layers: list[Layer]
    """In the order that they run."""
    blocks: list[Total]
    kinds: list[Total]
    reformatting: Total
    """It is in neither `blocks` nor `kinds`."""
    rounding: Rounding | None
    cautions: list[str]
