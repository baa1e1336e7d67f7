"""The self-check that tries other preprocessing, and the feeding that it rests on."""

from dataclasses import replace

import numpy as np
import pytest

from cabinbench import workflows
from cabinbench.bench.fitting.feeding import Feeder, open_feeder
from cabinbench.core.data.clip_sets import load_clip_set
from cabinbench.core.model.normalisations import FAR_APART
from cabinbench.engines.loader import EngineLoader
from tests.bench.fitting.models import CLIP, INPUT, LABELS, write_clips, write_fussy_model
from tests.support import write_model


def describe(folder, graph, clip=None, input=None, labels=LABELS, **source):
    keys = {"clip": CLIP | (clip or {}), "input": INPUT | (input or {}), "labels": labels}
    return write_model(folder, source={"onnx": str(graph), **source}, **keys)


def check_of(model, data, **options):
    results = workflows.evaluate(model, data, suite="clean", **options)
    return next((check for check in results.self_checks if check.name == "preprocessing"), None)


@pytest.mark.parametrize("exported", [pytest.param(False, marks=pytest.mark.large), True])
@pytest.mark.parametrize(
    ("wrong", "mend"),
    [
        ({"input": {"channels": "rgb"}}, "40 if you write 'input.channels: bgr'"),
        (
            {"input": {"mean": 0, "std": 1}},
            "40 if you write 'input.mean: 0.5' and 'input.std: 0.5'",
        ),
        ({"input": {"mean": 0, "std": 1 / 255}}, "40 if you write 'input.mean: 0.5'"),
        (
            {"clip": {"fit": "crop", "short_side": 9}},
            "40 if you remove clip.short_side and write 'clip.fit: stretch'",
        ),
        ({"labels": LABELS[::-1]}, "40 if you write 'labels: [fight, calm]'"),
    ],
)
def test_it_fires_on_a_wrong_description(tmp_path, fussy, blue_clips, wrong, mend, exported):
    model = describe(tmp_path, fussy, **wrong)
    if exported:
        workflows.export(model, out=(model := tmp_path / "bundle"))
    check = check_of(model, blue_clips)
    assert check.outcome == "fired"
    assert mend in check.detail


def test_a_model_that_is_right_costs_nothing(tmp_path, fussy, blue_clips, monkeypatch):
    monkeypatch.delattr(Feeder, "logits")
    assert check_of(describe(tmp_path, fussy), blue_clips) is None


def test_a_deaf_model_that_is_described_rightly_passes(tmp_path, blue_clips):
    deaf = write_fussy_model(tmp_path / "deaf.onnx", bias=-5)
    check = check_of(describe(tmp_path, deaf), blue_clips)
    assert check.outcome == "passed"
    assert "on 40 clips from 40 groups" in check.detail


def test_a_threshold_that_mends_a_lean_is_no_fault(tmp_path, fussy, blue_clips):
    """No clip has fight as the shy model's top class, and its threshold gets them all right."""
    shy = write_fussy_model(tmp_path / "shy.onnx", bias=-3)
    keys = {"clip": CLIP, "input": INPUT, "labels": LABELS, "source": {"onnx": str(shy)}}
    assert check_of(write_model(tmp_path, threshold=0.05, **keys), blue_clips) is None
    keys |= {"input": INPUT | {"channels": "rgb"}, "source": {"onnx": str(fussy)}}
    assert check_of(write_model(tmp_path, threshold=0.4, **keys), blue_clips).outcome == "fired"


def test_three_cameras_are_too_few_to_fire_it(tmp_path, fussy):
    wrong = describe(tmp_path, fussy, input={"channels": "rgb"})
    assert check_of(wrong, write_clips(tmp_path, groups=3)) is None


def test_a_loader_takes_its_place(tmp_path, cli, fussy, blue_clips):
    (tmp_path / "team.py").write_text(
        "from tests.core.team_loader import cv2, load\n\n"
        "def clip_of(path):\n"
        "    scale = lambda frame: cv2.resize(frame, (8, 8), interpolation=cv2.INTER_AREA)\n"
        "    return load(path, range, scale, lambda frame: frame, (0.5, 0.5))\n"
    )
    loader = {"loader": "team.py:clip_of"}
    deaf = write_fussy_model(tmp_path / "deaf.onnx", bias=-5)
    assert check_of(describe(tmp_path, deaf, **loader), blue_clips) is None
    wrong = describe(tmp_path, fussy, input={"channels": "rgb"}, **loader)
    cli("evaluate", wrong, blue_clips, "--out", tmp_path / "run").refused("input.channels: bgr")


@pytest.mark.parametrize(
    ("factory", "channels", "backend"),
    [("conv", "rgb", "onnxruntime"), ("conv", "bgr", "torch"), ("conv", "grey3", "onnxruntime")],
)
def test_feeding_gives_what_the_other_description_would(
    tmp_path, scenes, factory, channels, backend
):
    def loader_of(**form):
        model = write_model(tmp_path, factory, input={"layout": "NCTHW"} | form)
        return EngineLoader.from_options(model, {"backend": backend})

    entry = load_clip_set(scenes, None)[0]
    mean = 0.4 if channels == "grey3" else [0.1, 0.4, 0.7]
    loader = loader_of(channels=channels, mean=mean, std=0.9)
    with loader.open() as engine, open_feeder(loader, engine) as feeder:
        other = replace(feeder.own, channels=feeder.own.orders[-1]).normalised_by(FAR_APART[0])
        own, fed = feeder.logits(entry, [feeder.own, other])
    loader = loader_of(channels=other.channels, mean=list(other.mean), std=list(other.std))
    with loader.open() as engine:
        expected = engine.logits(entry.read(engine.card.clip))
    assert np.allclose(fed, expected, atol=1e-3)
    assert not np.allclose(own, expected, atol=1e-2)


@pytest.mark.large
@pytest.mark.parametrize(("std", "outcome"), [(None, "passed"), (1 / 255, "fired")])
def test_on_the_reference_detector(tmp_path, shared, std, outcome):
    import yaml

    keys = yaml.safe_load((shared / "reference/model-onnx.yaml").read_text())
    keys["source"]["onnx"] = str(shared / "reference/detector.onnx")
    keys["input"] |= {"mean": 0, "std": std} if std else {}
    check = check_of(write_model(tmp_path, **keys), shared / "data/fights/clips.csv", limit=120)
    assert check.outcome == outcome
