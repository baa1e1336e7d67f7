"""How many clips to judge at once, from the cores, the memory and the number of clips.

Threads and batch sizes change PyTorch's rounding. So nothing here depends on `--workers`, on how
much of a run is left, or on how busy the machine is.
"""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from cabinbench.bench.evaluation.evaluator import Evaluator
from cabinbench.core.protocols import suits_threads
from cabinbench.device_profiles.limits import usable_cores, usable_memory
from cabinbench.engines.batching import gpu_memory, largest_batch

_MOST_LANES = 8  # Python's own lock keeps more threads from helping a small model
_FEWEST_IN_BATCH = 4  # one long video has many clips
_HOST_SHARE, _GPU_SHARE = 0.5, 0.25
_ENGINE_BYTES = 256  # for each value of a clip: a guess at an engine's widest layers


@dataclass(frozen=True)
class Sizing:
    at_once: int = 1
    """The clips that the CPU has cores and memory for, in threads or in processes."""
    lane_threads: int = 1
    """For the engine of each of this process's `lanes`."""
    torch_threads: int | None = None
    query_batches: tuple[int, ...] = ()
    """For each engine."""
    gradient_batch: int = 1

    @property
    def lanes(self) -> int:
        return min(self.at_once, _MOST_LANES)

    @property
    def largest_batch(self) -> int:
        return max((self.gradient_batch, *self.query_batches))

    def for_worker(self, threads: int) -> "Sizing":
        """PyTorch must keep its number of threads, so more cores than that go to more lanes."""
        lanes = max(1, min(self.lanes, threads // (self.torch_threads or threads)))
        return replace(self, at_once=lanes, lane_threads=threads // lanes)

    @contextmanager
    def torch_set_up(self) -> Iterator[None]:
        if not self.torch_threads:
            yield
            return
        import torch

        before = torch.get_num_threads()
        torch.set_num_threads(self.torch_threads)
        try:
            yield
        finally:
            torch.set_num_threads(before)


def size_for(evaluator: Evaluator, videos: int, *, runs_pytorch: bool = False) -> Sizing:
    shape, cores = evaluator.engines[0].card.clip, usable_cores()
    for_engine, for_gradient = _ENGINE_BYTES * math.prod(shape.dims), _gradient_bytes(evaluator)
    has_gpu_gradients = evaluator.uses_gradients and evaluator.network.device.type != "cpu"

    def batch(most: int, bytes_a_clip: float) -> int:
        _, memory = gpu_memory() or (0, usable_memory())
        fits = int(_GPU_SHARE * memory // bytes_a_clip)
        return max(1, min(most, fits, max(videos, _FEWEST_IN_BATCH)))

    def query_batch(size: int, is_free: bool) -> int:
        return 1 if not evaluator.uses_queries else batch(size, for_engine) if is_free else size

    at_once = gradient_batch = 1
    if has_gpu_gradients:
        if not (evaluator.network.one_at_a_time or evaluator.plan.runs_others_code):
            gradient_batch = batch(largest_batch(shape), for_gradient)
    elif _can_share_a_process(evaluator):
        fits = int(_HOST_SHARE * usable_memory() // (for_engine + for_gradient))
        at_once = max(1, min(cores, videos, fits))
    torch_threads = None
    if evaluator.uses_gradients or evaluator.source_model or runs_pytorch:
        torch_threads = min(cores // at_once, sys.modules["torch"].get_num_threads())
    return Sizing(
        at_once,
        cores // min(at_once, _MOST_LANES),
        torch_threads,
        tuple(query_batch(e.batching.size, e.batching.padded) for e in evaluator.engines),
        gradient_batch,
    )


def _can_share_a_process(evaluator: Evaluator) -> bool:
    source = evaluator.source_model
    return (
        all(suits_threads(engine.backend) for engine in evaluator.engines)
        and (source is None or suits_threads(source))
        and (not evaluator.uses_gradients or evaluator.network.is_self_contained)
        and not evaluator.plan.runs_others_code
    )


def _gradient_bytes(evaluator: Evaluator) -> int:
    if not evaluator.uses_gradients:
        return 0
    from cabinbench.models.footprint import bytes_for_a_gradient

    try:
        return bytes_for_a_gradient(evaluator.network)
    except Exception:  # the user's code may raise anything, and the attacks will say what
        return sys.maxsize
