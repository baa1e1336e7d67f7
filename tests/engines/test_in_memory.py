import copy
import pickle
import threading

import cloudpickle
import numpy as np
import pytest
import torch
from torch import nn

from cabinbench import workflows
from cabinbench.core.errors import InputError
from cabinbench.engines.in_memory import Model
from cabinbench.engines.model_source import ExportOptions, ModelSource
from tests import networks
from tests.support import SHAPE, read_records, write_model

KEYS = {
    "labels": ("calm", "fight"),
    "alarm": "fight",
    "clip": SHAPE.model_dump(),
    "input": {"layout": "NCTHW"},
}


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = networks.conv()

    def forward(self, clips):
        self.kept = self.layers(clips)
        return self.kept


def test_it_exports_the_graph_that_its_model_yaml_does(tmp_path):
    described = workflows.export(write_model(tmp_path, "conv"), out=tmp_path / "a")
    in_memory = workflows.export(Model(networks.conv(), **KEYS), out=tmp_path / "b")
    assert in_memory.graphs == described.graphs
    assert in_memory.model == described.model.model_copy(update={"name": "Sequential"})


def test_the_module_is_left_as_it_was():
    module = Detector().double()
    module(torch.rand(2, 3, 4, 32, 40).double()).sum().backward()  # in the middle of training
    module.layers[1].bias.requires_grad_(False)
    before = copy.deepcopy(module.state_dict())
    source = ModelSource(Model(module, **KEYS))
    assert source.bundle.card.name == "Detector"
    pickle.dumps(source.for_worker(exported=True, gradients=True))
    assert all(layer.training for layer in module.modules())
    assert [p.requires_grad for p in module.layers[1].parameters()] == [True, False]
    assert module.layers[0].weight.grad is not None
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)


def test_a_layer_that_a_copy_would_share_is_refused_before_it_runs():
    layers = networks.conv()
    module = networks.Lambda(lambda clips: layers(clips))
    module.layers = layers
    with pytest.raises(InputError, match=r"^Model\(Lambda\): its Sequential is called through a"):
        _ = ModelSource(Model(module, **KEYS)).network
    assert layers[1].num_batches_tracked == 0


def test_each_use_sees_the_weights_of_that_moment():
    model = Model(Detector(), **KEYS)
    first = ModelSource(model)
    identity = first.source_logits, first.network.fingerprint()
    model.module.layers[-1].bias.data += 1
    second = ModelSource(model)
    assert first.network.fingerprint() == identity[1] != second.network.fingerprint()
    np.testing.assert_allclose(second.source_logits, np.add(identity[0], 1), atol=1e-4)


def test_it_can_be_the_source_of_a_bundle(bundle):
    assert ModelSource(bundle, source=Model(networks.conv(), **KEYS)).network.card.name == "test"
    with pytest.raises(InputError, match=r"--source Model\(Sequential\) isn't the model in"):
        _ = ModelSource(bundle, source=Model(networks.linear(), **KEYS)).network


@pytest.mark.parametrize("exported", [True, False])
def test_a_workers_copy_holds_the_class_and_the_weights(exported):
    class Local(Detector):
        pass

    source = ModelSource(Model(Local(), **KEYS))
    sent = cloudpickle.dumps(source.for_worker(exported=exported, gradients=True))
    assert pickle.loads(sent).network.fingerprint() == source.network.fingerprint()


def test_workers_give_the_same_records(tmp_path, grey_clips):
    model, found = Model(Detector(), **KEYS), []
    for workers in (1, 2):
        out = tmp_path / str(workers)
        workflows.evaluate(model, grey_clips, attacks=["fgsm"], out=out, workers=workers)
        found.append({(r["condition"], r["path"]): r["logits"] for r in read_records(out)})
    assert len(found[0]) == 10
    assert found[0] == found[1]


def test_numbers_may_be_arrays_and_labels_a_file(tmp_path):
    (tmp_path / "labels.txt").write_text("calm\nfight\n")
    form = {"layout": "NCTHW", "mean": np.full(3, 0.5), "std": torch.tensor(0.25)}
    model = Model(Detector(), **KEYS | {"input": form, "labels": tmp_path / "labels.txt"})
    assert model.description.labels == ("calm", "fight")
    assert (model.description.input.mean, model.description.input.std) == ((0.5,) * 3, (0.25,) * 3)


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"treshold": 0.5}, "unknown key 'treshold'; did you mean 'threshold'"),
        ({"alarm": "fire"}, "alarm: 'fire' isn't one of the labels"),
        ({"labels": {"calm", "fight"}}, "labels: a set has no order"),
        ({"labels": ["calm", "fight", "sleep"]}, "labels: lists 3 names"),
        ({"input": {"layout": "NTHWC"}}, "the model fails on a clip of shape"),
        ({"source": {"onnx": "a.onnx"}}, "the module is the source"),
    ],
)
def test_a_wrong_key_gets_one_line(changes, error):
    with pytest.raises(InputError, match=rf"^Model\(Detector\): {error}"):
        _ = ModelSource(Model(Detector(), **KEYS | changes)).network


def test_what_is_no_module_or_cannot_be_copied_gets_one_line():
    for wrong in (Detector, Detector().state_dict()):
        with pytest.raises(InputError, match=r"give a torch\.nn\.Module"):
            Model(wrong, **KEYS)
    module = Detector()
    with pytest.raises(InputError, match=r"not a Detector; give workflows\.Model"):
        ModelSource(module)
    module.lock = threading.Lock()
    with pytest.raises(InputError, match="copying the module raised TypeError"):
        _ = ModelSource(Model(module, **KEYS)).network


def test_int8_is_calibrated_on_the_train_split_unless_other_clips_are_named(
    scenes, grey_clips, bundle
):
    source = ModelSource(Model(Detector(), **KEYS), options=ExportOptions(("int8",)))
    source.set_up_export({}, scenes, "10.3")
    assert (source.options.calibration.path, source.options.tensorrt) == (scenes, "10.3")
    source.set_up_export({"calibration": grey_clips}, scenes, None)
    assert source.options.calibration.path == grey_clips
    with pytest.raises(InputError, match="train split, and there is none"):
        source.set_up_export({}, grey_clips, None)
    with pytest.raises(InputError, match="calibrated already"):
        ModelSource(bundle).set_up_export({"calibration": scenes}, None, None)
