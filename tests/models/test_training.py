import shutil
from collections import Counter
from itertools import product

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from cabinbench import workflows
from cabinbench.core.data.clip_sets import ClipEntry, load_clip_set
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.model.input_format import InputFormat
from cabinbench.core.video.reader import read_timeline
from cabinbench.models.architectures import build_architecture
from cabinbench.models.network import ClipModel
from cabinbench.models.training.adversary import Batch, GradientAdversary
from cabinbench.models.training.folder import Epoch, Training
from cabinbench.models.training.sampling import TrainingVideo, random_clip
from cabinbench.models.training.splits import load_for_training
from cabinbench.models.training.trainable import TrainableModel
from cabinbench.models.training.trainer import EpochScore, Trainer
from tests import networks
from tests.core.video.test_tracks import write_tracks
from tests.footage import picture, write_frames
from tests.support import CARD, random_clips, snapshot

# The smallest network in timm, so that a whole training takes seconds.
TINY = {"arch": "lrcn", "backbone": "test_resnet", "frames": 2, "size": "40x32", "batch": 4}
OPTIONS = [word for key, value in TINY.items() for word in (f"--{key}", value)]


@pytest.fixture(scope="module")
def cabins(tmp_path_factory):
    """12 cabins, each with a dark calm clip and a bright fight."""
    folder, rows = tmp_path_factory.mktemp("cabins"), ["path,label,group"]
    for cabin in range(12):
        for label, level in (("calm", 60), ("fight", 180)):
            frames = [picture(level + cabin, index) for index in range(6)]
            write_frames(folder / f"{label}{cabin}.mkv", frames)
            rows.append(f"{label}{cabin}.mkv,{label},cabin{cabin}")
    (folder / "clips.csv").write_text("\n".join(rows))
    return folder / "clips.csv"


def test_it_learns_and_its_model_is_ready_to_evaluate(cli, cabins, tmp_path):
    out = tmp_path / "model"
    done = cli("train", cabins, *OPTIONS, "--epochs", 8, "--alarm", "Fight", "--out", out)
    assert (done.status, done.err.count("on val")) == (0, 8)
    assert (out / "curves.png").read_bytes().startswith(b"\x89PNG")
    kept = workflows.train(cabins, **TINY, epochs=8, out=out).best
    assert f"Kept epoch {kept.number} of 8" in done.out
    judged = {
        split: workflows.evaluate(
            out / "model.yaml", out / "clips.csv", split=split, out=tmp_path / split
        )
        for split in ("val", "test")
    }
    assert judged["val"].conditions[0].accuracy == kept.val.accuracy
    assert (judged["test"].conditions[0].accuracy, judged["test"].model.alarm) == (1, "fight")


def test_a_resumed_training_says_that_another_alarm_is_not_written(cli, cabins, tmp_path):
    command = ["train", cabins, *OPTIONS, "--epochs", 1, "--out", tmp_path, "--alarm"]
    said = [cli(*command, alarm).err for alarm in ("fight", "fight", "calm")]
    assert ["--alarm doesn't change it" in text for text in said] == [False, False, True]
    assert "alarm: fight" in (tmp_path / "model.yaml").read_text()


def test_it_takes_a_track_and_goes_on_without_missing_videos(cli, tmp_path):
    rows = ["path,label,split", "gone.mkv,calm,train"]
    for number, (label, split) in enumerate(product(("calm", "fight"), ("train", "val"))):
        road, cabin = (32, 40, 3, "libx264", "road"), (32, 50 * number, 3, "libx264", "cabin")
        write_tracks(tmp_path / f"{number}.mkv", road, cabin)
        rows.append(f"{number}.mkv,{label},{split}")
    (tmp_path / "clips.csv").write_text("\n".join(rows))
    command = ["train", tmp_path / "clips.csv", *OPTIONS, "--epochs", 1, "--out", tmp_path / "m"]
    cli(*command, "--track", 1).refused("--skip-missing")
    done = cli(*command, "--skip-missing", "--track", 1)
    assert (done.status, done.err.count("missing videos left out: 1 (gone.mkv)")) == (0, 1)
    listed = load_clip_set(tmp_path / "m/clips.csv", None)
    shape = ClipShape(frames=2, height=8, width=8)
    levels = sorted(entry.read(shape).mean() for entry in listed)
    assert levels == pytest.approx([0, 50, 100, 150], abs=4)


