"""What `evaluate` does with no option: threads, their number, and workers for a long job."""

import itertools
import os
import sys
import threading
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from cabinbench import workflows
from cabinbench.attacks.specs import prepare_attack
from cabinbench.bench.evaluation import executors
from cabinbench.bench.evaluation.evaluator import Evaluator
from cabinbench.bench.evaluation.executors import handover, sizing
from cabinbench.bench.evaluation.executors.evaluation_job import EvaluationJob, open_lanes
from cabinbench.bench.evaluation.executors.handover import Handover
from cabinbench.bench.evaluation.executors.lockstep import Lockstep
from cabinbench.bench.evaluation.executors.processes import WorkerProcesses
from cabinbench.bench.evaluation.executors.sizing import Sizing, size_for
from cabinbench.bench.evaluation.executors.threads import ThreadLanes
from cabinbench.bench.evaluation.executors.videos import VideoJudge
from cabinbench.bench.evaluation.outcomes import CleanClip, PendingVideo
from cabinbench.bench.suites.plan import Plan
from cabinbench.core.data.clip_sets import ClipEntry
from cabinbench.core.video.windows import Window, WindowedVideo
from cabinbench.device_profiles import host, limits
from cabinbench.engines.batching import Batching
from cabinbench.engines.engine import Engine
from cabinbench.models.footprint import bytes_for_a_gradient
from tests.support import (
    CARD,
    SEARCHES,
    FunctionEngine,
    grey,
    judged_by,
    network_of,
    read_records,
    write_model,
)

ATTACKS = ["pgd:eps=2,steps=3", "erase", "bsc:size=6,queries=20"]


def have(monkeypatch, *, cores, memory=1 << 36):
    for module in (sizing, executors):
        monkeypatch.setattr(module, "usable_cores", lambda: cores)
    monkeypatch.setattr(sizing, "usable_memory", lambda: memory)


def plan_of(*specs):
    return Plan({spec: prepare_attack(spec, CARD, for_reuse=False) for spec in specs})


@pytest.fixture
def evaluator(tmp_path):
    network = network_of(tmp_path, "conv")
    with judged_by(tmp_path / "model.yaml", "onnxruntime") as engine:
        yield Evaluator([engine], plan_of("pgd:steps=100000"), 0, lambda: network)


@pytest.mark.parametrize(
    ("cores", "videos", "at_once", "lanes", "lane_threads"),
    [(1, 49, 1, 1, 1), (2, 49, 2, 2, 1), (8, 2, 2, 2, 4), (8, 1, 1, 1, 8), (32, 49, 32, 8, 4)],
)
def test_clips_share_the_cores(evaluator, monkeypatch, cores, videos, at_once, lanes, lane_threads):
    have(monkeypatch, cores=cores)
    monkeypatch.setattr(torch, "get_num_threads", lambda: cores)
    found = size_for(evaluator, videos)
    assert (found.at_once, found.lanes, found.lane_threads) == (at_once, lanes, lane_threads)
    assert found.torch_threads == cores // at_once


def test_little_memory_gives_fewer_clips_more_cores_each(evaluator, monkeypatch):
    have(monkeypatch, cores=8, memory=10 * bytes_for_a_gradient(evaluator.network))
    found = size_for(evaluator, 49)
    assert found.at_once < 5
    assert found.lane_threads == 8 // found.at_once


def test_a_gradients_memory_grows_with_the_layers(tmp_path):
    linear, conv = (bytes_for_a_gradient(network_of(tmp_path, f)) for f in ("linear", "conv"))
    assert 4 * grey(0).size < linear < conv


