"""PyTorch on a real GPU: the back end, the attacks, the comment renderer and training."""

from dataclasses import replace

import numpy as np
import pytest

from cabinbench import workflows
from cabinbench.core.hashes import hash_path
from cabinbench.core.model.description import load_description
from tests.support import (
    SHAPE,
    grey,
    judged_by,
    network_of,
    proposal_of,
    random_clips,
    read_records,
    verdicts_of,
    write_architecture,
    write_model,
)

torch = pytest.importorskip("torch")
pytest.importorskip("torch._dynamo")  # it can't be imported while TensorRT is a stand-in
pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA")]


def on_cuda(network):
    from cabinbench.models.torch_backend import for_gradients

    moved = for_gradients(network)
    assert moved.device.type == "cuda"
    return moved


@pytest.mark.parametrize("factory", ["conv", "recurrent", "attention", "framewise"])
def test_the_logits_are_the_cpus(tmp_path, factory):
    model, clips = write_model(tmp_path, factory), random_clips(3)
    with judged_by(model, "torch") as cpu, judged_by(model, "torch-cuda") as gpu:
        allowed = 1e-3 if factory == "attention" else 1e-4  # its fused layer approximates GELU
        assert np.allclose(gpu.engine.run(clips), cpu.engine.run(clips), atol=allowed)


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
        on_the_host, on_the_gpu = (
            verdicts_of(replace(judge, batching=batching), levels)
            for batching in (replace(judge.batching, find_device=None), judge.batching)
        )
    assert on_the_gpu == on_the_host
    assert {"fooled", "held", "already_wrong"} < {record.status for record in on_the_host}


def test_workers_share_the_gpu_and_change_no_record(scenes, tmp_path):
    model, attacks = write_model(tmp_path, "conv"), ["pgd:steps=3", "bsc:size=6,queries=20"]
    for workers in (1, 2):
        out = tmp_path / str(workers)
        workflows.evaluate(
            model, scenes, out=out, attacks=attacks, backend="torch-cuda", workers=workers
        )
    assert read_records(tmp_path / "1") == read_records(tmp_path / "2")


@pytest.mark.parametrize("factory", ["conv", "recurrent", "attention", "framewise"])
def test_replayed_gradients_are_the_networks_in_any_order(tmp_path, factory):
    from cabinbench.models.accelerate.quick_network import quick_copy

    network = on_cuda(network_of(tmp_path, factory))
    clips = [torch.tensor(clip[None]).cuda().float().requires_grad_() for clip in random_clips(3)]

    def gradients(model):
        with network.running():
            leads = [model(clip)[0].diff() for clip in clips]
            return torch.cat([torch.autograd.grad(leads[n], clips[n])[0] for n in (2, 0, 1)])

    assert quick_copy(network) is not network
    assert torch.allclose(gradients(quick_copy(network)), gradients(network), atol=1e-8)


@pytest.mark.parametrize(
    "factory", ["branches_on_data", "moves_a_plain_tensor", "moves_it_without_waiting"]
)
def test_a_model_that_needs_the_host_is_not_replayed(tmp_path, factory):
    from cabinbench.models.accelerate.quick_network import quick_copy

    network = on_cuda(network_of(tmp_path, factory))
    assert quick_copy(network) is network
    assert proposal_of("pgd", network, grey(124), 0).fools_source
    assert torch.rand(9, device="cuda").std() > 0  # a recording that fails can break the generator


def test_only_a_model_that_cannot_leave_the_cpu_is_attacked_there(tmp_path, brightness, grey_clips):
    from cabinbench.engines.model_source import ModelSource

    model = write_model(tmp_path, "holds_a_plain_tensor")
    devices = [ModelSource(one).crafting_network().device.type for one in (model, brightness)]
    assert devices == ["cpu", "cuda"]
    run = workflows.evaluate(model, grey_clips, out=tmp_path / "run", attacks=["pgd"])
    assert (run.attacks[0].fooled, run.attacks[0].attacked) == (2, 4)


@pytest.mark.parametrize("arch", ["x3d-xs", "i3d", "c3d"])
@pytest.mark.parametrize("adversarial", [None, "pgd"])
def test_a_training_that_is_carried_on_ends_as_an_unbroken_one(scenes, tmp_path, arch, adversarial):
    data = scenes.with_name("unsplit.csv")
    data.write_text(
        "\n".join(row.rsplit(",", 1)[0] for row in scenes.read_text().splitlines()[:17])
    )
    recipe = {"arch": arch, "frames": 8, "size": "112x112", "adversarial": adversarial}
    for name, epochs in (("a", 2), ("b", 1), ("b", 2)):
        training = workflows.train(data, **recipe, epochs=epochs, out=tmp_path / name)
    assert training.device == torch.cuda.get_device_name()
    first, second = (hash_path(tmp_path / name / "weights.safetensors") for name in "ab")
    assert first == second
