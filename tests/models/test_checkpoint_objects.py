"""Checkpoints as training libraries write them, with Python objects beside the tensors."""

import argparse
import collections
import datetime
import enum
import functools
import os
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from cabinbench.core.errors import InputError
from cabinbench.models.weights import load_weights
from tests import networks
from tests.models.test_weights import loaded, under


def trained(shift=1):
    module = networks.conv()
    module.load_state_dict({key: tensor + shift for key, tensor in module.state_dict().items()})
    return module


WEIGHTS, OTHER = trained().state_dict(), trained(2).state_dict()


class AttributeDict(dict):
    """As Lightning keeps its hyperparameters."""


class HistoryBuffer:
    """As mmengine's: arrays, and its own methods."""

    def __getstate__(self):
        return {"log": np.arange(3.0), "methods": {"mean": HistoryBuffer.mean}}

    def mean(self):
        pass


class Config:
    """As OmegaConf's: each node points at its parent, and has a `defaultdict`."""

    class Stage(enum.Enum):
        FIT = 1

    def __init__(self, depth, parent=None):
        self.parent, self.cache, self.kind = parent, collections.defaultdict(dict, a={}), dict
        self.content = {str(key): Config(depth - 1, self) for key in range(6 if depth else 0)}


class Steps(list):
    pass


def objects():
    steps = Steps([1, 2])
    steps.unit = "epoch"
    return {
        "args": argparse.Namespace(lr=0.1, out=Path("runs"), class_weights=torch.ones(2)),
        "numpy": [np.float16(1), np.bool_(1), np.array(["a"]), np.array([{}, None]), np.eye(2)],
        "random": [np.random.default_rng(0), np.random.RandomState(0).get_state()],
        "numbers": [Fraction(1, 3), range(3), frozenset([1]), {Fraction(1, 2)}, b"\xff"],
        "lists": [collections.deque([1, 2], 5), steps],
        "keys": {Config.Stage.FIT: datetime.datetime(2020, 1, 1, tzinfo=datetime.timezone.utc)},
        "config": Config(3),
        "no module": argparse.Namespace(_modules=["a"], _parameters=3),
        "optimiser": functools.partial(torch.optim.SGD, lr=0.1),
    }


@pytest.mark.parametrize("zipped", [True, False])
def test_objects_are_skipped(tmp_path, zipped):
    content = objects() | {"state_dict": WEIGHTS}
    torch.save(content, tmp_path / "w.pt", _use_new_zipfile_serialization=zipped)
    load_weights(module := networks.conv(), tmp_path / "w.pt")
    torch.testing.assert_close(module.state_dict(), WEIGHTS)


LIBRARIES = {
    "lightning": {
        "state_dict": under("model._orig_mod.", WEIGHTS),
        "callbacks": {"ModelCheckpoint": {"best_model_score": torch.tensor(0.9)}},
        "hyper_parameters": AttributeDict(cfg=Config(1), loss=nn.CrossEntropyLoss(torch.ones(2))),
    },
    "mmengine": {
        "meta": {"seed": np.int64(1)},
        "state_dict": WEIGHTS,
        "message_hub": {"log_scalars": collections.OrderedDict(loss=HistoryBuffer())},
    },
    "deepspeed": {
        "module": under("_forward_module.net.", WEIGHTS),
        "param_shapes": [{key: tensor.shape for key, tensor in WEIGHTS.items()}],
        "frozen_param_fragments": {"_forward_module.net.0.bias": WEIGHTS["0.bias"]},
        "sparse_tensor_module_names": set(),
    },
    "one layer compiled": {key.replace("0.", "0._orig_mod."): t for key, t in WEIGHTS.items()},
    "a kind of dict": AttributeDict(model=collections.defaultdict(list, WEIGHTS)),
    "a whole module": trained(),
}


@pytest.mark.parametrize("form", LIBRARIES)
def test_each_librarys_form_loads(tmp_path, form):
    torch.testing.assert_close(loaded(tmp_path, LIBRARIES[form]), WEIGHTS)


@pytest.mark.parametrize(
    ("key", "more"),
    [
        ("current_model_state", {"current_model_state": OTHER}),
        ("ema", {"ema": torch.optim.swa_utils.AveragedModel(trained(2))}),
        ("ema.shadow", {"ema": argparse.Namespace(decay=0.9, shadow=OTHER)}),
    ],
)
def test_an_average_is_found_even_inside_an_object(tmp_path, key, more):
    content = {"state_dict": WEIGHTS} | more
    with pytest.raises(InputError, match=f"2 sets .*'{key}"):
        loaded(tmp_path, content)
    torch.testing.assert_close(loaded(tmp_path, content, key=key), OTHER)


def test_deepspeeds_folders_and_empty_tensors_are_explained(tmp_path):
    with pytest.raises(InputError, match=r"is a folder.*model_states\.pt"):
        load_weights(networks.conv(), tmp_path)
    with pytest.raises(InputError, match=r"zero_to_fp32\.py"):
        loaded(tmp_path, {"module": WEIGHTS | {"0.weight": torch.empty(0)}})


class Call:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def touch(path):
    Path(path).touch()


@pytest.mark.parametrize("how", ["open", "exec", "method", "trusted elsewhere"])
def test_code_in_a_checkpoint_is_not_run(tmp_path, how):
    marker = tmp_path / "marker"
    call = {
        "open": Call(open, str(marker), "w"),
        "exec": Call(exec, f"open({str(marker)!r}, 'w').close()"),
        "method": Call(marker.touch),
        "trusted elsewhere": Call(touch, str(marker)),
    }[how]
    with torch.serialization.safe_globals([touch]):
        trusted = set(torch.serialization.get_safe_globals())
        torch.testing.assert_close(loaded(tmp_path, {"model": WEIGHTS, "x": call}), WEIGHTS)
        assert set(torch.serialization.get_safe_globals()) == trusted
    assert not marker.exists()
    opened = torch.load(tmp_path / "w.pt", weights_only=False)["x"]
    assert marker.exists()  # so the file does hold live code
    if opened:
        opened.close()


def test_a_call_to_the_operating_system_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"calls for \w+\.mkdir, and is not loaded"):
        loaded(tmp_path, {"model": WEIGHTS, "x": Call(os.mkdir, str(tmp_path / "marker"))})
    assert not (tmp_path / "marker").exists()


def test_the_module_of_an_object_is_not_imported(tmp_path, monkeypatch):
    (tmp_path / "teams_code.py").write_text("class Notes: pass")
    monkeypatch.syspath_prepend(tmp_path)
    torch.save({"model": WEIGHTS, "notes": __import__("teams_code").Notes()}, tmp_path / "w.pt")
    del sys.modules["teams_code"]
    load_weights(networks.conv(), tmp_path / "w.pt")
    assert "teams_code" not in sys.modules


def test_tensors_that_were_saved_as_arrays_load(tmp_path):
    rebuild = torch._utils._rebuild_device_tensor_from_numpy
    content = {key: Call(rebuild, t.numpy(), t.dtype, "cpu", False) for key, t in WEIGHTS.items()}
    torch.testing.assert_close(loaded(tmp_path, content), WEIGHTS)
