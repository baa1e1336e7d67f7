"""The back end's logic, on the stand-ins."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from cabinbench.core.errors import EngineError, MissingPartError
from cabinbench.core.model.bundle import load_bundle
from cabinbench.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from cabinbench.runtime.backends.tensorrt.gpu import find_gpu
from tests.stand_ins.cuda import COMPUTE_MS, COPY_MS
from tests.support import CARD, random_clips

CLIPS = random_clips(14)


@pytest.fixture(scope="module")
def graph(bundle):
    return load_bundle(bundle).files["model-fp32.onnx"]


@pytest.fixture(scope="module")
def expected(graph):
    with OnnxRuntimeBackend(graph, CARD) as engine:
        return engine.run(CLIPS)


@pytest.fixture
def backend(trt, graph):
    from cabinbench.runtime.backends.tensorrt.backend import TensorRtBackend

    return lambda batches=((1, 1), (1, 4)): TensorRtBackend(
        trt.plan(graph, batches), CARD, precision="fp32"
    )


@pytest.mark.parametrize("batches", [[(1, 1), (1, 4)], [(1, 1)], [(3, 3)], [(2, 5)]])
def test_any_number_of_clips_gets_its_own_answers(trt, backend, expected, batches):
    with backend(batches) as engine:
        buffers = len(trt.cuda.page_locked), len(trt.cuda.allocations)
        answers = [engine.run(CLIPS[-count:]) for count in (1, 14, 3, 4, 5, 9, 1)]
        assert (len(trt.cuda.page_locked), len(trt.cuda.allocations)) == buffers
    for logits in answers:  # compared last, since a view of a reused buffer would have changed
        assert np.allclose(logits, expected[-len(logits) :], atol=1e-4)


def test_one_clip_takes_the_profile_tuned_for_it(trt, backend):
    with backend() as engine:
        engine.run(CLIPS[:1])
        engine.run(CLIPS[:7])
    assert trt.batches == [(1, 1), (4, 4), (3, 4)]


def test_copies_overlap_compute_and_are_timed_apart(trt, backend):
    with backend() as engine:
        engine.run(CLIPS[:12])
        stages = {"copy_in": 3 * COPY_MS, "compute": 3 * COMPUTE_MS, "copy_out": 3 * COPY_MS}
        assert engine.stage_ms == stages
    assert trt.cuda.host_clock == sum(stages.values()) - 2 * COPY_MS


@pytest.mark.parametrize("call", ["set_input_shape", "set_tensor_address", "execute_async_v3"])
def test_a_false_return_is_an_error_and_spoils_no_later_call(trt, backend, expected, call):
    with backend() as engine:
        engine.run(CLIPS[:4])
        trt.on_input = lambda clips: trt.refused.add(call) or clips  # from the third part on
        with pytest.raises(EngineError, match=f"TensorRT couldn't .*: {call} was refused$"):
            engine.run(CLIPS)
        assert not any(stream.queue for stream in trt.cuda.streams.values())
        trt.refused, trt.on_input = set(), lambda clips: clips
        assert np.allclose(engine.run(CLIPS[5:]), expected[5:], atol=1e-4)


@pytest.mark.parametrize(
    "fault",
    [lambda y: y * np.float32([1, np.nan]), lambda y: y + np.inf, lambda y: y[:-1], lambda y: None],
    ids=["NaN", "infinity", "a row unwritten", "nothing written"],
)
def test_an_answer_that_is_missing_or_no_number_is_an_error(trt, backend, fault):
    with backend() as engine:
        engine.run(CLIPS[:3])
        trt.on_output = fault
        with pytest.raises(EngineError, match="NaN or infinity"):
            engine.run(CLIPS[:3])


@pytest.mark.parametrize(
    "call",
    ["deserialize_cuda_engine", "create_execution_context", "set_optimization_profile_async"],
)
def test_a_failure_while_opening_names_its_reason(trt, backend, call):
    trt.refused.add(call)
    with pytest.raises(EngineError, match=f"{call} was refused"), backend():
        pass


def test_running_out_of_memory_frees_what_was_taken(trt, backend):
    trt.cuda.allocations_left = 3
    with pytest.raises(EngineError, match=r"CUDA failed: .*out of memory"), backend():
        pass
    assert trt.cuda.allocations == []


def test_an_error_in_the_block_frees_everything(trt, backend):
    with pytest.raises(KeyError), backend() as engine:
        engine.run(CLIPS)
        engine.run(CLIPS[:1])
        assert len(trt.alive) == 4  # the runtime, the engine and two contexts
        raise KeyError
    assert (len(trt.alive), trt.cuda.allocations) == (0, [])


def test_another_thread_is_refused(backend):
    with backend() as engine, ThreadPoolExecutor() as pool:
        assert "only on the thread" in str(pool.submit(engine.run, CLIPS).exception())


def test_with_no_device_tensorrt_is_never_called(trt, backend):
    trt.cuda.devices = 0
    with pytest.raises(MissingPartError, match="CUDA finds none"), backend():
        pass
    assert trt.loaded == []


def test_a_driver_that_will_not_start_is_named(trt):
    def init():
        raise trt.cuda.Error("cuInit failed: unknown error")

    trt.cuda.init = init
    with pytest.raises(MissingPartError, match="CUDA won't start: cuInit failed"):
        find_gpu()


def test_a_missing_dla_compiler_gets_its_package(board, tmp_path, monkeypatch):
    missing = "libnvdla_compiler.so: cannot open shared object file: No such file or directory"
    (tmp_path / "tensorrt.py").write_text(f"raise ImportError({missing!r})")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "tensorrt", raising=False)
    with pytest.raises(MissingPartError, match=r"sudo apt install nvidia-l4t-dla-compiler$"):
        find_gpu()