def test_a_stopped_training_ends_as_an_unbroken_one(cli, cabins, tmp_path):
    def stopped_in_the_third(items, title):
        for number, item in enumerate(items):
            if title.startswith("Epoch 3") and number == 2:
                raise KeyboardInterrupt
            yield item

    whole = workflows.train(cabins, **TINY, epochs=4, out=tmp_path / "a")
    with pytest.raises(KeyboardInterrupt):
        workflows.train(cabins, **TINY, epochs=3, out=tmp_path / "b", progress=stopped_in_the_third)
    assert workflows.train(cabins, **TINY, epochs=4, out=tmp_path / "b") == whole
    first, second = ((tmp_path / name / "weights.safetensors").read_bytes() for name in "ab")
    assert first == second
    before = snapshot(tmp_path / "b")
    cli("train", cabins, *OPTIONS, "--seed", 1, "--out", tmp_path / "b").refused("different seed")
    assert snapshot(tmp_path / "b") == before


@pytest.mark.filterwarnings("ignore:.saved_variables")
def test_fine_tuning_keeps_frozen_stages_and_replaces_the_classifier(cabins, tmp_path):
    start = build_architecture("x3d-xs", 400).state_dict()
    torch.save({"model_state": start}, tmp_path / "k400.pyth")
    options = {"frames": 2, "size": "32x32", "epochs": 1, "init": tmp_path / "k400.pyth"}
    workflows.train(cabins, arch="x3d_xs", freeze=4, out=tmp_path / "model", **options)
    end = load_file(tmp_path / "model/weights.safetensors")
    assert {key[:8] for key in end if not torch.equal(end[key], start[key])} == {
        "blocks.4",
        "blocks.5",
    }
    assert end["blocks.5.proj.bias"].shape == (2,)


@pytest.mark.parametrize("seed", range(5))
def test_made_splits_keep_groups_whole_and_have_every_class(cabins, seed):
    _, entries = load_for_training(cabins, lambda _: CARD, {}, seed=seed)
    assert len({(entry.group, entry.split) for entry in entries}) == 12
    counts = Counter((entry.split, entry.label) for entry in entries)
    assert [counts[split, label] for split in ("train", "val", "test") for label in (0, 1)] == [
        8,
        8,
        2,
        2,
        2,
        2,
    ]


def test_a_list_that_leaks_is_refused(cli, cabins, tmp_path):
    data = shutil.copytree(cabins.parent, tmp_path / "data") / "clips.csv"
    header, *rows = cabins.read_text().splitlines()

    def refused(first_val, *words):
        listed = [f"{row},{'train' if n < first_val else 'val'}" for n, row in enumerate(rows)]
        data.write_text("\n".join([f"{header},split", *listed]))
        cli("train", data, *OPTIONS, "--out", tmp_path / "model").refused(*words)

    refused(19, "groups in two splits (cabin9)")
    shutil.copy(data.with_name("calm0.mkv"), data.with_name("calm11.mkv"))
    refused(20, "copies of one file", "calm0.mkv")
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--arch", "i4d"], "did you mean 'i3d'"),
        (["--epochs", "0"], "epochs"),
        (["--alarm", "figth"], "did you mean 'fight'"),
        (["--freeze", "1"], "add --init"),
        (["--init", "gone.pyth"], "no such file"),
        (["--adversarial", "square"], "fgsm, pgd, bsc"),
        (["--adversarial", "bsc:target=calm"], "no target"),
        (["--from", "model.yaml"], "either --arch"),
        (["--backbone", "inception_v3"], "can't take 2 frames of 40x32"),
        (["--arch", "c2d"], "lrcn only"),
    ],
)
def test_bad_requests_get_one_line(cli, cabins, tmp_path, options, words):
    cli("train", cabins, *OPTIONS, *options, "--out", tmp_path / "model").refused(words)
    assert not (tmp_path / "model").exists()


