"""The Python API: a function for each command. Failures are raised as `CabinbenchError`."""

from cabinbench.bench.runs.folder import open_run
from cabinbench.core.errors import CabinbenchError
from cabinbench.engines.in_memory import Model
from cabinbench.workflows.benchmarking import bench
from cabinbench.workflows.building import build
from cabinbench.workflows.comparing import compare
from cabinbench.workflows.crafting import craft
from cabinbench.workflows.demonstration import demo
from cabinbench.workflows.describing import init
from cabinbench.workflows.diagnosis import doctor
from cabinbench.workflows.evaluation import evaluate
from cabinbench.workflows.exporting import export
from cabinbench.workflows.inspection import inspect
from cabinbench.workflows.prediction import predict
from cabinbench.workflows.profiling import layers
from cabinbench.workflows.replaying import replay
from cabinbench.workflows.reporting import report
from cabinbench.workflows.running import run
from cabinbench.workflows.scoring import round_trip, score
from cabinbench.workflows.tracking import history
from cabinbench.workflows.training import train

__all__ = [
    "CabinbenchError",
    "Model",
    "bench",
    "build",
    "compare",
    "craft",
    "demo",
    "doctor",
    "evaluate",
    "export",
    "history",
    "init",
    "inspect",
    "layers",
    "open_run",
    "predict",
    "replay",
    "report",
    "round_trip",
    "run",
    "score",
    "train",
]
