import argparse

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from cabinbench.core.errors import InputError
from cabinbench.models.weights import load_weights
from tests import networks
from tests.support import network_of, write_model


@pytest.fixture
def trained():
    return {key: tensor + 1 for key, tensor in networks.conv().state_dict().items()}


@pytest.mark.parametrize("prefix", ["", "module.", "_orig_mod.module.", "model."])
@pytest.mark.parametrize("form", ["safetensors", "bare", "state_dict", "module"])
def test_weights_load_as_people_save_them(tmp_path, trained, prefix, form):
    stored = {prefix + key: tensor for key, tensor in trained.items()}
    path = tmp_path / ("w.safetensors" if form == "safetensors" else "w.pth")
    notes = {"epoch": 3, "best": np.float64(0.9), "args": argparse.Namespace(lr=0.1)}
    if form == "safetensors":
        save_file(stored, path)
    else:
        torch.save(stored if form == "bare" else {form: stored, **notes}, path)
    module = networks.conv()
    load_weights(module, path)
    assert all(torch.equal(tensor, trained[key]) for key, tensor in module.state_dict().items())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda weights: weights.pop("0.bias"), "missing keys: 0.bias"),
        (lambda weights: weights.update(stray=torch.zeros(1)), "extra keys: stray"),
        (lambda weights: weights.update({"0.bias": torch.zeros(9)}), r"0.bias is \(9,\), not"),
        (lambda weights: weights.clear(), "holds no weights"),
    ],
)
def test_weights_that_do_not_fit_are_an_error(tmp_path, trained, change, message):
    change(trained)
    torch.save(trained, tmp_path / "w.pt")
    with pytest.raises(InputError, match=message):
        load_weights(networks.conv(), tmp_path / "w.pt")


@pytest.mark.parametrize("name", ["w.pt", "w.safetensors"])
@pytest.mark.parametrize("content", [b"", b"version https://git-lfs"])
def test_a_damaged_file_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        load_weights(networks.conv(), tmp_path / name)


def loaded(tmp_path, content, **options):
    torch.save(content, tmp_path / "w.pt")
    module = networks.conv()
    load_weights(module, tmp_path / "w.pt", **options)
    return module.state_dict()


def under(prefix, weights, dot="."):
    return {prefix + key.replace(".", dot): tensor for key, tensor in weights.items()}


def learnt(weights):
    return {name: weights[name] for name, _ in networks.conv().named_parameters()}


STEPS = {"steps": torch.tensor(9)}
# The names of two sets of weights, and the checkpoint that holds them.
TWO_SETS = {
    "model model_ema": lambda a, b: {"model": a, "model_ema": b},
    "state_dict ema": lambda a, b: {"ema": learnt(b), "state_dict": a},
    "state_dict ema_state_dict": lambda a, b: {
        "state_dict": a,
        "ema_state_dict": STEPS | under("module.", b),
    },
    "student teacher": lambda a, b: {"student": under("module.", a), "teacher": b},
    "net callbacks.EMA": lambda a, b: {"net": a, "callbacks": {"EMA": {"weights": b}}},
    "model ema.shadow": lambda a, b: {"model": a, "ema": {"shadow": [*learnt(b).values()]}},
    "models.0 models.1": lambda a, b: {"models": [a, b]},
    "sd.net sd.slow": lambda a, b: {"sd": under("net.", a) | under("slow.", b)},
    "sd sd.ema_": lambda a, b: {"sd": a | under("ema_", b, "_")},
    "model model_ema ": lambda a, b: under("model.", a) | under("model_ema.", learnt(b), ""),
    ". ema": lambda a, b: a | under("ema.", b),
}


@pytest.mark.parametrize("names", TWO_SETS)
def test_two_sets_of_weights_need_a_key_unless_they_are_the_same(tmp_path, trained, names):
    other = trained | {name: -tensor for name, tensor in learnt(trained).items()}
    content = TWO_SETS[names](trained, other)
    with pytest.raises(InputError, match=r"2 sets .* source\.weights_key") as refusal:
        loaded(tmp_path, content)
    for key, weights in zip(names.split(), (trained, other), strict=True):
        assert f"'{key}" in str(refusal.value)
        torch.testing.assert_close(loaded(tmp_path, content, key=key), weights)
    torch.testing.assert_close(loaded(tmp_path, TWO_SETS[names](trained, trained)), trained)


def test_an_average_of_one_layer_is_not_dropped(tmp_path, trained):
    content = trained | {"ema_0_bias": -trained["0.bias"]}
    with pytest.raises(InputError, match="'ema_'"):
        loaded(tmp_path, content)
    averaged = trained | {"0.bias": -trained["0.bias"]}
    torch.testing.assert_close(loaded(tmp_path, content, key="ema_"), averaged)


def test_optimiser_state_and_other_models_are_no_rivals(tmp_path, trained):
    moments = {name: tensor * 0 for name, tensor in trained.items()}
    content = {
        "optimizer": {"exp_avg": moments},
        "teacher": networks.conv(5).state_dict(),
        "critic": {"0.bias": moments["0.bias"]},
        "model": trained,
    }
    torch.testing.assert_close(loaded(tmp_path, content), trained)


def test_tensors_beside_a_prefix_are_left_out_only_when_asked(tmp_path, trained):
    content = {"state_dict": under("net.", trained) | {"head.weight": torch.ones(2)}}
    with pytest.raises(InputError, match=r"extra keys: head\.weight; if 'state_dict\.net' is"):
        loaded(tmp_path, content)
    torch.testing.assert_close(loaded(tmp_path, content, key="state_dict.net"), trained)


def test_model_yaml_names_the_set(tmp_path, cli, trained):
    torch.save({"model": networks.conv().state_dict(), "model_ema": trained}, tmp_path / "w.pt")
    source = {"factory": f"{networks.__file__}:conv", "weights": "w.pt"}
    network = network_of(tmp_path, None, source=source | {"weights_key": "model_ema"})
    torch.testing.assert_close(network.body.module.state_dict(), trained)
    for more, words in (
        ({}, "'model', 'model_ema'"),
        ({"weights_key": "modelema"}, "'model_ema'?"),
    ):
        model = write_model(tmp_path, source=source | more)
        cli("export", model, "--out", tmp_path / "b").refused(words, "source.weights_key")
