"""The Python API: a function for each command. Failures are raised as `CabinbenchError`.

Each is imported when it is first used, so that no command waits for the others' libraries.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cabinbench.bench.runs.folder import open_run as open_run
    from cabinbench.core.errors import CabinbenchError as CabinbenchError
    from cabinbench.engines.in_memory import Model as Model
    from cabinbench.workflows.benchmarking import bench as bench
    from cabinbench.workflows.building import build as build
    from cabinbench.workflows.comparing import compare as compare
    from cabinbench.workflows.crafting import craft as craft
    from cabinbench.workflows.demonstration import demo as demo
    from cabinbench.workflows.describing import init as init
    from cabinbench.workflows.diagnosis import doctor as doctor
    from cabinbench.workflows.evaluation import evaluate as evaluate
    from cabinbench.workflows.exporting import export as export
    from cabinbench.workflows.inspection import inspect as inspect
    from cabinbench.workflows.prediction import predict as predict
    from cabinbench.workflows.profiling import layers as layers
    from cabinbench.workflows.replaying import replay as replay
    from cabinbench.workflows.reporting import report as report
    from cabinbench.workflows.running import run as run
    from cabinbench.workflows.scoring import round_trip as round_trip
    from cabinbench.workflows.scoring import score as score
    from cabinbench.workflows.tracking import history as history
    from cabinbench.workflows.training import train as train

_HOMES = {
    "CabinbenchError": "core.errors",
    "Model": "engines.in_memory",
    "bench": "workflows.benchmarking",
    "build": "workflows.building",
    "compare": "workflows.comparing",
    "craft": "workflows.crafting",
    "demo": "workflows.demonstration",
    "doctor": "workflows.diagnosis",
    "evaluate": "workflows.evaluation",
    "export": "workflows.exporting",
    "history": "workflows.tracking",
    "init": "workflows.describing",
    "inspect": "workflows.inspection",
    "layers": "workflows.profiling",
    "open_run": "bench.runs.folder",
    "predict": "workflows.prediction",
    "replay": "workflows.replaying",
    "report": "workflows.reporting",
    "round_trip": "workflows.scoring",
    "run": "workflows.running",
    "score": "workflows.scoring",
    "train": "workflows.training",
}

if not TYPE_CHECKING:  # so that a type checker still finds a misspelt name
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
        return getattr(import_module(f"cabinbench.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
