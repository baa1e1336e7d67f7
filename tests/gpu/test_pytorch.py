"""PyTorch on a real GPU: the back end, the attacks, the comment renderer and training."""

from dataclasses import replace

import numpy as np
import pytest

from cabinbench import workflows
from cabinbench.bench.batching import Batching
from cabinbench.core.description import load_description
from tests.support import (
    SHAPE,
    judged_by,
    network_of,
    proposal_of,
    random_clips,
    read_records,
    records_of,
    write_architecture,
    write_model,
)

torch = pytest.importorskip("torch")
pytest.importorskip("torch._dynamo")  # it can't be imported while TensorRT is a stand-in
pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA")]


def on_cuda(network):
    from cabinbench.models.torch_backend import on_device

    return on_device(network, cuda=True)


@pytest.mark.parametrize("factory", ["conv", "recurrent", "attention", "framewise"])
def test_the_logits_are_the_cpus(tmp_path, factory):
    model, clips = write_model(tmp_path, factory), random_clips(3)
    with judged_by(model, "torch") as cpu, judged_by(model, "torch-cuda") as gpu:
        assert np.allclose(gpu.engine.run(clips), cpu.engine.run(clips), atol=1e-4)


@pytest.mark.parametrize("factory", ["conv", "recurrent", "attention", "framewise"])
@pytest.mark.parametrize("spec", ["fgsm", "pgd:steps=5", "apgd:steps=5,norm=l2", "cw:steps=5"])
def test_an_attack_repeats_and_does_the_harm_that_the_cpus_does(tmp_path, factory, spec):
    network, (clip,) = network_of(tmp_path, factory), random_clips(1)

    def lead(pixels):
        return float(network(torch.tensor(pixels[None]).float())[0].diff())

    label, copy = int(lead(clip) > 0), on_cuda(network)
    cpu, first, again = (proposal_of(spec, n, clip, label).clip for n in (network, copy, copy))
    assert np.array_equal(first, again)
    assert lead(first) - lead(clip) == pytest.approx(lead(cpu) - lead(clip), rel=0.1)


@pytest.mark.parametrize("name", ["x3d-xs", "i3d", "c3d", "lrcn"])
def test_the_architectures_gradients_repeat(tmp_path, name):
    from cabinbench.models.network import load_network

    shape = SHAPE.model_copy(update={"frames": 8, "height": 112, "width": 112})
    network = on_cuda(load_network(load_description(write_architecture(tmp_path, name, shape))))
    (clip,) = random_clips(1, shape=shape)
    first, again = (proposal_of("pgd:steps=10", network, clip, 0).clip for _ in range(2))
    assert np.array_equal(first, again)


@pytest.mark.parametrize("backend", ["torch-cuda", "tensorrt"])
def test_comments_drawn_on_the_gpu_change_no_record(brightness, request, backend):
    if backend == "tensorrt":
        request.getfixturevalue("trt_on_real_cuda")
    levels = [60, 118, 122, 200, 126]
    with judged_by(brightness, backend) as judge:
        assert judge.batching.find_device() == "cuda"
        alone, together = (
            records_of(replace(judge, batching=batching), levels)
            for batching in (Batching(), judge.batching)
        )
    assert together == alone
    assert {"fooled", "held", "already_wrong"} < {record.status for record in alone}


def test_workers_share_the_gpu_and_change_no_record(scenes, tmp_path):
    model, attacks = write_model(tmp_path, "conv"), ["pgd:steps=3", "bsc:size=6,queries=20"]
    for workers in (1, 2):
        out = tmp_path / str(workers)
        workflows.evaluate(
            model, scenes, out=out, attacks=attacks, backend="torch-cuda", workers=workers
        )
    assert read_records(tmp_path / "1") == read_records(tmp_path / "2")
