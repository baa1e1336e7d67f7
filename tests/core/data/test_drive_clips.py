import json
import shutil

import numpy as np
import pytest

from cabinbench import workflows
from cabinbench.core.data.clip_sets import load_clip_set, splits_in
from cabinbench.core.errors import InputError
from cabinbench.core.model.description import ModelCard
from tests.core.data.test_clip_sets import touch
from tests.core.data.test_drive_lists import (
    activitynet,
    annotation,
    cvat,
    cvat_task,
    task,
    track,
    write_blank,
)
from tests.support import read_records

CLIP = {"frames": 4, "height": 8, "width": 8, "seconds": 2}


def card_with(labels=("calm", "fight"), alarm="fight", clip=CLIP, **more):
    return ModelCard(name="m", labels=labels, alarm=alarm, clip=clip, **more)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two videos of 12 s."""
    path = tmp_path_factory.mktemp("drives")
    shutil.copy(
        write_blank(path / "a.mp4", codec="libx264", pixel_format="yuv420p"), path / "b.mp4"
    )
    return path


def cut(folder, text, card=None, name="list.csv", **more):
    (folder / name).write_text(text)
    card = card or card_with()
    several = card.has_sigmoids or card.has_several_alarms
    return load_clip_set(folder / name, card.labels, card=card, multi_label=several, **more)


def named(entries):
    return [f"{entry.id} {'+'.join(entry.labels)}".strip() for entry in entries]


def test_a_drive_gives_its_incidents_and_quiet_clips_of_one_group(folder):
    entries = cut(folder, "path,start,end,label\na.mp4,4,7,fight\nb.mp4,,,")
    assert named(entries[:4]) == [
        "a.mp4@0-2 calm",
        "a.mp4@4-7 fight",
        "a.mp4@8-10 calm",
        "a.mp4@10-12 calm",
    ]
    assert [(e.group, e.grouped) for e in entries] == [("a.mp4", True)] * 4 + [("b.mp4", True)] * 6


def test_a_clip_list_with_times_keeps_its_meaning(folder):
    assert named(cut(folder, "path,start,end,label\na.mp4,4,4.5,fight")) == ["a.mp4@4-4.5 fight"]
    with pytest.raises(InputError, match="line 3: the label is empty"):
        cut(folder, "path,start,end,label\na.mp4,,,fight\nb.mp4,,,")
    with pytest.raises(InputError, match="no header with 'path' and 'label'"):
        cut(folder, "path,start,end,y\na.mp4,0,3,0\na.mp4,4,7,1")
    ticked = cut(folder, "path,start,end,fight\na.mp4,0,3,0", card_with(multi_label=True))
    assert named(ticked) == ["a.mp4@0-3"]


def test_a_brief_incident_gets_a_whole_window_of_the_models_length(folder):
    by_stride = card_with(clip=CLIP | {"seconds": None, "stride": 10})
    entries = cut(folder, "drive,start,end\na.mp4,11,11.5", by_stride)
    assert named(entries) == ["a.mp4@0-4 calm", "a.mp4@4-8 calm", "a.mp4@8-12 fight"]


def test_other_labels_are_clips_if_the_model_has_them_and_never_quiet(folder, caplog):
    text = "drive,start,end,label\na.mp4,0,6,talk\na.mp4,4,6,fight\na.mp4,10,12,hug"
    entries = cut(folder, text, card_with(("idle", "talk", "fight")))
    assert named(entries) == ["a.mp4@0-2 talk", "a.mp4@4-6 fight", "a.mp4@7-9 idle"]
    assert "left out 1 incident whose label the model lacks (hug)" in caplog.text


def test_with_several_alarms_a_clip_has_all_its_labels_or_none(folder):
    card = card_with(("fight", "fall", "smoke"), {"fight": 0.5, "fall": 0.5}, multi_label=True)
    entries = cut(folder, "drive,start,end,label\na.mp4,3,8,fight\na.mp4,6,9,fall", card)
    both = ["a.mp4@3-8 fight+fall", "a.mp4@6-9 fight+fall"]
    assert named(entries) == ["a.mp4@0-2", *both, "a.mp4@10-12"]


def test_a_classifier_of_activities_gets_the_marked_spans_alone(folder):
    text = json.dumps(activitynet(a=("validation", [4, 4.5]), b=("training", [1, 2])))
    card = card_with(("eat", "drink", "fight"), None)
    assert named(cut(folder, text, card, "net.json", split="validation")) == ["a.mp4@4-4.5 fight"]
    assert splits_in(folder / "net.json") == {"train", "val"}


def test_only_the_part_that_was_annotated_is_quiet(folder):
    text = cvat(cvat_task(start_frame=30, stop_frame=99), track([40], [70]))
    assert named(cut(folder, text, name="cvat.xml")) == ["a.mp4@4-7 fight", "a.mp4@8-10 calm"]


@pytest.mark.parametrize("seed", range(20))
def test_every_incident_is_in_a_clip_and_no_quiet_clip_is_near_one(folder, seed):
    rng = np.random.default_rng(seed)
    starts = rng.uniform(0, 11, rng.integers(1, 4)).round(2)
    spans = [(start, min(12, round(start + rng.exponential(1), 2))) for start in starts]
    entries = cut(folder, "drive,start,end\n" + "".join(f"a.mp4,{s},{e}\n" for s, e in spans))
    clips = [(float(e.excerpt.start), float(e.excerpt.end), e.label) for e in entries]
    for start, end in spans:
        assert any(first <= start and end <= last for first, last, label in clips if label)
        for first, last, _ in (clip for clip in clips if not clip[2]):
            assert max(first - end, start - last) >= 1 - 1e-6
    assert all(first >= 0 and last <= 12 and last - first > 1.999 for first, last, _ in clips)


def test_evaluate_judges_the_clips_and_names_an_unreadable_drive(watcher, drive, tmp_path):
    shutil.copy(drive, tmp_path)
    (tmp_path / "broken.mp4").write_text("no video")
    tasks = [task(annotation((51, 100)), video="drive.mkv"), task(annotation(), video="broken.mp4")]
    (tmp_path / "studio.json").write_text(json.dumps(tasks))
    workflows.evaluate(watcher, tmp_path / "studio.json", suite="clean", out=tmp_path / "run")
    records = {r["id"]: (r["label"], r["status"]) for r in read_records(tmp_path / "run")}
    assert records == {
        "drive.mkv@0-1": ("calm", "correct"),
        "drive.mkv@2-4": ("fight", "correct"),
        "drive.mkv@5-6": ("calm", "correct"),
        "broken.mp4": ("calm", "unreadable"),
    }


@pytest.mark.parametrize("label", ["Dropping something", "Dropping [something]"])
def test_something_somethings_class_is_its_template(tmp_path, label):
    touch(tmp_path, "20bn-something-something-v2/7.webm", "labels/test.json")
    listed = [{"id": "7", "label": "dropping a cup", "template": "Dropping [something]"}]
    (tmp_path / "labels/validation.json").write_text(json.dumps(listed))
    (entry,) = load_clip_set(tmp_path / "labels/validation.json", ("Other", label))
    assert (entry.id, entry.label, entry.split, entry.file.exists()) == ("7.webm", 1, "val", True)
    (tmp_path / "labels/test.json").write_text('[{"id": "7"}]')
    with pytest.raises(InputError, match="has no labels"):
        load_clip_set(tmp_path / "labels/test.json", ("Other", label))