def test_a_batch_is_cut_to_the_job_and_to_the_gpus_memory(monkeypatch):
    engine = Engine(FunctionEngine(np.mean), CARD, batching=Batching(64, padded=True))
    searching = Evaluator([engine], plan_of(SEARCHES[0]))
    monkeypatch.setattr(sizing, "gpu_memory", lambda: (0, 1 << 36))
    assert [size_for(searching, n).query_batches for n in (1, 9, 999)] == [(4,), (9,), (64,)]
    monkeypatch.setattr(sizing, "gpu_memory", lambda: (0, 4 * 5 * 256 * grey(0).size))
    assert size_for(searching, 999).query_batches == (5,)
    assert size_for(replace(searching, plan=plan_of("noise")), 999).largest_batch == 1


def test_a_containers_limits_count(tmp_path, monkeypatch):
    (folder := tmp_path / "sys/fs/cgroup").mkdir(parents=True)
    monkeypatch.setattr(host, "ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    (folder / "cpu.max").write_text("max 100000\n")
    (folder / "memory.max").write_text("max\n")
    assert (limits.usable_cores(), limits.usable_memory() > 1 << 20) == (64, True)
    (folder / "cpu.max").write_text("250000 100000\n")
    (folder / "memory.max").write_text("4096\n")
    assert (limits.usable_cores(), limits.usable_memory()) == (3, 4096)


@pytest.mark.parametrize("backend", ["onnxruntime", "torch"])
def test_threads_change_no_record_and_no_setting(scenes, tmp_path, monkeypatch, backend):
    model, stdout, found = write_model(tmp_path, "conv"), sys.stdout, []
    for cores in (1, 3):
        have(monkeypatch, cores=cores)
        out = tmp_path / str(cores)
        run = workflows.evaluate(model, scenes, out=out, attacks=ATTACKS, backend=backend, limit=12)
        found.append((read_records(out), run.self_checks))
    assert found[0] == found[1]
    assert sys.stdout is stdout and torch.backends.cudnn.enabled


def test_a_model_that_keeps_values_on_itself_is_not_shared(evaluator):
    with ExitStack() as held:
        lanes, both = open_lanes(evaluator, Sizing(2, 1, 1), held), threading.Barrier(2, timeout=60)
        networks = lanes.run([lambda lane: (both.wait(), lane.network)[1]] * 2)
    assert isinstance(lanes, ThreadLanes)
    assert len({id(network.body.module) for network in (*networks, evaluator.network)}) == 3


def test_a_model_that_passes_values_through_a_hook_gets_one_lane(evaluator, monkeypatch):
    have(monkeypatch, cores=4)
    assert size_for(evaluator, 49).lanes == 4
    kept = {}
    evaluator.network.body.module[0].register_forward_hook(lambda *passed: kept.update(x=passed[2]))
    assert size_for(evaluator, 49).lanes == 1


@pytest.mark.parametrize(
    ("torch_threads", "cores", "lanes"), [(1, 1, 1), (1, 8, 8), (2, 8, 4), (4, 2, 1), (None, 8, 1)]
)
def test_a_workers_spare_cores_go_to_lanes(torch_threads, cores, lanes):
    own = Sizing(16, 2, torch_threads).for_worker(cores)
    assert (own.lanes, own.lane_threads, own.torch_threads) == (
        lanes,
        cores // lanes,
        torch_threads,
    )


def test_the_papers_agents_keep_their_own_random_numbers(brightness, scenes, tmp_path, monkeypatch):
    for cores in (1, 4):
        have(monkeypatch, cores=cores)
        attacks = ["bsc:search=rl,size=6,queries=5"]
        workflows.evaluate(brightness, scenes, out=tmp_path / str(cores), attacks=attacks, limit=16)
    assert read_records(tmp_path / "1") == read_records(tmp_path / "4")


def test_a_users_attack_stays_on_the_callers_thread(brightness, grey_clips, monkeypatch):
    have(monkeypatch, cores=4)
    threads = set()

    def noting(clip, rng):
        threads.add(threading.get_ident())
        return clip

    workflows.evaluate(brightness, grey_clips, attacks=[noting])
    assert threads == {threading.get_ident()}


def test_an_error_in_one_lane_ends_a_long_attack_in_another(evaluator):
    began, before = threading.Event(), set(threading.enumerate())

    def attack(lane):
        began.set()
        return lane.attempt(
            lane.engines[0], CleanClip("a", 0, grey(9)), *lane.plan.attacks.values()
        )

    def fail(lane):
        began.wait()
        raise KeyboardInterrupt

    with ExitStack() as held, pytest.raises(KeyboardInterrupt):
        open_lanes(evaluator, Sizing(2, 1, 1), held).run([attack, fail])
    assert set(threading.enumerate()) <= before


def test_windows_that_finish_out_of_order_are_recorded_in_order_and_few_wait(tmp_path):
    """The first window holds for all its queries, and each later one falls at its first."""
    backend = FunctionEngine(lambda clip: 1 if np.ptp(clip) and clip.min() > 0 else -1)
    engine = Engine(backend, CARD, batching=Batching(2))
    evaluator, levels = Evaluator([engine], plan_of(SEARCHES[0])), range(40)
    windows = WindowedVideo([Window(grey(level), float(level)) for level in levels], 41.0)
    video = PendingVideo(
        ClipEntry("a", "a", tmp_path, 0, "a", "", labels=("calm",)), decoded=windows
    )
    (judged,) = VideoJudge(evaluator, Lockstep(evaluator, Sizing(query_batches=(2,)))).judge(
        [video]
    )
    attacked = [*judged.outcomes.values()][1].windows
    assert [window.verdict.start for window in attacked] == list(levels)
    seen = [int(clip.min()) for clip in backend.seen]
    assert max(seen[: len(seen) - seen[::-1].index(0)]) == 7


def hurry(monkeypatch, *, busy_cores, seconds_a_task):
    """Each look at the clock is that much later, and the job waits until its workers are ready."""
    ticks = itertools.count(0, seconds_a_task), itertools.count(0, seconds_a_task * busy_cores)
    clocks = {"clock": ticks[0].__next__, "cpu_clock": ticks[1].__next__}
    monkeypatch.setattr(executors, "Handover", partial(Handover, **clocks))
    background, started = handover.in_background, []

    def at_once(function):
        started.append((future := background(function)).result())
        return future

    monkeypatch.setattr(handover, "in_background", at_once)
    monkeypatch.setattr(handover, "processes_that_fit", lambda: 2)
    have(monkeypatch, cores=2)
    return started


def test_a_long_job_that_leaves_cores_idle_moves_to_workers(scenes, tmp_path, monkeypatch):
    evaluate = partial(workflows.evaluate, write_model(tmp_path, "conv"), scenes, attacks=ATTACKS)
    evaluate(out=tmp_path / "here", workers=1, limit=12)
    started, sent, judge = (
        hurry(monkeypatch, busy_cores=1, seconds_a_task=60),
        [],
        WorkerProcesses._judge,
    )
    monkeypatch.setattr(WorkerProcesses, "_judge", lambda *given: sent.append(1) or judge(*given))
    evaluate(out=tmp_path / "moved", limit=12)
    assert started == [True] and 0 < len(sent) < 12
    assert read_records(tmp_path / "moved") == read_records(tmp_path / "here")


@pytest.mark.parametrize(("busy_cores", "seconds"), [(1.9, 60), (1, 1)])
def test_no_worker_starts_for_busy_cores_or_a_short_job(
    brightness, scenes, monkeypatch, busy_cores, seconds
):
    started = hurry(monkeypatch, busy_cores=busy_cores, seconds_a_task=seconds)
    workflows.evaluate(brightness, scenes, attacks=["noise"], limit=12)
    assert started == []


def test_a_job_whose_workers_cannot_start_ends_here(brightness, scenes, monkeypatch):
    started = hurry(monkeypatch, busy_cores=1, seconds_a_task=60)
    monkeypatch.setattr(EvaluationJob, "like", lambda *_, **__: 1 / 0)
    run = workflows.evaluate(brightness, scenes, attacks=["noise"], limit=12)
    assert (started, run.data.clips) == ([False], 12)
