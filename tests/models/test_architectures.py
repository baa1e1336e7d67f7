import numpy as np
import pytest
import torch

from cabinbench import workflows
from cabinbench.core.errors import InputError
from cabinbench.core.model.architectures import ARCHITECTURES
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.model.description import load_description
from cabinbench.core.model.probes import moving_scene
from cabinbench.models.architectures import build_architecture, imagenet, stages_of
from cabinbench.models.network import load_network
from tests.support import write_architecture, write_model

pytestmark = pytest.mark.filterwarnings("ignore")  # of the libraries that build them


@pytest.mark.parametrize(
    ("name", "millions"),
    [
        ("x3d-xs", 3.79),
        ("x3d-s", 3.79),
        ("x3d-m", 3.79),
        ("c2d", 24.33),
        ("i3d", 28.04),
        ("slow", 32.45),
        ("c3d", 48.34),
    ],
)
def test_each_has_its_published_size_on_kinetics(name, millions):
    with torch.device("meta"):
        model = build_architecture(name, 400)
    assert sum(p.numel() for p in model.parameters()) / 1e6 == pytest.approx(millions, abs=0.01)
    assert len(stages_of(model)) == 5


@pytest.mark.large
@pytest.mark.parametrize("name", ["x3d-xs", "c2d", "i3d", "slow", "c3d", "lrcn"])
def test_each_exports_and_takes_gradients_at_an_odd_size(tmp_path, name):
    side = 76 if name == "lrcn" else 36
    shape = ClipShape(frames=3, height=side, width=side + 14)
    model = write_architecture(tmp_path, name, shape)
    graphs = workflows.export(model, out=tmp_path / "bundle", profile="jetson").graphs
    assert [graph.variant for graph in graphs] == ["plain", "stacked"][: 1 + (name != "lrcn")]
    for graph in graphs:
        spread = np.ptp(graph.probe_logits, axis=0).max()
        assert graph.on_probes.largest_logit_error < 0.01 * spread
    clip = torch.tensor(moving_scene(shape, 0)[None]).float().requires_grad_()
    load_network(load_description(model))(clip)[0, 0].backward()
    assert clip.grad.isfinite().all() and clip.grad.abs().amax((0, 2, 3, 4)).min() > 0


@pytest.mark.parametrize(
    "hub_name",
    [
        "x3d_xs",
        *(
            pytest.param(n, marks=pytest.mark.large)
            for n in ("x3d_s", "x3d_m", "c2d_r50", "i3d_r50", "slow_r50")
        ),
    ],
)
def test_a_kinetics_checkpoint_loads_unchanged_and_gives_pytorchvideos_answers(tmp_path, hub_name):
    from pytorchvideo.models import hub

    theirs = getattr(hub, hub_name)().eval()
    torch.save({"model_state": theirs.state_dict()}, tmp_path / "K400.pyth")
    frames, side = ARCHITECTURES[hub_name.removesuffix("_r50").replace("_", "-")]
    shape = ClipShape(frames=frames, height=side, width=side)
    source = {"architecture": hub_name, "weights": "K400.pyth"}
    labels = [f"action {number}" for number in range(400)]
    model = write_model(tmp_path, source=source, clip=shape.model_dump(), labels=labels, alarm="")
    clip = torch.tensor(moving_scene(shape, 0)[None]).float()
    with torch.no_grad():
        ours = load_network(load_description(model))(clip)
        theirs.blocks[-1].activation = None
        expected = theirs(clip.permute(0, 4, 1, 2, 3) / 255)
    assert (ours - expected).abs().max() < 1e-3 * expected.abs().max()


@pytest.fixture(scope="module")
def resnet50():
    try:
        return imagenet.download("timm/resnet50.a1_in1k")
    except InputError as error:
        pytest.skip(str(error))


@pytest.mark.large
@pytest.mark.parametrize("name", ["c2d", "i3d", "slow", "lrcn"])
def test_an_inflated_network_starts_as_the_image_network(resnet50, name):
    import timm

    flat = timm.create_model("resnet50", num_classes=0).eval()
    flat.load_state_dict(resnet50.tensors)
    model = build_architecture(name, 2, "resnet50").eval()
    imagenet.start_from(resnet50, model, name)
    image = torch.randn(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        if name == "lrcn":
            features = model.backbone(image)
        else:
            still = image[:, :, None].expand(-1, -1, 4, -1, -1)
            features = torch.nn.Sequential(*model.blocks[:-1])(still).mean((2, 3, 4))
        assert torch.allclose(features, flat(image), atol=1e-3)


@pytest.mark.parametrize(
    ("source", "changes", "message"),
    [
        ({"architecture": "x3d-sx"}, {}, "source.architecture: .*did you mean 'x3d-"),
        ({"architecture": "i3d", "weights": ""}, {}, "needs 'weights'"),
        ({"architecture": "i3d", "backbone": "resnet18"}, {}, "lrcn only"),
        ({"architecture": "i3d"}, {"input": {"layout": "NTCHW"}}, "takes NCTHW"),
        ({"architecture": "lrcn", "backbone": "resnet17"}, {}, "no backbone 'resnet17'"),
        ({"architecture": "x3d-xs"}, {}, "missing keys"),
    ],
)
def test_a_wrong_description_names_its_cause(tmp_path, source, changes, message):
    torch.save({"other": torch.zeros(1)}, tmp_path / "w.pt")
    model = write_model(tmp_path, source={"weights": "w.pt"} | source, **changes)
    with pytest.raises(InputError, match=message):
        load_network(load_description(model))
