"""Bench results with known figures."""

from cabinbench.bench.timing.budgets import judge_budgets
from cabinbench.bench.timing.camera_figures import camera_figures
from cabinbench.bench.timing.percentiles import spread_of
from cabinbench.bench.timing.results import (
    BenchResult,
    CameraSamples,
    ProcessSample,
    SensorReading,
    SingleClipFigures,
    TimedWindow,
)
from cabinbench.device_profiles.host import describe_host
from cabinbench.device_profiles.profiles import Camera, load_profile
from cabinbench.runtime.backends.timing import Calls
from tests.support import CARD, FunctionEngine


def watched(latency=lambda time: 20, celsius=lambda time: 50, watts=10, memory=500, seconds=400):
    return CameraSamples(
        camera=Camera(),
        rate=5,
        windows=[TimedWindow(time=n / 5, latency=latency(n / 5)) for n in range(5 * seconds)],
        stages={},
        readings=[SensorReading(time=t, celsius=celsius(t), watts=watts) for t in range(seconds)],
        overcurrent_events=0,
        peak_memory_mb=memory,
        other_programs={},
    )


def result_of(seen=None, profile="orin-nano-8gb", calls=(10,) * 500):
    blocks = [
        ProcessSample(cold_start=900, warm_up=[30], calls=Calls(total=calls), peak_memory_mb=400)
    ] * 8
    result = BenchResult(
        finished="",
        model=CARD,
        engine=FunctionEngine.info,
        host=describe_host(),
        profile=load_profile(profile),
        versions={},
        clips="generated clips",
        cautions=[],
        single=SingleClipFigures(latency=spread_of(calls), stages={}, blocks=blocks),
        camera=seen and camera_figures(seen, 200),
        throughput=[],
        budgets=[],
    )
    result.budgets = judge_budgets(result)
    return result
