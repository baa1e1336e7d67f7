"""`train --from`, and training against comments and cabin conditions."""

import json
import math
import re
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from safetensors.torch import load_file

from cabinbench import workflows
from cabinbench.attacks.training import adversary_for, spec_to_test
from cabinbench.core.data.clip_sets import ClipEntry
from cabinbench.core.model.description import ModelCard, load_description
from cabinbench.models.network import load_network
from cabinbench.models.training.adversary import Batch
from cabinbench.models.training.folder import HeldOutScore, HeldOutTest
from cabinbench.models.training.objective import Objective
from cabinbench.models.training.sampling import TrainingVideo, without_excess
from tests import networks, streaming_networks
from tests.footage import write_frames, write_onnx_model
from tests.models.test_training import OPTIONS, trainable
from tests.support import CARD, SHAPE, grey, snapshot, write_model

CODE = '''
import torch
from torch import nn


class Net(nn.Module):
    """It tells a fight by its brightness, and could learn to tell it by its stripes."""

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(1), requires_grad=False)
        self.norm, self.head = nn.BatchNorm1d(2), nn.Linear(2, 2, bias=False)
        self.head.weight.data = torch.tensor([[0.0, 0.0], [1.0, 0.0]])

    def forward(self, clips):
        clips = (clips[-1] if isinstance(clips, list) else clips).flatten(1) * self.gain
        level = clips.mean(1)
        stripes = (clips[:, 1::2] - clips[:, ::2]).abs().mean(1) / (level + 0.01)
        logits = self.head(self.norm(torch.stack([10 * level - 5, 20 * stripes - 3], 1)))
        return logits if self.training else logits.softmax(1)


class Logits(Net):
    def forward(self, clips):
        return super().forward(clips).log() + 1


class Detached(Net):
    def forward(self, clips):
        return super().forward(clips).log().detach() + 1
'''
QUICK = {"epochs": 2, "batch": 4, "learning_rate": 0.1, "backend": "torch"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Calm clips are dim and plain. Fights are bright and striped."""
    folder, rows = tmp_path_factory.mktemp("striped"), ["path,label,split,group"]
    for cabin, split in enumerate(["train"] * 6 + ["val"] * 2 + ["test"] * 3):
        for label, levels in (("calm", [90]), ("fight", [110, 210])):
            frame = np.tile(np.uint8(levels)[:, None] + cabin, (32, 40 // len(levels), 3))
            write_frames(folder / f"{label}{cabin}.mkv", [frame] * 8)
            rows.append(f"{label}{cabin}.mkv,{label},{split},cabin{cabin}")
    (folder / "clips.csv").write_text("\n".join(rows))
    return folder / "clips.csv"


def own_model(folder, name="Net", **changes):
    folder.mkdir(exist_ok=True)
    (folder / "net.py").write_text(CODE)
    (folder / "labels.txt").write_text("calm\nfight\n")
    source = {"factory": f"net.py:{name}"}
    return write_model(folder, **{"source": source, "labels": "labels.txt"} | changes)


def test_it_learns_to_see_in_the_dark_and_reports_what_evaluate_finds(cli, data, tmp_path):
    model, out = own_model(tmp_path / "ours", threshold=0.6), tmp_path / "tuned"
    originals, spec = snapshot(model.parent), "low-light:strength=1"
    words = ["--adversarial", spec, "--epochs", 5, "--batch", 4, "--learning-rate", 0.1]
    done = cli("train", data, "--from", model, *words, "--out", out)
    assert (done.status, snapshot(model.parent)) == (0, originals)
    test = json.loads((out / "training.json").read_text())["test"]
    right = {when: [score["correct"] for score in test[when]] for when in ("before", "after")}
    assert right == {"before": [6, 3], "after": [6, 6]}
    assert ["after", "6/6", "0/3", "0/3", "+3"] in [
        [word for word in line.split() if "%" not in word] for line in done.out.splitlines()
    ]
    again = workflows.evaluate(out / "model.yaml", data, split="test", attacks=spec, seed=1)
    assert ([found.correct for found in again.conditions], again.model.threshold) == ([6, 6], 0.6)
    weights = load_file(out / "weights.safetensors")
    assert (weights["gain"].item(), weights["norm.running_mean"].tolist()) == (1, [0, 0])


@pytest.mark.large
@pytest.mark.parametrize(
    "changes",
    [
        {"input": {"layout": "NTCHW", "channels": "grey"}},
        {"input": {"layout": "NCTHW", "pathways": [2, 1]}},
        {"clip": {"frames": 2, "height": 40, "width": 40, "stride": 3, "fit": "letterbox"}},
        {"name": "Logits", "labels": ["calm", "fight"], "multi_label": True}
        | {"alarm": {"calm": 0.5, "fight": 0.7}},
    ],
)
def test_the_new_description_differs_only_in_its_weights(data, tmp_path, changes):
    model, out = own_model(tmp_path / "ours", **changes), tmp_path / "tuned"
    specs = ["bsc:size=6,queries=4", "fgsm:eps=2", "motion-blur"]
    training = workflows.train(data, from_model=model, adversarial=specs, out=out, **QUICK)
    old, new = (load_description(path) for path in (model, out / "model.yaml"))
    assert old.model_dump(exclude={"source"}) == new.model_dump(exclude={"source"})
    assert new.source.factory.file.samefile(old.source.factory.file)
    clip = torch.tensor(grey(200, old.clip)[None]).float()
    assert not torch.equal(load_network(old)(clip), load_network(new)(clip))
    tested = {(score.condition, score.alarm) for score in training.test.after}
    assert len(tested) == 4 * len(old.alarms)


@pytest.mark.parametrize("name", ["Causal", "Keeping"])
def test_a_streaming_model_learns_through_its_steps(data, tmp_path, name):
    source = {"factory": f"{streaming_networks.__file__}:{name}"}
    model = write_model(tmp_path / "m", source=source, state={"frames": 1})
    options = QUICK | {"epochs": 4, "learning_rate": 0.02}
    training = workflows.train(data, from_model=model, out=tmp_path / "t", **options)
    assert (training.test.before[0].correct, training.test.after[0].correct) == (3, 6)
    old = getattr(streaming_networks, name)().state_dict()
    new = load_file(tmp_path / "t/weights.safetensors")
    assert {key for key in old if torch.equal(old[key], new[key])} <= {"memory"}


def test_a_stopped_training_against_comments_ends_as_an_unbroken_one(data, tmp_path):
    options = QUICK | {
        "from_model": own_model(tmp_path / "m"),
        "adversarial": "bsc:size=6,queries=2",
    }
    for name, epochs in (("a", 3), ("b", 1), ("b", 3)):
        workflows.train(data, **options | {"epochs": epochs}, out=tmp_path / name)
    first, second = (torch.load(tmp_path / name / "checkpoint.pt") for name in "ab")
    assert torch.equal(first["weights"]["head.weight"], second["weights"]["head.weight"])
    assert (len(first["memory"]), first["memory"]) == (12, second["memory"])


def test_the_search_for_comments_goes_on_from_the_epoch_before():
    module, memory, losses = networks.conv().eval(), {}, []
    model = trainable(networks.Lambda(module, networks.Lambda(lambda x: x.movedim(-1, 1))))
    adversary = adversary_for("bsc:size=6,queries=20,margin=1000", CARD)
    for epoch in range(12):
        batch = Batch(grey(60)[None], [("calm",)], ["a"], epoch)
        attacked = adversary.attack(model, batch, memory)
        losses.append(model.objective.loss(model.on_clips(attacked), batch.labels).item())
    assert losses == sorted(losses)
    assert losses[0] < losses[-1]


@pytest.mark.large
def test_an_architecture_is_compared_with_its_training_without_the_attack(cli, data, tmp_path):
    words = ["train", data, *OPTIONS, "--epochs", 1, "--backend", "torch", "--out"]
    done = cli(*words, tmp_path / "hard", "--adversarial", "bsc:size=6,queries=2")
    assert (done.status, "the same training with no attack" in done.out) == (0, True)
    cli(*words, tmp_path / "plain")
    folders = ("plain", "hard/without-attack", "hard")
    plain, twin, hard = ((tmp_path / f / "weights.safetensors").read_bytes() for f in folders)
    assert plain == twin != hard


def test_without_a_test_split_whole_groups_are_set_aside(data, tmp_path, caplog):
    listed = data.with_name("untested.csv")
    listed.write_text(data.read_text().replace(",test,", ",train,"))
    training = workflows.train(
        listed, from_model=own_model(tmp_path / "m"), out=tmp_path / "t", **QUICK
    )
    assert (training.clips, training.test.after[0].clips) == ({"train": 14, "val": 4, "test": 4}, 4)
    assert "they flatter it" in caplog.text


def test_each_epoch_takes_every_incident_and_another_sample_of_the_quiet_clips():
    labels = [("fight",)] * 2 + [("calm",)] * 50
    entries = [ClipEntry(str(n), "", Path(), 0, "", "", labels=own) for n, own in enumerate(labels)]
    videos = [TrainingVideo(entry, None) for entry in entries]
    first, second = ([v.entry.id for v in without_excess(videos, epoch)] for epoch in (1, 2))
    assert (len(first), first[:2], second[:2], first == second) == (
        12,
        ["0", "1"],
        ["0", "1"],
        False,
    )
    assert without_excess(videos[:12], 1) == videos[:12]


def test_a_gain_that_comes_with_more_misses_is_pointed_out(cli, data, tmp_path, monkeypatch):
    def scores(*missed):
        return [
            HeldOutScore(
                condition=name,
                correct=6 - count,
                clips=6,
                interval=None,
                missed_alarms=(count, 3),
                false_alarms=(0, 3),
            )
            for name, count in zip(("clean", "glare"), missed, strict=True)
        ]

    test = HeldOutTest(before=scores(0, 3), after=scores(2, 2), cautions=[])
    monkeypatch.setattr("cabinbench.workflows.training._compare", lambda *_: test)
    done = cli(
        "train", data, "--from", own_model(tmp_path / "m"), "--epochs", 1, "--out", tmp_path / "t"
    )
    assert re.findall(r"clips, (.*) rose from (.*?)\.", done.out) == [("misses", "0 to 2")]


def test_few_steps_in_training_are_tested_with_many():
    specs = ["fgsm:eps=4", "pgd:eps=4,steps=3", "pgd:steps=50", "bsc:queries=300"]
    assert [*map(spec_to_test, specs)] == ["pgd:eps=4", "pgd:eps=4", *specs[2:]]


def test_the_loss_suits_the_models_head():
    keys = {"name": "m", "labels": ("calm", "talk", "fight", "fall"), "clip": SHAPE}
    keys["alarm"] = {"fight": 0.25, "fall": 0.5}
    logits = torch.tensor([[0.1, 0.2, 0.3, 0.4]]).log()
    softmax = Objective(ModelCard(**keys))
    losses = [softmax.loss(logits, [own]).item() for own in (("fight",), (), ("fight", "fall"))]
    assert losses == pytest.approx(-np.log([0.3, 0.1 + 0.2, math.sqrt(0.3 * 0.4)]))
    assert [softmax.count_right(logits, [own]) for own in (("fight",), ("fall",), ())] == [1, 0, 0]
    sigmoids = Objective(ModelCard(**keys, multi_label=True))
    chances = [1 / 1.1, 1 / 1.2, 0.3 / 1.3, 1 / 1.4]
    assert sigmoids.loss(logits, [("fight",)]).item() == pytest.approx(-np.log(chances).mean())


def test_what_cannot_be_trained_gets_one_line(cli, data, tmp_path):
    def refused(model, *words, options=(), out=tmp_path / "tuned"):
        cli("train", data, "--from", model, *options, "--out", out).refused(*words)
        assert not (tmp_path / "tuned").exists()

    refused(write_onnx_model(tmp_path), "an ONNX file, which can't be trained")
    refused(write_model(tmp_path, "brightness"), "no float weights")
    refused(own_model(tmp_path / "m", "Detached"), "no gradient reaches")
    model = own_model(tmp_path / "m")
    refused(model, "--frames goes with --arch", options=["--frames", 8])
    refused(model, "only 1 to freeze", options=["--freeze", 2])
    (model.parent / "training.json").write_text("{}")
    refused(model, "holds the model to start from", out=model.parent)
    assert "weights" not in yaml.safe_load(model.read_text())["source"]