def test_sampling_moves_the_window_keeps_its_spacing_and_flips(tmp_path):
    frames = [np.full((32, 40, 3), index, np.uint8) for index in range(100)]
    for frame in frames:
        frame[:, :20, 0] = 255
    video = write_frames(tmp_path / "v.mkv", frames)
    example = TrainingVideo(ClipEntry("a", "a", video, 0, "a", "train"), read_timeline(video))
    shape, rng = ClipShape(frames=5, height=16, width=20, seconds=1), np.random.default_rng(0)
    clips = np.array([random_clip(example, shape, rng) for _ in range(30)], int)
    assert (np.diff(clips[:, :, 0, 0, 1]) == 5).all()
    assert np.ptp(clips[:, 0, 0, 0, 1]) > 50
    assert 5 < (clips[:, 0, 0, 0, 0] == 255).sum() < 25


def test_sampling_keeps_a_stride_and_a_letterbox_and_need_not_flip(tmp_path):
    frames = [np.full((20, 40, 3), 100 + index, np.uint8) for index in range(50)]
    for frame in frames:
        frame[:, :20, 0] = 255
    video = write_frames(tmp_path / "v.mkv", frames)
    example = TrainingVideo(ClipEntry("a", "a", video, 0, "a", "train"), read_timeline(video))
    shape = ClipShape(frames=4, height=20, width=20, stride=3, fit="letterbox")
    rng = np.random.default_rng(0)
    clips = np.array([random_clip(example, shape, rng, flip=False) for _ in range(30)], int)
    levels = clips[..., 1].max(axis=(2, 3))
    assert (np.diff(levels) == 3).all()
    assert np.ptp(levels[:, 0]) > 25
    assert set((clips[:, 0, :, 0, 0] == 255).sum(axis=1)) <= {10, 11, 12, 13}


def trainable(module, card=CARD, **form):
    return TrainableModel(module, ClipModel(module, InputFormat(layout="NTHWC", **form)), card)


def test_on_a_grey_model_the_training_attack_adds_no_colour():
    model = trainable(networks.linear(), CARD.model_copy(update={"grey": True}))
    batch = Batch(random_clips(2).clip(4, 251), [("calm",), ("fight",)])
    change = GradientAdversary(4, 5, 0).attack(model, batch, None).numpy() - batch.clips
    assert (np.ptp(change, axis=-1).max(), np.abs(change).min()) == (0, 4)


def test_the_training_attack_on_a_linear_model_is_the_sign_of_its_weights():
    model, batch = networks.linear(), Batch(random_clips(2), [("calm",), ("fight",)])
    attacked = GradientAdversary(4, 5, 0).attack(trainable(model), batch, None)
    clean = torch.tensor(batch.clips).float()
    direction = (model[1].weight[1] - model[1].weight[0]).sign().reshape(clean.shape[1:])
    assert torch.equal(attacked, (clean + 4 * torch.stack([direction, -direction])).clamp(0, 255))


@pytest.mark.parametrize("adversary", [GradientAdversary(4, 1, 0.5), GradientAdversary(4, 3, 0)])
def test_adversarial_training_gives_up_a_feature_that_an_attack_can_flip(adversary):
    """Every pixel tells the class by 2 grey levels, and one in a hundred by 100."""
    signs = np.array([-1, 1] * 4).reshape(8, 1, 1, 1, 1)
    strength = np.where(np.arange(1200).reshape(1, 20, 20, 3) % 100, 2, 100)
    batch = Batch((128 + signs * strength).astype(np.uint8), [("calm",), ("fight",)] * 4)

    def accuracy_under_attack(trained_against):
        torch.manual_seed(0)
        module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(1200, 2, bias=False))
        model = trainable(module, mean=(128 / 255,) * 3)
        trainer = Trainer(model, learning_rate=0.01, adversaries=trained_against)
        trainer.run_epoch([batch] * 60, learn=True)
        tester = Trainer(model, learning_rate=1, adversaries=[GradientAdversary(4, 10, 0)])
        return tester.run_epoch([batch]).accuracy

    assert (accuracy_under_attack([]), accuracy_under_attack([adversary])) == (0, 1)


def test_under_attack_the_epoch_is_kept_by_accuracy():
    scores = [EpochScore(0.7, 0.1), EpochScore(1.5, 0.4), EpochScore(1.2, 0.4)]
    epochs = [Epoch(number=n, train=found, val=found) for n, found in enumerate(scores, start=1)]
    kept = [
        Training(settings={}, clips={}, device="", epochs=epochs, kept_by=by).best
        for by in ("loss", "accuracy")
    ]
    assert [epoch.number for epoch in kept] == [1, 3]
